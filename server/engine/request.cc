#include "server/engine/request.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/status.h"
#include "server/fold/fusion.h"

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
    return absl::ResourceExhaustedError(
        absl::StrCat("strategy split is forced on ", outputs,
                     " outputs; outputs times split_blocks may be at most ", kMostBlocks));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Request> Prepare(std::span<const TensorType> inputs, const ReduceSpec& spec,
                                const EngineOptions& limits) {
  WF_ASSIGN_OR_RETURN(Problem problem, MakeProblem(inputs, spec));
  WF_RETURN_IF_ERROR(CheckTuning(spec.tuning, problem.outputs));
  if (const int64_t visited = problem.outputs * problem.length; visited > limits.max_elements) {
    return absl::ResourceExhaustedError(absl::StrCat("shape ", ShapeToString(problem.shape),
                                                     " has ", visited, " elements; the limit is ",
                                                     limits.max_elements, " (--max-elements)"));
  }

  std::vector<TensorType> trimmed(inputs.begin(), inputs.end());
  std::vector<DType> dtypes;
  for (TensorType& input : trimmed) {
    WF_ASSIGN_OR_RETURN(const Footprint footprint, FootprintOf(input.layout));
    input.layout.offset -= footprint.begin;
    dtypes.push_back(input.dtype);
  }
  WF_ASSIGN_OR_RETURN(fold::Fold fold, fold::Fuse(spec.reductions, dtypes, problem.length == 0));
  Plan plan = MakePlan(trimmed, problem, fold.uses_index());

  Request request = {{std::move(fold), std::move(plan), spec.tuning}, std::move(problem)};
  for (const Reduction& reduction : spec.reductions)
    request.labels.push_back(fold::LabelOf(reduction));
  return request;
}

absl::StatusOr<std::vector<std::span<const std::byte>>> Footprints(
    std::span<const TensorView> inputs) {
  std::vector<std::span<const std::byte>> footprints;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const auto& [dtype, layout, bytes] = inputs[k];
    WF_ASSIGN_OR_RETURN(const Footprint span,
                        Within(InputName(k), CheckBounds(dtype, layout, bytes.size())));
    footprints.push_back(
        bytes.subspan(span.begin * SizeOf(dtype), (span.end - span.begin) * SizeOf(dtype)));
  }
  return footprints;
}

absl::Status CheckResultSize(const Request& request, const EngineOptions& limits) {
  int64_t bytes_each = 0;
  for (const fold::Output& output : request.task.fold.outputs()) bytes_each += SizeOf(output.dtype);
  if (request.problem.outputs <= limits.max_result_bytes / bytes_each) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("results of shape ", ShapeToString(request.problem.result.shape), " take ",
                   bytes_each, " bytes an element; the limit is ", limits.max_result_bytes,
                   " bytes in all (--max-message-bytes)"));
}

std::vector<Result> BlankResults(const Request& request) {
  std::vector<Result> results;
  for (size_t k = 0; k < request.labels.size(); ++k) {
    const DType dtype = request.task.fold.outputs()[k].dtype;
    results.push_back({request.labels[k],
                       {dtype, request.problem.result,
                        std::string(request.problem.outputs * SizeOf(dtype), '\0')}});
  }
  return results;
}

absl::StatusOr<Reply> Run(Device& device, const Kernel& kernel, const Request& request,
                          std::span<const std::span<const std::byte>> inputs,
                          std::stop_token stop) {
  Reply reply = {BlankResults(request)};
  WF_ASSIGN_OR_RETURN(const std::unique_ptr<Lease> lease, device.Acquire());
  std::vector<Address> sources;
  std::vector<Address> destinations;
  for (const Result& result : reply.results) {
    WF_ASSIGN_OR_RETURN(destinations.emplace_back(), lease->Allocate(result.tensor.bytes.size()));
  }
  for (const std::span<const std::byte> input : inputs) {
    WF_ASSIGN_OR_RETURN(sources.emplace_back(), lease->Upload(input));
  }
  WF_RETURN_IF_ERROR(lease->Run(kernel, request.task, sources, destinations, stop));
  for (size_t k = 0; k < destinations.size(); ++k) {
    const std::span host(reply.results[k].tensor.bytes);
    WF_RETURN_IF_ERROR(lease->Download(destinations[k], std::as_writable_bytes(host)));
  }
  WF_ASSIGN_OR_RETURN(reply.execution.seconds, lease->Finish());
  return reply;
}

}  // namespace warpfold
