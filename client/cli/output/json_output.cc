#include "client/cli/output/json_output.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <variant>
#include <vector>

#include "client/cli/bench/bench.h"
#include "client/cli/models/diff.h"
#include "client/cli/models/inspect.h"
#include "client/cli/models/upload.h"
#include "common/element.h"

namespace warpfold::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

template <typename Item, typename Convert>
Json ListOf(const std::vector<Item>& items, Convert convert) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json NumberJson(const Scalar& value) {
  const double real = ToDouble(value);
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real < 0 ? "-Infinity" : "Infinity";
  return std::visit([](auto number) { return Json(number); }, value);
}

Json ElementJson(DType type, const std::byte* element) {
  if (IsComplex(type)) {
    const DType part = PartOf(type);
    return Json::array({ElementJson(part, element), ElementJson(part, element + SizeOf(part))});
  }
  const Scalar value = ReadElement(type, element);
  return type == DType::kBool ? Json(ToDouble(value) != 0) : NumberJson(value);
}

Json NestedJson(const TensorView& tensor, const std::vector<int64_t>& strides, size_t axis,
                int64_t offset) {
  if (axis == strides.size()) {
    return ElementJson(tensor.dtype, &tensor.bytes[offset * SizeOf(tensor.dtype)]);
  }
  Json list = Json::array();
  for (int64_t k = 0; k < tensor.layout.shape[axis]; ++k) {
    list.push_back(NestedJson(tensor, strides, axis + 1, offset + k * strides[axis]));
  }
  return list;
}

Json ValuesJson(const TensorView& tensor) {
  // Spelling out a shape such as (2^40, 0) would take 2^40 empty lists.
  if (std::ranges::count(tensor.layout.shape, 0) > 0) return Json::array();
  return NestedJson(tensor, StridesOf(tensor.layout), 0, tensor.layout.offset);
}

Json ResultJson(const std::string& label, DType dtype, const Layout& layout) {
  return {{"label", label}, {"dtype", Name(dtype)}, {"shape", layout.shape}};
}

Json ReductionJson(const Reduction& reduction) {
  const std::string op = reduction.fold ? "fold" : reduction.op;
  return {{"op", op},
          {"label", reduction.label.empty() ? op : reduction.label},
          {"map", reduction.map},
          {"where", reduction.where}};
}

Json SpecJson(const ReduceSpec& spec) {
  return {{"reductions", ListOf(spec.reductions, ReductionJson)}, {"axes", OrNull(spec.axes)}};
}

Json RunningJson(const RunningSpec& running) {
  Json json = SpecJson(running.spec);
  json["then"] = running.then ? SpecJson(running.then->spec) : Json();
  json["num_groups"] = running.num_groups;
  return json;
}

Json TensorJson(const TensorInfo& tensor) {
  Json json = {{"name", tensor.name},
               {"dtype", Name(tensor.dtype)},
               {"shape", tensor.shape},
               {"device", tensor.device},
               {"version", std::to_string(tensor.version)},
               {"id", std::to_string(tensor.id)},
               {"capacity_rows", tensor.capacity_rows},
               {"bytes", tensor.bytes},
               {"ttl_seconds", OrNull(tensor.ttl_seconds)},
               {"persistent", tensor.persistent}};
  if (tensor.running_spec) json["running"] = RunningJson(*tensor.running_spec);
  return json;
}

// From each power of two that has any values to their count.
Json MagnitudesJson(const Magnitudes& magnitudes) {
  Json json = Json::object();
  for (int bin = 0; bin < std::ssize(magnitudes); ++bin) {
    if (magnitudes[bin] > 0) json[std::to_string(kLowestPower + bin)] = magnitudes[bin];
  }
  return json;
}

Json SummaryJson(const TensorSummary& tensor) {
  const auto& finite = tensor.finite;
  return {{"name", tensor.name},
          {"dtype", Name(tensor.dtype)},
          {"shape", tensor.shape},
          {"nan", tensor.nan},
          {"inf", tensor.inf},
          {"zeros", tensor.zeros},
          {"min", finite ? NumberJson(finite->min) : Json()},
          {"max", finite ? NumberJson(finite->max) : Json()},
          {"mean", finite ? NumberJson(finite->mean) : Json()},
          {"std", finite ? NumberJson(finite->std) : Json()},
          {"magnitudes", MagnitudesJson(tensor.magnitudes)}};
}

