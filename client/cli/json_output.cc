#include "client/cli/json_output.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <variant>
#include <vector>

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

Json ElementJson(DType type, const std::byte* element) {
  if (IsComplex(type)) {
    const DType part = PartOf(type);
    return Json::array({ElementJson(part, element), ElementJson(part, element + SizeOf(part))});
  }
  const Scalar value = ReadElement(type, element);
  const double real = ToDouble(value);
  if (type == DType::kBool) return real != 0;
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real < 0 ? "-Infinity" : "Infinity";
  return std::visit([](auto number) { return Json(number); }, value);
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

Json DeviceJson(const DeviceInfo& device) {
  return {{"name", device.name},
          {"model", device.model},
          {"arch", device.arch},
          {"memory_bytes", device.memory_bytes},
          {"processors", device.processors}};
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
    Json json = ResultJson(result.label, result.tensor.dtype, result.tensor.layout);
    if (values == Values::kInclude) json["values"] = ValuesJson(result.tensor.view());
    return json;
  };
  return Dump({{"results", ListOf(reply.results, result_json)},
               {"execution", ExecutionJson(reply.execution)}});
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
               {"listing", explanation.listing}});
}

std::string ToJson(const ServerInfo& info) {
  return Dump({{"version", info.version},
               {"max_message_bytes", info.max_message_bytes},
               {"devices", ListOf(info.devices, DeviceJson)},
               {"operations", ListOf(info.operations, OperationJson)}});
}

}  // namespace warpfold::cli
