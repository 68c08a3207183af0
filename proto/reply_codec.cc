#include "proto/reply_codec.h"

#include <utility>

#include "common/status.h"
#include "proto/enums.h"

namespace warpfold::codec {
namespace {

v1::Execution EncodeExecution(const Execution& execution) {
  v1::Execution message;
  message.set_device(execution.device);
  message.set_strategy(execution.strategy);
  message.set_kernel(execution.kernel);
  message.set_kernel_cached(execution.kernel_cached);
  v1::StageTimes& seconds = *message.mutable_seconds();
  seconds.set_queue(execution.seconds.queue);
  seconds.set_compile(execution.seconds.compile);
  seconds.set_upload(execution.seconds.upload);
  seconds.set_kernel(execution.seconds.kernel);
  seconds.set_download(execution.seconds.download);
  return message;
}

Execution DecodeExecution(const v1::Execution& message) {
  const v1::StageTimes& seconds = message.seconds();
  return {.device = message.device(),
          .strategy = message.strategy(),
          .kernel = message.kernel(),
          .kernel_cached = message.kernel_cached(),
          .seconds = {.queue = seconds.queue(),
                      .compile = seconds.compile(),
                      .upload = seconds.upload(),
                      .kernel = seconds.kernel(),
                      .download = seconds.download()}};
}

}  // namespace

v1::ReduceResponse Encode(Reply reply, Form form) {
  v1::ReduceResponse message;
  for (Result& result : reply.results) {
    v1::Result& entry = *message.add_results();
    entry.set_label(result.label);
    *entry.mutable_tensor() = Encode(std::move(result.tensor), form);
  }
  *message.mutable_execution() = EncodeExecution(reply.execution);
  return message;
}

absl::StatusOr<Reply> Decode(v1::ReduceResponse message) {
  Reply reply = {.execution = DecodeExecution(message.execution())};
  for (v1::Result& entry : *message.mutable_results()) {
    WF_ASSIGN_OR_RETURN(Tensor tensor, DecodeResult(*entry.mutable_tensor()));
    reply.results.push_back({entry.label(), std::move(tensor)});
  }
  return reply;
}

v1::ExplainResponse Encode(const Explanation& explanation) {
  v1::ExplainResponse message;
  message.set_equation(explanation.equation);
  for (const Explanation::ResultType& result : explanation.results) {
    v1::ExplainResponse::ResultType& entry = *message.add_results();
    entry.set_label(result.label);
    *entry.mutable_type() = Encode(result.type);
  }
  for (const Explanation::Loop& loop : explanation.loops) {
    v1::ExplainResponse::Loop& entry = *message.add_loops();
    entry.set_extent(loop.extent);
    entry.set_reduced(loop.reduced);
    entry.mutable_input_strides()->Add(loop.input_strides.begin(), loop.input_strides.end());
    entry.set_result_stride(loop.result_stride);
  }
  message.set_arch(explanation.arch);
  message.set_strategy(explanation.strategy);
  message.set_blocks(explanation.blocks);
  message.set_threads_per_block(explanation.threads_per_block);
  message.set_blocks_per_output(explanation.blocks_per_output);
  message.set_kernel(explanation.kernel);
  for (const Explanation::Argument& argument : explanation.arguments) {
    v1::ExplainResponse::Argument& entry = *message.add_arguments();
    entry.set_name(argument.name);
    entry.set_type(argument.type);
  }
  message.set_listing(explanation.listing);
  message.set_compiled(explanation.compiled);
  return message;
}

absl::StatusOr<Explanation> Decode(const v1::ExplainResponse& message) {
  Explanation explanation = {.equation = message.equation(),
                             .arch = message.arch(),
                             .strategy = message.strategy(),
                             .blocks = message.blocks(),
                             .threads_per_block = message.threads_per_block(),
                             .blocks_per_output = message.blocks_per_output(),
                             .kernel = message.kernel(),
                             .listing = message.listing(),
                             .compiled = message.compiled()};
  for (const v1::ExplainResponse::ResultType& entry : message.results()) {
    WF_ASSIGN_OR_RETURN(TensorType type, DecodeType(entry.type()));
    explanation.results.push_back({entry.label(), std::move(type)});
  }
  for (const v1::ExplainResponse::Loop& entry : message.loops()) {
    explanation.loops.push_back(
        {.extent = entry.extent(),
         .reduced = entry.reduced(),
         .input_strides = {entry.input_strides().begin(), entry.input_strides().end()},
         .result_stride = entry.result_stride()});
  }
  for (const v1::ExplainResponse::Argument& entry : message.arguments()) {
    explanation.arguments.push_back({entry.name(), entry.type()});
  }
  return explanation;
}

v1::GetInfoResponse Encode(const ServerInfo& info) {
  v1::GetInfoResponse message;
  message.set_version(info.version);
  for (const DeviceInfo& device : info.devices) {
    v1::DeviceInfo& entry = *message.add_devices();
    entry.set_name(device.name);
    entry.set_model(device.model);
    entry.set_arch(device.arch);
    entry.set_memory_bytes(device.memory_bytes);
    entry.set_processors(device.processors);
  }
  for (const OperationInfo& operation : info.operations) {
    v1::OperationInfo& entry = *message.add_operations();
    entry.set_name(operation.name);
    entry.set_summary(operation.summary);
    entry.set_inputs(operation.inputs);
    for (const std::string& option : operation.options) entry.add_options(option);
    for (const DType type : operation.dtypes) entry.add_dtypes(Encode(type));
  }
  message.set_max_message_bytes(info.max_message_bytes);
  return message;
}

ServerInfo Decode(const v1::GetInfoResponse& message) {
  ServerInfo info = {.version = message.version(),
                     .max_message_bytes = message.max_message_bytes()};
  for (const v1::DeviceInfo& entry : message.devices()) {
    info.devices.push_back({.name = entry.name(),
                            .model = entry.model(),
                            .arch = entry.arch(),
                            .memory_bytes = entry.memory_bytes(),
                            .processors = entry.processors()});
  }
  for (const v1::OperationInfo& entry : message.operations()) {
    OperationInfo operation = {.name = entry.name(),
                               .summary = entry.summary(),
                               .inputs = entry.inputs(),
                               .options = {entry.options().begin(), entry.options().end()}};
    for (const int number : entry.dtypes()) {
      const absl::StatusOr<DType> type = Decode(static_cast<v1::Dtype>(number));
      if (type.ok()) operation.dtypes.push_back(*type);
    }
    info.operations.push_back(std::move(operation));
  }
  return info;
}

}  // namespace warpfold::codec