Json DifferenceJson(const TensorDifference& tensor) {
  return {{"name", tensor.name},
          {"dtypes", Json::array({Name(tensor.dtypes[0]), Name(tensor.dtypes[1])})},
          {"shape", tensor.shape},
          {"changed", tensor.changed},
          {"non_finite", tensor.non_finite},
          {"max_difference", NumberJson(tensor.max_difference)},
          {"relative_error", NumberJson(tensor.relative_error)},
          {"cosine", OrNull(tensor.cosine)}};
}

Json ReshapedJson(const Reshaped& tensor) {
  return {{"name", tensor.name}, {"shapes", tensor.shapes}};
}

Json SkippedJson(const Skipped& tensor) {
  return {{"name", tensor.name}, {"reason", tensor.reason}};
}

Json NamespaceJson(const NamespaceInfo& space) {
  if (space.name.empty()) return {};  // From an older server.
  return {{"name", space.name},
          {"resident_bytes", space.resident_bytes},
          {"resident_limit_bytes", OrNull(space.resident_limit_bytes)}};
}

Json RegionJson(const RegionInfo& region) {
  return {{"name", region.name}, {"bytes", region.bytes}, {"owned", region.owned}};
}

Json ExecutionJson(const Execution& execution) {
  const StageTimes& seconds = execution.seconds;
  return {{"device", execution.device},
          {"strategy", execution.strategy},
          {"kernel", execution.kernel},
          {"kernel_cached", execution.kernel_cached},
          {"seconds",
           {{"queue", seconds.queue},
            {"compile", seconds.compile},
            {"upload", seconds.upload},
            {"kernel", seconds.kernel},
            {"download", seconds.download}}}};
}

Json ResultTypeJson(const Explanation::ResultType& result) {
  return ResultJson(result.label, result.type.dtype, result.type.layout);
}

Json LoopJson(const Explanation::Loop& loop) {
  return {{"extent", loop.extent},
          {"reduced", loop.reduced},
          {"input_strides", loop.input_strides},
          {"result_stride", loop.result_stride}};
}

Json ArgumentJson(const Explanation::Argument& argument) {
  return {{"name", argument.name}, {"type", argument.type}};
}

Json StepJson(const Explanation::Step& step) {
  return {{"kind", step.kind},
          {"description", step.description},
          {"repeats", step.repeats},
          {"strategy", step.strategy},
          {"kernels", step.kernels}};
}

Json DeviceJson(const DeviceInfo& device) {
  return {{"name", device.name},
          {"model", device.model},
          {"arch", device.arch},
          {"memory_bytes", device.memory_bytes},
          {"processors", device.processors},
          {"resident_bytes", device.resident_bytes},
          {"resident_limit_bytes", device.resident_limit_bytes},
          {"working_limit_bytes", device.working_limit_bytes}};
}

Json OperationJson(const OperationInfo& operation) {
  return {{"name", operation.name},
          {"summary", operation.summary},
          {"inputs", operation.inputs},
          {"options", operation.options},
          {"dtypes", ListOf(operation.dtypes, [](DType type) { return Name(type); })}};
}

}  // namespace

std::string ToJson(const Reply& reply, Values values) {
  const auto result_json = [&](const Result& result) {
    if (result.resident) {
      return Json{{"label", result.label}, {"resident", TensorJson(*result.resident)}};
    }
    Json json = ResultJson(result.label, result.tensor.dtype, result.tensor.layout);
    if (values == Values::kInclude) json["values"] = ValuesJson(result.tensor.view());
    return json;
  };
  Json json = {{"results", ListOf(reply.results, result_json)},
               {"execution", ExecutionJson(reply.execution)},
               {"warnings", reply.warnings}};
  if (reply.running) json["running"] = TensorJson(*reply.running);
  return Dump(json);
}

