#include "server/engine/engine.h"

#include <algorithm>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "server/engine/estimate.h"
#include "server/engine/explain.h"
#include "server/engine/reduction.h"
#include "server/engine/resources.h"
#include "server/engine/tensors.h"
#include "server/fold/catalogue/catalogue.h"

namespace warpfold {
namespace {

// About what it takes to keep track of a result that a later step will read.
constexpr int64_t kKeptResultBytes = 1024;

const std::stop_token& Stopped() {
  static const std::stop_token kStopped = [] {
    const std::stop_source source;
    source.request_stop();
    return source.get_token();
  }();
  return kStopped;
}

void Account(Metrics& metrics, Runner& runner, Outcome& outcome) {
  outcome.reply.execution = runner.TakeExecution();
  metrics.RecordReduction(outcome.reply.execution.seconds, outcome.reduced_bytes);
}

// Takes what it returns from `setting.returnable_bytes`.
absl::StatusOr<Outcome> ReduceInline(Resources& resources, const ReduceRequest& request,
                                     Setting& setting, Runner& runner) {
  WF_ASSIGN_OR_RETURN(Outcome outcome, RunReduction(resources, runner, request, setting));
  for (size_t k = 0; k < outcome.reply.results.size(); ++k) {
    if (!outcome.reply.results[k].returned) continue;
    const Array& array = outcome.results[k];
    std::string& bytes = outcome.reply.results[k].tensor.bytes;
    bytes.resize(array.bytes());
    WF_RETURN_IF_ERROR(runner.Move(array.base, Place::OnHost(bytes.data()), array.bytes()));
    setting.returnable_bytes -= array.bytes();
  }
  Account(resources.metrics, runner, outcome);
  return outcome;
}

// For each step, the last one that uses its results, or else itself.
std::vector<size_t> LastUses(std::span<const absl::StatusOr<ReduceRequest>> steps) {
  std::vector<size_t> last;
  for (const absl::StatusOr<ReduceRequest>& step : steps) {
    const size_t user = last.size();
    last.push_back(user);
    if (!step.ok()) continue;
    ForEachOperand(*step, [&](const Operand& operand, int) {
      const auto* used = std::get_if<StepResult>(&operand);
      if (used != nullptr && static_cast<size_t>(used->step) < user) last[used->step] = user;
    });
  }
  return last;
}

// The most results that are ever held at once for later steps.
int64_t MostResultsKept(std::span<const absl::StatusOr<ReduceRequest>> steps,
                        std::span<const size_t> last_use) {
  std::vector<int64_t> freed_after(steps.size());
  int64_t kept = 0;
  int64_t most = 0;
  for (size_t k = 0; k < steps.size(); ++k) {
    if (last_use[k] > k && steps[k].ok()) {
      kept += std::ssize(steps[k]->spec.reductions);
      freed_after[last_use[k]] += std::ssize(steps[k]->spec.reductions);
    }
    most = std::max(most, kept);
    kept -= freed_after[k];
  }
  return most;
}

}  // namespace

Engine::Engine(std::vector<std::unique_ptr<Device>> devices, Metrics& metrics,
               EngineOptions options)
    : resources_(new Resources{std::move(options), metrics}) {
  for (std::unique_ptr<Device>& device : devices) {
    resources_->stations.emplace_back(resources_->health.Watch(std::move(device)), resources_->host,
                                      resources_->options, metrics);
  }
}

Engine::~Engine() = default;

absl::StatusOr<Reply> Engine::Reduce(const ReduceRequest& request, std::stop_token stop,
                                     const ReserveReply& reserve_reply) {
  Setting setting = {options().max_result_bytes, reserve_reply};
  Runner runner(*resources_, std::move(stop));
  WF_ASSIGN_OR_RETURN(Outcome outcome, ReduceInline(*resources_, request, setting, runner));
  return std::move(outcome.reply);
}

absl::StatusOr<Reply> Engine::Reduce(const std::vector<TensorView>& inputs,
                                     const ReduceSpec& spec) {
  return Reduce(ReduceRequest{.inputs = {inputs.begin(), inputs.end()}, .spec = spec});
}

std::optional<absl::StatusOr<Reply>> Engine::ReduceIfBrief(const ReduceRequest& request) {
  const auto on_host = [](const Station& station) { return station.device().reads_host_memory(); };
  if (!std::ranges::all_of(resources_->stations, on_host) || !request.destinations.empty() ||
      request.partial || !request.states.empty() || request.running || request.segments ||
      request.groups) {
    return std::nullopt;
  }
  Setting setting = {.returnable_bytes = options().max_result_bytes};
  Runner runner(*resources_, Stopped());
  absl::StatusOr<Outcome> outcome = ReduceInline(*resources_, request, setting, runner);
  if (outcome.ok()) return std::move(outcome->reply);
  if (absl::IsCancelled(outcome.status())) return std::nullopt;
  return outcome.status();
}

absl::StatusOr<StreamedReply> Engine::ReduceStream(const ReduceRequest& request, Inflow& inflow,
                                                   std::stop_token stop) {
  Runner runner(*resources_, std::move(stop));
  WF_ASSIGN_OR_RETURN(Outcome outcome,
                      RunReduction(*resources_, runner, request, {.inflow = &inflow}));
  Account(resources_->metrics, runner, outcome);
  StreamedReply streamed = {std::move(outcome.reply)};
  for (size_t k = 0; const Result& result : streamed.reply.results) {
    streamed.results.push_back(
        result.returned ? OutflowOf(std::move(outcome.results[k]), runner.stop()) : Outflow());
    ++k;
  }
  return streamed;
}

absl::StatusOr<std::vector<absl::StatusOr<Reply>>> Engine::Batch(
    std::span<const absl::StatusOr<ReduceRequest>> steps, std::stop_token stop,
    const ReserveReply& reserve_reply) {
  if (steps.size() > kMaxBatchSteps) {
    return Failure(Reason::kRequestLimit, "the batch has ", steps.size(), " steps; the limit is ",
                   kMaxBatchSteps);
  }
  Runner runner(*resources_, stop);
  WF_RETURN_IF_ERROR(runner.Admit(LeastSeconds(*resources_, steps, stop)));
  const std::vector<size_t> last_use = LastUses(steps);
  Charge records(resources_->host.buffers());
  WF_RETURN_IF_ERROR(records.Resize(kKeptResultBytes * MostResultsKept(steps, last_use)));

  std::vector<absl::StatusOr<Reply>> replies;
  replies.reserve(steps.size());
  EarlierSteps earlier;
  std::vector<size_t> kept;
  Setting setting = {.returnable_bytes = options().max_result_bytes,
                     .reserve_reply = reserve_reply,
                     .steps = &earlier};
  for (size_t k = 0; k < steps.size(); ++k) {
    if (stop.stop_requested())
      return absl::CancelledError(absl::StrCat("the batch ended before step ", k));
    setting.keep_results = last_use[k] > k;
    absl::StatusOr<Outcome> outcome =
        steps[k].ok() ? ReduceInline(*resources_, *steps[k], setting, runner) : steps[k].status();
    if (outcome.ok()) {
      replies.emplace_back(std::move(outcome->reply));
      earlier.emplace_back(std::move(outcome->results));
      kept.push_back(k);
    } else {
      WF_RETURN_IF_ERROR(resources_->health.status());
      runner.TakeExecution();
      replies.emplace_back(outcome.status());
      earlier.emplace_back(outcome.status());
    }
    std::erase_if(kept, [&](size_t step) {
      if (last_use[step] <= k) *earlier[step] = std::vector<Array>();
      return last_use[step] <= k;
    });
  }
  return replies;
}

absl::StatusOr<Explanation> Engine::Explain(const ExplainSpec& spec, std::stop_token stop) {
  Runner runner(*resources_, std::move(stop));
  return ExplainRequest(*resources_, runner, spec);
}

absl::StatusOr<TensorInfo> Engine::Put(const Operand& tensor, const Destination& destination,
                                       Inflow& inflow, std::stop_token stop) {
  Runner runner(*resources_, std::move(stop));
  return PutTensor(*resources_, runner, tensor, destination, inflow);
}

absl::StatusOr<Download> Engine::Get(const ResidentView& tensor, std::stop_token stop) {
  return GetTensor(resources_->store, Runner(*resources_, std::move(stop)), tensor);
}

absl::Status Engine::Drop(const ResidentView& tensor, std::optional<uint64_t> if_version,
                          std::stop_token stop) {
  return DropTensor(resources_->store, tensor, if_version, stop);
}

absl::StatusOr<TensorInfo> Engine::Reshape(const ResidentView& tensor, const Shape& shape,
                                           std::optional<uint64_t> if_version,
                                           std::stop_token stop) {
  return ReshapeTensor(resources_->store, tensor, shape, if_version, stop);
}

absl::StatusOr<TensorInfo> Engine::Stat(const std::string& name) const {
  WF_RETURN_IF_ERROR(CheckTensorName(name));
  return resources_->store.Stat(name);
}

std::vector<TensorInfo> Engine::List(const std::string& prefix, const std::string& after,
                                     size_t most) const {
  return resources_->store.List(prefix, after, most);
}

absl::StatusOr<int64_t> Engine::RegisterRegion(const std::string& name) {
  return resources_->regions.Register(name);
}

absl::Status Engine::UnregisterRegion(const std::string& name) {
  return resources_->regions.Unregister(name);
}

std::vector<DeviceInfo> Engine::Devices() const {
  std::vector<DeviceInfo> devices(resources_->stations.size());
  std::ranges::transform(resources_->stations, devices.begin(), &Station::Describe);
  return devices;
}

std::vector<OperationInfo> Engine::Operations() { return fold::DescribeOperations(); }

const EngineOptions& Engine::options() const { return resources_->options; }

}  // namespace warpfold
