// Where a request's data comes from and where its results go, as plain data. The proto's comments
// define each field for callers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/spec.h"
#include "common/status.h"
#include "common/tensor.h"

namespace warpfold {

inline constexpr int kMaxBatchSteps = 4096;
inline constexpr int kMaxStates = 4096;

// The size of chunk that gRPC moves fastest.
inline constexpr int64_t kChunkBytes = int64_t{1} << 20;

// As the first extent of a streamed input: as many rows as are sent.
inline constexpr int64_t kUnknownExtent = -1;

// A tensor that a server holds, or a view of its buffer.
struct ResidentView {
  std::string name;
  std::optional<Layout> view;  // Absent means the whole tensor, in the shape that it has now.
  uint64_t id = 0;             // If not 0, the TensorInfo::id that the name must still have.
};

// A tensor in a region: registered shared memory, or a GPU's memory that is mapped.
struct SharedView {
  std::string region;
  DType dtype = DType::kF32;
  Layout layout;
  int64_t byte_offset = 0;  // Where in the region element 0 of the buffer lies.
};

// A result of an earlier step of the same batch.
struct StepResult {
  int step = 0;
  int result = 0;
  std::optional<Layout> view;
};

// A dense, row-major tensor whose bytes follow in chunks.
struct Streamed {
  DType dtype = DType::kF32;
  Shape shape;
};

using Operand = std::variant<TensorView, ResidentView, SharedView, StepResult, Streamed>;

// Where a result or an upload goes.
struct Destination {
  enum Kind { kReturn, kDiscard, kStore, kWrite, kAdd, kAppend };

  Kind kind = kReturn;
  ResidentView target;                 // For kStore only the name, which if empty the server picks.
  std::optional<uint64_t> if_version;  // 0 means that the tensor must not exist.

  // For kStore.
  std::string device;
  std::optional<double> ttl_seconds;
  int64_t capacity_rows = 0;
  bool persist = false;

  bool resident() const { return kind >= kStore; }
};

// Where a request's inputs lie in a larger whole.
struct Shard {
  std::vector<int64_t> origin;
  Shape whole_shape;  // May be empty if, of the reduced axes, only the first is cut.
};

// A caller's last call that used a running state. It tells a restart from a balancer.
struct LastUse {
  uint64_t server = 0;  // TensorInfo::server from its reply.
  double seconds_ago = 0;
};

// A partial state that a server keeps as a resident tensor.
struct RunningState {
  std::string name;
  bool reset = false;  // Empties it once the results are taken.
  std::optional<double> ttl_seconds;
  std::optional<uint64_t> if_version;
  bool persist = false;
  uint64_t id = 0;  // If not 0, the TensorInfo::id that the state must still have.
  std::optional<LastUse> last_use;
};

struct ReduceRequest {
  // The spec that gives the results, and how many those are.
  const ReduceSpec& last_spec() const { return then ? then->spec : spec; }
  size_t result_count() const { return partial || take ? 1 : last_spec().reductions.size(); }

  std::vector<Operand> inputs;  // x, y and z. There may be none if there are states.
  ReduceSpec spec;
  std::vector<Destination> destinations;  // One for each result, or none to return them all.
  bool partial = false;                   // Gives one result: the state, as a u8 tensor.
  std::vector<Operand> states;
  std::optional<Shard> shard;
  std::optional<RunningState> running;

  // One of these gives the one reduced axis a result for each segment, or for each group.
  std::optional<Operand> segments;  // n + 1 rising offsets.
  std::optional<Operand> groups;    // An id below `num_groups` for each position.
  int64_t num_groups = 0;

  // With it, the destinations, states, shard and running state are those of the second reduction.
  std::optional<Then> then;

  // In place of any reduction: indices on the first axis of x. The one result has those rows.
  std::optional<Operand> take;
};

// Calls visit(operand, number) with each operand of a ReduceRequest and its number in a stream.
template <typename Request, typename Visit>
void ForEachOperand(Request& request, Visit visit) {
  for (int number = 0; auto& input : request.inputs) visit(input, number++);
  int number = kMaxInputs;
  for (auto& state : request.states) visit(state, number++);
  if (request.segments) visit(*request.segments, number);
  if (request.groups) visit(*request.groups, number);
  if (request.take) visit(*request.take, number);
}

template <typename Predicate>
bool AnyOperand(const ReduceRequest& request, Predicate predicate) {
  bool found = false;
  ForEachOperand(request,
                 [&](const Operand& operand, int) { found = found || predicate(operand); });
  return found;
}

// What errors call the operand with that number.
inline std::string OperandName(const ReduceRequest& request, int number) {
  if (number < kMaxInputs) return InputName(number);
  const size_t state = number - kMaxInputs;
  if (state < request.states.size()) return "states[" + std::to_string(state) + "]";
  return request.segments ? "segments" : request.groups ? "groups" : "take";
}

// As ForEachOperand, up to the first error, which then names the operand.
template <typename Request, typename Visit>
absl::Status TryEachOperand(Request& request, Visit visit) {
  absl::Status status;
  ForEachOperand(request, [&](auto& operand, int number) {
    if (!status.ok()) return;
    status = visit(operand, number);
    if (!status.ok()) status = Within(OperandName(request, number), status);
  });
  return status;
}

}  // namespace warpfold
