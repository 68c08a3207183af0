#include "server/engine/request.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/destination.h"
#include "server/engine/operand.h"
#include "server/fold/fused_reductions.h"

namespace warpfold {
namespace {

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
  // Each block has a partial state to store, however little it has to read.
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
  if (!request.segments && !request.groups) return absl::OkStatus();
  if (request.segments && request.groups) return Invalid("give segments or groups, and not both");
  if (request.inputs.empty())
    return Invalid("segments and groups need x; states have theirs already");
  if (IsOpenEnded(request.segments ? *request.segments : *request.groups)) {
    return Invalid("streamed segments or groups need their length");
  }
  if (request.groups && request.num_groups < 1) {
    return Invalid("num_groups is ", request.num_groups, "; groups need 1 or more");
  }
  return absl::OkStatus();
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
  WF_RETURN_IF_ERROR(CheckGrouping(request));

  const std::vector<Destination>& destinations = request.destinations;
  const size_t results = request.partial ? 1 : request.spec.reductions.size();
  if (!destinations.empty() && destinations.size() != results) {
    return Invalid("destinations has ", destinations.size(), " entries; give one for each of the ",
                   results, " results, or none");
  }
  if (request.spec.order == Order::kColumnMajor && !request.partial &&
      std::ranges::any_of(destinations, &Destination::resident)) {
    return Invalid(
        "order is column-major, but resident tensors are row-major; "
        "write into a transposed view instead");
  }
  if (!request.running) return absl::OkStatus();

  const std::string& name = request.running->name;
  WF_RETURN_IF_ERROR(Within("running", CheckTensorName(name)));
  if (std::ranges::any_of(destinations,
                          [&](const Destination& d) { return d.target.name == name; })) {
    return Invalid(Quoted(name), " is the running state, so no result may go to it");
  }
  return Within("running", CheckTimeToLive(request.running->ttl_seconds));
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
         request.running->ttl_seconds;
}

absl::StatusOr<Store::Needs> NeedsOf(const ReduceRequest& request, bool with_operands) {
  Store::Needs needs;
  WF_RETURN_IF_ERROR(Within("destinations", AddNeeds(request.destinations, needs)));
  if (request.running) {
    needs[request.running->name] = WritesRunningState(request) ? Use::kReplace : Use::kRead;
  }
  if (with_operands)
    ForEachOperand(request, [&](const Operand& operand, int) { AddNeed(operand, needs); });
  return needs;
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
  for (const Reduction& reduction : reductions) {
    if (const std::optional<int64_t> extent = AddedExtent(reduction)) {
      Shape longer = shape;
      longer.push_back(*extent);
      WF_RETURN_IF_ERROR(Within("the result of " + reduction.op, ElementCount(longer).status()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Request> Prepare(std::span<const TensorType> inputs, const ReduceSpec& spec,
                                const EngineOptions& limits) {
  WF_ASSIGN_OR_RETURN(Problem problem, MakeProblem(inputs, spec));
  WF_RETURN_IF_ERROR(CheckLimits(problem, spec.tuning, limits));

  // Only an input's footprint is uploaded.
  std::vector<TensorType> trimmed(inputs.begin(), inputs.end());
  std::vector<DType> dtypes;
  for (TensorType& input : trimmed) {
    WF_ASSIGN_OR_RETURN(const Footprint footprint, FootprintOf(input.layout));
    input.layout.offset -= footprint.begin;
    dtypes.push_back(input.dtype);
  }
  WF_ASSIGN_OR_RETURN(const auto recipe,
                      fold::FusedReductions::Make(spec.reductions, dtypes, problem.length == 0,
                                                  /*grouped=*/false));
  WF_RETURN_IF_ERROR(CheckResultShapes(problem.result.shape, spec.reductions));

  Request request = {{.fold = recipe->whole(), .tuning = spec.tuning}, std::move(problem)};
  Task& task = request.task;
  if (recipe->has_tables()) {
    task.fold = recipe->parts().front().accumulate;
    task.table = recipe->parts().front().table;
    request.problem.result.strides.clear();
  }
  task.plan = MakePlan(trimmed, request.problem, task.fold.uses_index());
  for (size_t k = 0; k < spec.reductions.size(); ++k) {
    request.results.push_back({recipe->labels()[k],
                               {recipe->whole().outputs()[k].dtype,
                                recipe->LayoutOf(k, request.problem.result.shape, spec.order)}});
  }
  return request;
}

}  // namespace warpfold
