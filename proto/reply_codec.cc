#include "proto/reply_codec.h"

#include <optional>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "proto/checks.h"
#include "proto/enums.h"
#include "proto/request_codec.h"
#include "proto/status_codec.h"

namespace warpfold::codec {
namespace {

void EncodeExecution(const Execution& execution, v1::Execution& message) {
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

void Encode(const TensorInfo& info, v1::TensorInfo& message) {
  message.set_name(info.name);
  message.set_dtype(Encode(info.dtype));
  message.mutable_shape()->Add(info.shape.begin(), info.shape.end());
  message.set_device(info.device);
  message.set_version(info.version);
  message.set_id(info.id);
  message.set_capacity_rows(info.capacity_rows);
  message.set_bytes(info.bytes);
  if (info.ttl_seconds) message.set_ttl_seconds(*info.ttl_seconds);
  message.set_persistent(info.persistent);
  message.set_server(info.server);
  // A server holds only specs that it has decoded, and those can be encoded.
  if (info.running_spec) Encode(*info.running_spec, *message.mutable_running_spec()).IgnoreError();
}

absl::StatusOr<TensorInfo> Decode(const v1::TensorInfo& message) {
  TensorInfo info = {.name = message.name(),
                     .shape = {message.shape().begin(), message.shape().end()},
                     .device = message.device(),
                     .version = message.version(),
                     .id = message.id(),
                     .capacity_rows = message.capacity_rows(),
                     .bytes = message.bytes(),
                     .persistent = message.persistent(),
                     .server = message.server()};
  WF_ASSIGN_OR_RETURN(info.dtype, Within("dtype", Decode(message.dtype())));
  WF_RETURN_IF_ERROR(ElementCount(info.shape).status());
  if (message.has_ttl_seconds()) info.ttl_seconds = message.ttl_seconds();
  if (message.has_running_spec()) {
    WF_ASSIGN_OR_RETURN(RunningSpec running, Decode(message.running_spec()));
    info.running_spec = std::make_shared<const RunningSpec>(std::move(running));
  }
  return info;
}

void Encode(const RegionInfo& info, v1::RegionInfo& message) {
  message.set_name(info.name);
  message.set_bytes(info.bytes);
  message.set_owned(info.owned);
}

RegionInfo Decode(const v1::RegionInfo& message) {
  return {message.name(), message.bytes(), message.owned()};
}

void Encode(Reply reply, Form form, v1::ReduceResponse& message) {
  for (Result& result : reply.results) {
    v1::Result& entry = *message.add_results();
    entry.set_label(std::move(result.label));
    if (result.returned) Encode(std::move(result.tensor), form, *entry.mutable_tensor());
    if (result.resident) Encode(*result.resident, *entry.mutable_resident());
  }
  EncodeExecution(reply.execution, *message.mutable_execution());
  if (reply.running) Encode(*reply.running, *message.mutable_running());
  for (std::string& warning : reply.warnings) message.add_warnings(std::move(warning));
}

absl::StatusOr<Reply> Decode(v1::ReduceResponse&& message, Form form) {
  Reply reply = {.execution = DecodeExecution(message.execution()),
                 .warnings = {message.warnings().begin(), message.warnings().end()}};
  reply.results.reserve(message.results_size());
  for (v1::Result& entry : *message.mutable_results()) {
    Result& result = reply.results.emplace_back();
    result.label = entry.label();
    result.returned = entry.has_tensor();
    if (result.returned) {
      WF_ASSIGN_OR_RETURN(result.tensor, DecodeResult(*entry.mutable_tensor(), form));
    }
    if (entry.has_resident()) {
      WF_ASSIGN_OR_RETURN(result.resident, Decode(entry.resident()));
    }
  }
  if (message.has_running()) {
    WF_ASSIGN_OR_RETURN(reply.running, Decode(message.running()));
  }
  return reply;
}

void Encode(std::vector<absl::StatusOr<Reply>> steps, std::span<const Form> forms,
            v1::BatchResponse& message) {
  message.mutable_steps()->Reserve(static_cast<int>(steps.size()));
  for (size_t k = 0; k < steps.size(); ++k) {
    v1::BatchResponse::Step& entry = *message.add_steps();
    if (steps[k].ok()) {
      Encode(*std::move(steps[k]), forms[k], *entry.mutable_response());
    } else {
      entry.set_code(steps[k].status().raw_code());
      entry.set_message(std::string(steps[k].status().message()));
      if (const std::optional<Reason> reason = ReasonOf(steps[k].status())) {
        entry.set_reason(Name(*reason));
      }
    }
  }
}

absl::StatusOr<std::vector<absl::StatusOr<Reply>>> Decode(v1::BatchResponse&& message) {
  std::vector<absl::StatusOr<Reply>> steps;
  steps.reserve(message.steps_size());
  for (v1::BatchResponse::Step& entry : *message.mutable_steps()) {
    if (entry.code() != 0) {
      const auto code = static_cast<absl::StatusCode>(entry.code());
      steps.emplace_back(WithReasonNamed(absl::Status(code, entry.message()), entry.reason()));
      continue;
    }
    WF_ASSIGN_OR_RETURN(Reply reply, WithinEntry("steps", steps.size(),
                                                 Decode(std::move(*entry.mutable_response()))));
    steps.emplace_back(std::move(reply));
  }
  return steps;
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
  message.set_mode(explanation.mode);
  for (const Explanation::Step& step : explanation.steps) {
    v1::ExplainResponse::Step& entry = *message.add_steps();
    entry.set_kind(step.kind);
    entry.set_description(step.description);
    entry.set_repeats(step.repeats);
    entry.set_strategy(step.strategy);
    for (const std::string& kernel : step.kernels) entry.add_kernels(kernel);
  }
  message.set_working_bytes(explanation.working_bytes);
  message.set_least_seconds(explanation.least_seconds);
  for (const std::string& warning : explanation.warnings) message.add_warnings(warning);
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
                             .compiled = message.compiled(),
                             .mode = message.mode(),
                             .working_bytes = message.working_bytes(),
                             .least_seconds = message.least_seconds(),
                             .warnings = {message.warnings().begin(), message.warnings().end()}};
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
  for (const v1::ExplainResponse::Step& entry : message.steps()) {
    explanation.steps.push_back({.kind = entry.kind(),
                                 .description = entry.description(),
                                 .repeats = entry.repeats(),
                                 .strategy = entry.strategy(),
                                 .kernels = {entry.kernels().begin(), entry.kernels().end()}});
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
    entry.set_resident_limit_bytes(device.resident_limit_bytes);
    entry.set_resident_bytes(device.resident_bytes);
    entry.set_working_limit_bytes(device.working_limit_bytes);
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
  message.set_shared_memory_prefix(info.shared_memory_prefix);
  message.set_persistence(info.persistence);
  message.set_cuda_ipc(info.cuda_ipc);
  v1::NamespaceInfo& space = *message.mutable_caller_namespace();
  space.set_name(info.caller_namespace.name);
  space.set_resident_bytes(info.caller_namespace.resident_bytes);
  if (const auto limit = info.caller_namespace.resident_limit_bytes)
    space.set_resident_limit_bytes(*limit);
  return message;
}

ServerInfo Decode(const v1::GetInfoResponse& message) {
  ServerInfo info = {.version = message.version(),
                     .max_message_bytes = message.max_message_bytes(),
                     .shared_memory_prefix = message.shared_memory_prefix(),
                     .persistence = message.persistence(),
                     .cuda_ipc = message.cuda_ipc()};
  const v1::NamespaceInfo& space = message.caller_namespace();
  info.caller_namespace = {.name = space.name(), .resident_bytes = space.resident_bytes()};
  if (space.has_resident_limit_bytes())
    info.caller_namespace.resident_limit_bytes = space.resident_limit_bytes();
  for (const v1::DeviceInfo& entry : message.devices()) {
    info.devices.push_back({.name = entry.name(),
                            .model = entry.model(),
                            .arch = entry.arch(),
                            .memory_bytes = entry.memory_bytes(),
                            .processors = entry.processors(),
                            .resident_limit_bytes = entry.resident_limit_bytes(),
                            .resident_bytes = entry.resident_bytes(),
                            .working_limit_bytes = entry.working_limit_bytes()});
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
