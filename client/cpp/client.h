// The C++ client. Programs include it as <warpfold/client.h>, and docs/cpp.md is its manual.
//
//   auto client = warpfold::Client::Connect("127.0.0.1:50051");
//   auto sums = client->Reduce("sum", warpfold::View(floats, {2, 3}), {.axes = 1});
//   auto values = warpfold::ToVector<float>(*sums);
#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "client/cpp/resident.h"
#include "client/cpp/search.h"
#include "client/cpp/view.h"
#include "common/reason.h"
#include "common/reply.h"
#include "common/request.h"

namespace warpfold {

namespace internal {
struct GpuAllocation;
class GpuMapping;
}  // namespace internal

// How each step of a batch ended.
using BatchReply = std::vector<absl::StatusOr<Reply>>;

// Takes the outcome of an async call. It may be move-only.
template <typename T>
using Callback = absl::AnyInvocable<void(absl::StatusOr<T>) &&>;

// Safe to share between threads. Copies share their connections. Tensors of any size travel inline
// or in chunks, as suits them. A call that the server refuses as OVERLOADED is retried. After
// UNAVAILABLE, a call is retried only if it reads, or writes with if_version.
//
// ReasonOf(status) gives the reason of a failed call or step, if it has one.
class Client {
 public:
  // `address` is "host:port" or "unix:PATH". The connection is made by the first call and remade
  // when it breaks; while the server is out of reach, calls fail with UNAVAILABLE. The files that
  // `options` names are read now, and one that cannot be used gives FAILED_PRECONDITION.
  static absl::StatusOr<Client> Connect(const std::string& address, ClientOptions options = {});

  // One operation of the catalogue, with its default options. Any warnings are dropped; the forms
  // that give a Reply keep them.
  absl::StatusOr<Tensor> Reduce(std::string op, TensorView x, const ReduceOptions& options = {},
                                CallOptions call = {}) const;
  absl::StatusOr<Tensor> Reduce(std::string op, Inputs inputs, const ReduceOptions& options = {},
                                CallOptions call = {}) const;

  // Computes all of `spec`'s reductions. All but those with tables share one pass.
  absl::StatusOr<Reply> Reduce(Inputs inputs, const ReduceSpec& spec, CallOptions call = {}) const;

  // Also destinations, partial states, shards and running states.
  absl::StatusOr<Reply> Reduce(const ReduceRequest& request, CallOptions call = {}) const;

  // Reduce of a SearchRequest. Result 0 has the scores, and result 1 the indices.
  absl::StatusOr<Reply> Search(const TypedOperand& rows, const TypedOperand& queries,
                               const SearchOptions& options = {}, CallOptions call = {}) const;

  // The rows with these indices. TakeRequest can also store them.
  absl::StatusOr<Tensor> Take(Operand rows, Operand indices, CallOptions call = {}) const;

  // There is one source for each Streamed operand, in order: inputs, states, then segments,
  // groups or indices to take.
  absl::StatusOr<Reply> ReduceFrom(const ReduceRequest& request, const std::vector<Source>& sources,
                                   CallOptions call = {}) const;

  // Runs any number of steps, in order, in as few messages as they fit. Steps that are linked by a
  // StepResult, and those between them, must fit one message, and so must their results.
  absl::StatusOr<BatchReply> Batch(std::span<const ReduceRequest> steps,
                                   CallOptions call = {}) const;

  // Stores `tensor`, or writes, adds or appends it to a resident one.
  absl::StatusOr<TensorInfo> Put(const Operand& tensor,
                                 const Destination& destination = StoreAs(""),
                                 CallOptions call = {}) const;
  absl::StatusOr<TensorInfo> PutFrom(const Streamed& tensor, const Source& source,
                                     const Destination& destination, CallOptions call = {}) const;

  // The elements are dense and row-major.
  absl::StatusOr<Tensor> Get(const ResidentView& tensor, CallOptions call = {}) const;
  absl::Status GetInto(const ResidentView& tensor, const Sink& sink, CallOptions call = {}) const;

