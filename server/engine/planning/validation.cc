#include "server/engine/planning/validation.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/device/sketch_table.h"
#include "server/engine/planning/block_cut.h"

namespace warpfold {
namespace {

// No memory holds more elements of a state or a result, and sizes in bytes stay far from overflow.
constexpr int64_t kMostResultElements = int64_t{1} << 44;

absl::Status CheckTuning(const Tuning& tuning, int64_t outputs) {
  const int threads = tuning.threads_per_block;
  if (threads != 0 &&
      (threads < 32 || threads > 1024 || !std::has_single_bit(static_cast<unsigned>(threads)))) {
    return Invalid("threads_per_block is ", threads, "; it must be a power of two from 32 to 1024");
  }
  if (tuning.split_blocks < 0 || tuning.split_blocks > 65535) {
    return Invalid("split_blocks is ", tuning.split_blocks, "; it must be from 1 to 65535");
  }
  if (tuning.split_blocks != 0 && tuning.strategy != Strategy::kSplit) {
    return Invalid("split_blocks needs strategy split, not ", Name(tuning.strategy));
  }
  // Each CUDA block stores a partial state, however little it reads.
  constexpr int64_t kMostBlocks = int64_t{1} << 22;
  if (tuning.strategy == Strategy::kSplit &&
      outputs > kMostBlocks / std::max(tuning.split_blocks, 2)) {
    return Failure(Reason::kRequestLimit, "strategy split is forced on ", outputs,
                   " outputs; outputs times split_blocks may be at most ", kMostBlocks);
  }
  return absl::OkStatus();
}

absl::Status CheckGrouping(const ReduceRequest& request) {
  if (request.num_groups != 0 && !request.groups) return Invalid("num_groups needs groups");
  if (!KeysOf(request)) return absl::OkStatus();
  if (request.segments && request.groups) return Invalid("give segments or groups, and not both");
  if (request.inputs.empty())
    return Invalid("segments and groups need x; states have theirs already");
  if (request.segments && IsOpenEnded(*request.segments)) {
    return Invalid("streamed segments need their length");
  }
  if (request.num_groups < 0) {
    return Invalid("num_groups is ", request.num_groups, "; groups need 1 or more");
  }
  if (!CountsGroups(request)) return absl::OkStatus();
  if (HasStates(request) || request.shard) {
    return Invalid("num_groups is required with states and shards, whose results must all have ",
                   "the same shape");
  }
  if (IsStreamed(*request.groups)) {
    return Invalid("num_groups is required with streamed ids, which arrive after the results' ",
                   "shape is fixed");
  }
  return absl::OkStatus();
}

absl::Status CheckTake(const ReduceRequest& request) {
  if (request.inputs.size() == 1 && request.spec.reductions.empty() && !request.spec.axes &&
      !request.then && !request.segments && !request.groups && !request.shard &&
      !HasStates(request)) {
    return absl::OkStatus();
  }
  return Invalid("take goes with x and a destination, and with nothing else");
}

absl::Status CheckThen(const ReduceRequest& request) {
  if (request.inputs.empty()) {
    return Invalid("then needs x; to merge or read states, give the second reduction alone");
  }
  if (request.spec.reductions.size() > kMaxInputs) {
    return Invalid("then reads up to 3 results, as x, y and z, but the first reduction has ",
                   request.spec.reductions.size());
  }
  if (request.then->spec.reductions.empty())
    return Invalid("then: reductions is empty; ask for at least one");
  if (request.then->grouped && !KeysOf(request))
    return Invalid("then is grouped, which needs segments or groups");
  return absl::OkStatus();
}

absl::Status CheckSegmentsType(const TensorType& type, const Shape& reduced) {
  const Shape& shape = type.layout.shape;
  if (reduced.size() != 1) {
    return Invalid("segments need one reduced axis, and the request has ", reduced.size());
  }
  if (shape.size() != 1 || !IsInteger(type.dtype)) {
    return Invalid("segments is ", Name(type.dtype), " of shape ", ShapeToString(shape),
                   "; it must be integers along one axis");
  }
  if (shape[0] < 1) return Invalid("segments is empty; n segments need n + 1 offsets");
  return absl::OkStatus();
}

// The first extent may not be known yet, so CheckIdCount compares that.
absl::Status CheckIdsType(const TensorType& type, const Shape& reduced) {
  const Shape& shape = type.layout.shape;
  if (reduced.empty()) return Invalid("groups need a reduced axis, and the request has none");
  if (IsInteger(type.dtype) && shape.size() == reduced.size() &&
      std::equal(shape.begin() + 1, shape.end(), reduced.begin() + 1)) {
    return absl::OkStatus();
  }
  return Invalid(
      "groups is ", Name(type.dtype), " of shape ", ShapeToString(shape), "; it must be integers ",
      reduced.size() == 1 ? "along one axis"
                          : "in the shape of the reduced axes, " + ShapeToString(reduced));
}

}  // namespace

absl::Status CheckRequest(const ReduceRequest& request) {
  if (request.inputs.size() > kMaxInputs) {
    return Invalid("the request has ", request.inputs.size(),
                   " inputs; give x, and at most y and z too");
  }
  if (request.inputs.empty() && request.states.empty() && !request.running) {
    return Invalid("x: not given; a request needs it, or states to merge, or a running state");
  }
  if (request.inputs.empty() && request.shard) return Invalid("shard needs x");
  if (request.states.size() > kMaxStates) {
    return Failure(Reason::kRequestLimit, "the request has ", request.states.size(),
                   " states; the limit is ", kMaxStates);
  }
  if (std::ranges::any_of(request.states, IsOpenEnded)) {
    return Invalid("states: a streamed state needs its length");
  }
  if (request.take) WF_RETURN_IF_ERROR(CheckTake(request));
  if (request.then) WF_RETURN_IF_ERROR(CheckThen(request));
  WF_RETURN_IF_ERROR(CheckGrouping(request));

  const std::vector<Destination>& destinations = request.destinations;
  const size_t results = request.result_count();
  if (!destinations.empty() && destinations.size() != results) {
    return Invalid("destinations has ", destinations.size(), " entries; give one for each of the ",
                   results, " results, or none");
  }
  if (request.last_spec().order == Order::kColumnMajor && !request.partial &&
      std::ranges::any_of(destinations, &Destination::resident)) {
    return Invalid(
        "order is column-major, but resident tensors are row-major; "
        "write into a transposed view instead");
  }
  if (!request.running) return absl::OkStatus();

  const std::string& name = request.running->name;
  if (std::ranges::any_of(destinations, [&](const Destination& d) {
        return d.resident() && d.target.name == name;
      })) {
    return Invalid(Quoted(name), " is the running state, so no result may go to it");
  }
  return absl::OkStatus();
}

absl::Status CheckOpenEnded(std::span<const Operand> inputs, std::span<const TensorType> types) {
  size_t rank = 0;
  for (const TensorType& type : types) rank = std::max(rank, type.layout.shape.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Shape& shape = types[k].layout.shape;
    if (IsOpenEnded(inputs[k]) && shape.size() < rank) {
      return Invalid(InputName(k), " has an unknown first extent, so it needs all ", rank, " axes");
    }
    if (!IsOpenEnded(inputs[k]) && shape.size() == rank && shape[0] != 1) {
      return Invalid("an input's first extent is unknown but ", InputName(k), " has ", shape[0],
                     " rows; give that number for both");
    }
  }
  return absl::OkStatus();
}

bool HasStates(const ReduceRequest& request) {
  return request.partial || request.running || !request.states.empty();
}

bool WritesRunningState(const ReduceRequest& request) {
  return !request.inputs.empty() || !request.states.empty() || request.running->reset ||
         request.running->ttl_seconds || request.running->persist;
}

bool IsReturned(const ReduceRequest& request, size_t result) {
  return request.destinations.empty() || request.destinations[result].kind == Destination::kReturn;
}

std::string StateName(const ReduceRequest& request, size_t state) {
  if (state == request.states.size()) return "running state " + Quoted(request.running->name);
  return OperandName(request, kMaxInputs + static_cast<int>(state));
}

absl::Status CheckElements(const Shape& shape, const EngineOptions& limits) {
  WF_ASSIGN_OR_RETURN(const int64_t elements, ElementCount(shape));
  if (elements <= limits.max_elements) return absl::OkStatus();
  return Failure(Reason::kRequestLimit, "shape ", ShapeToString(shape), " has ", elements,
                 " elements; the limit is ", limits.max_elements, " (--max-elements)");
}

absl::Status CheckLimits(const Problem& problem, const Tuning& tuning,
                         const EngineOptions& limits) {
  WF_RETURN_IF_ERROR(CheckTuning(tuning, problem.outputs));
  return CheckElements(problem.shape, limits);
}

absl::Status CheckResultShapes(const Shape& shape, std::span<const Reduction> reductions) {
  WF_ASSIGN_OR_RETURN(int64_t largest, Within("the results", ElementCount(shape)));
  for (const Reduction& reduction : reductions) {
    if (reduction.relative_error && *ElementCount(shape) > BucketPlace::kMostOutputs) {
      return Failure(Reason::kRequestLimit, "results of shape ", ShapeToString(shape),
                     " are too many for relative_error; the limit is ", BucketPlace::kMostOutputs);
    }
    if (const std::optional<int64_t> extent = AddedExtent(reduction)) {
      Shape longer = shape;
      longer.push_back(*extent);
      WF_ASSIGN_OR_RETURN(const int64_t elements,
                          Within("the result of " + reduction.op, ElementCount(longer)));
      largest = std::max(largest, elements);
    }
  }
  if (largest <= kMostResultElements) return absl::OkStatus();
  return Failure(Reason::kMemoryLimit, "results of shape ", ShapeToString(shape),
                 " would fit no reply and no memory (--max-message-bytes, --working-bytes)");
}

absl::StatusOr<GroupKeys> DescribeKeys(const ReduceRequest& request, const TensorType& type,
                                       const Problem& problem, int64_t num_groups) {
  const char* name = request.segments ? "segments" : "groups";
  WF_RETURN_IF_ERROR(Within(name, FootprintOf(type.layout).status()));
  Shape reduced;
  for (size_t axis = 0; axis < problem.shape.size(); ++axis) {
    if (problem.reduced[axis]) reduced.push_back(problem.shape[axis]);
  }
  WF_RETURN_IF_ERROR(request.segments ? CheckSegmentsType(type, reduced)
                                      : CheckIdsType(type, reduced));
  return GroupKeys{request.segments ? GroupKeys::kSegments : GroupKeys::kGroups, type,
                   request.segments ? type.layout.shape[0] - 1 : num_groups,
                   FirstReducedAxis(problem), std::holds_alternative<SharedView>(*KeysOf(request))};
}

absl::Status CheckIdCount(const GroupKeys& keys, int64_t positions, bool complete) {
  const Shape& shape = keys.type.layout.shape;
  const int64_t ids = shape[0];
  if (keys.kind == GroupKeys::kSegments || ids == positions || (!complete && ids > positions)) {
    return absl::OkStatus();
  }
  return Invalid("groups has ",
                 shape.size() == 1 ? absl::StrCat(ids, " ids") : "shape " + ShapeToString(shape),
                 ", but axis ", keys.axis, " has ", complete ? absl::StrCat(positions) : "more",
                 " positions");
}

absl::Status CheckShardOfGroups(const ReduceRequest& request, const Problem& problem) {
  if (!request.groups || !request.shard) return absl::OkStatus();
  const Shape& whole = request.shard->whole_shape;
  for (size_t axis = FirstReducedAxis(problem) + 1; axis < whole.size(); ++axis) {
    if (!problem.reduced[axis] || whole[axis] == problem.shape[axis]) continue;
    return Invalid("the shard cuts axis ", axis, "; with groups, reductions that use indices need ",
                   "shards that cut only the first of the reduced axes");
  }
  return absl::OkStatus();
}

size_t FirstReducedAxis(const Problem& problem) {
  return std::ranges::find(problem.reduced, true) - problem.reduced.begin();
}

}  // namespace warpfold