std::string ToJson(const Explanation& explanation) {
  return Dump({{"equation", explanation.equation},
               {"results", ListOf(explanation.results, ResultTypeJson)},
               {"loops", ListOf(explanation.loops, LoopJson)},
               {"arch", explanation.arch},
               {"strategy", explanation.strategy},
               {"blocks", explanation.blocks},
               {"threads_per_block", explanation.threads_per_block},
               {"blocks_per_output", explanation.blocks_per_output},
               {"kernel", explanation.kernel},
               {"arguments", ListOf(explanation.arguments, ArgumentJson)},
               {"compiled", explanation.compiled},
               {"mode", explanation.mode},
               {"steps", ListOf(explanation.steps, StepJson)},
               {"working_bytes", explanation.working_bytes},
               {"least_seconds", explanation.least_seconds},
               {"warnings", explanation.warnings},
               {"listing", explanation.listing}});
}

std::string ToJson(const ServerInfo& info) {
  return Dump({{"version", info.version},
               {"max_message_bytes", info.max_message_bytes},
               {"shared_memory_prefix", info.shared_memory_prefix},
               {"cuda_ipc", info.cuda_ipc},
               {"persistence", info.persistence},
               {"namespace", NamespaceJson(info.caller_namespace)},
               {"devices", ListOf(info.devices, DeviceJson)},
               {"operations", ListOf(info.operations, OperationJson)}});
}

std::string ToJson(const BenchReport& report) {
  const LoadReport& load = report.load;
  const auto quantiles = [](const Histogram& seconds) -> Json {
    return {{"p50", seconds.Quantile(0.5)},
            {"p90", seconds.Quantile(0.9)},
            {"p99", seconds.Quantile(0.99)},
            {"max", seconds.Quantile(1)}};
  };
  Json stages = Json::object();
  for (size_t k = 0; k < kStages.size(); ++k) stages[kStages[k].name] = quantiles(load.stages[k]);
  Json failures = Json::object();
  for (const auto& [code, failed] : load.failures)
    failures[absl::StatusCodeToString(code)] = failed.count;
  return Dump(
      {{"device", report.execution.device},
       {"strategy", report.execution.strategy},
       {"concurrency", report.plan.concurrency},
       {"calls", load.latency.count()},
       {"failures", failures},
       {"seconds", load.seconds},
       {"calls_per_second", load.CallsPerSecond()},
       {"bytes_per_second", load.CallsPerSecond() * static_cast<double>(report.input_bytes)},
       {"latency", quantiles(load.latency)},
       {"stages", stages}});
}

std::string ToJson(const Inspection& inspection) {
  return Dump({{"tensors", ListOf(inspection.tensors, SummaryJson)},
               {"skipped", ListOf(inspection.skipped, SkippedJson)}});
}

std::string ToJson(const Comparison& comparison) {
  return Dump({{"equal", comparison.Equal()},
               {"tensors", ListOf(comparison.tensors, DifferenceJson)},
               {"only_in_first", comparison.only_in[0]},
               {"only_in_second", comparison.only_in[1]},
               {"reshaped", ListOf(comparison.reshaped, ReshapedJson)},
               {"skipped", ListOf(comparison.skipped, SkippedJson)}});
}

std::string ToJson(const Upload& upload) {
  return Dump({{"tensors", ListOf(upload.tensors, TensorJson)},
               {"skipped", ListOf(upload.skipped, SkippedJson)}});
}

std::string ToJson(const TensorInfo& tensor) { return Dump(TensorJson(tensor)); }

std::string ToJson(const std::vector<TensorInfo>& tensors) {
  return Dump({{"tensors", ListOf(tensors, TensorJson)}});
}

std::string ToJson(const std::vector<RegionInfo>& regions) {
  return Dump({{"regions", ListOf(regions, RegionJson)}});
}

std::string ToJson(const TensorInfo& tensor, DType dtype, const Shape& shape,
                   const TensorView* values) {
  Json json = {{"dtype", Name(dtype)}, {"shape", shape}};
  if (values != nullptr) json["values"] = ValuesJson(*values);
  json["resident"] = TensorJson(tensor);
  return Dump(json);
}

}  // namespace warpfold::cli