  absl::StatusOr<TensorInfo> Stat(const std::string& name, CallOptions call = {}) const;
  absl::StatusOr<std::vector<TensorInfo>> List(const std::string& prefix = "",
                                               CallOptions call = {}) const;
  absl::Status Drop(const ResidentView& tensor, std::optional<uint64_t> if_version = {},
                    CallOptions call = {}) const;
  absl::StatusOr<TensorInfo> Reshape(const ResidentView& tensor, const Shape& shape,
                                     std::optional<uint64_t> if_version = {},
                                     CallOptions call = {}) const;

  // For a POSIX shared memory object of the caller's own; SharedMemory does all of it. Gives the
  // region's size.
  absl::StatusOr<int64_t> RegisterRegion(const std::string& name, CallOptions call = {}) const;
  // As above, for an object on which the caller holds an exclusive flock. Within seconds of the
  // lock's end, as when the caller is killed, the server unregisters the region and unlinks it.
  absl::StatusOr<int64_t> RegisterOwnedRegion(const std::string& name, CallOptions call = {}) const;
  absl::Status UnregisterRegion(const std::string& name, CallOptions call = {}) const;
  // All callers' regions, in the order of their names.
  absl::StatusOr<std::vector<RegionInfo>> ListRegions(CallOptions call = {}) const;

  // These return at once. The bytes of a TensorView must last until the future is ready. All calls
  // share one thread, which also runs `progress`: that must be quick, and must not own a Client.
  // Destroying the last copy of a client cancels its calls, and waits for their futures.
  std::future<absl::StatusOr<Reply>> ReduceAsync(ReduceRequest request,
                                                 CallOptions call = {}) const;
  std::future<absl::StatusOr<BatchReply>> BatchAsync(std::vector<ReduceRequest> steps,
                                                     CallOptions call = {}) const;
  std::future<absl::StatusOr<TensorInfo>> PutAsync(Operand tensor, Destination destination,
                                                   CallOptions call = {}) const;
  std::future<absl::StatusOr<Tensor>> GetAsync(ResidentView tensor, CallOptions call = {}) const;

  // The same calls, with a callback in place of the future. `done` is called exactly once, also
  // after a failure, a timeout or a cancellation, and never from within these functions. The bytes
  // of a TensorView must last until then.
  //
  // A client's callbacks run one at a time on a thread of their own, so one that blocks delays only
  // other callbacks. It may make any call, wait for a future, and own or destroy the Client. It
  // must not throw, or wait for another callback.
  //
  // Destroying the last copy of a client cancels its calls, and waits for their callbacks, which
  // must then not use it. If a callback destroys that copy, the others run after it returns.
  void ReduceAsync(ReduceRequest request, CallOptions call, Callback<Reply> done) const;
  void BatchAsync(std::vector<ReduceRequest> steps, CallOptions call,
                  Callback<BatchReply> done) const;
  void PutAsync(Operand tensor, Destination destination, CallOptions call,
                Callback<TensorInfo> done) const;
  void GetAsync(ResidentView tensor, CallOptions call, Callback<Tensor> done) const;

  absl::StatusOr<Explanation> Explain(const ExplainSpec& spec, CallOptions call = {}) const;

  // These three ask the first server. Health is UNAVAILABLE while it starts or stops, and Liveness
  // only if it is out of reach or must be restarted.
  absl::StatusOr<ServerInfo> Info(CallOptions call = {}) const;
  absl::Status Health(CallOptions call = {}) const;
  absl::Status Liveness(CallOptions call = {}) const;

 private:
  friend class GpuMemory;
  absl::StatusOr<std::unique_ptr<internal::GpuMapping>> MapGpuMemory(
      const internal::GpuAllocation& allocation, CallOptions call) const;

  class Runner;
  explicit Client(std::shared_ptr<Runner> runner) : runner_(std::move(runner)) {}

  std::shared_ptr<Runner> runner_;
};

// The id under which the server logged the call that gave `failure`. Empty if no server answered,
// or if only one step of a batch failed.
std::string RequestId(const absl::Status& failure);

}  // namespace warpfold
