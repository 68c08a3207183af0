#include "proto/request_codec.h"

#include <array>
#include <string>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "proto/checks.h"
#include "proto/enums.h"

namespace warpfold::codec {
namespace {

// Stops a message with millions of empty entries before they are decoded. The engine's own limits
// are far lower, and it checks them afterwards.
constexpr size_t kMaxEntries = 4096;

absl::Status EncodeFold(const FoldSpec& fold, v1::Fold& message) {
  for (const FieldSpec& field : fold.state) {
    WF_RETURN_IF_ERROR(CheckUtf8(field.name, field.identity, field.map, field.combine));
    v1::Fold::Field& entry = *message.add_state();
    entry.set_name(field.name);
    entry.set_type(Encode(field.type));
    entry.set_identity(field.identity);
    entry.set_map(field.map);
    entry.set_combine(field.combine);
  }
  WF_RETURN_IF_ERROR(CheckUtf8(fold.finish));
  message.set_finish(fold.finish);
  return absl::OkStatus();
}

absl::StatusOr<FoldSpec> DecodeFold(const v1::Fold& message) {
  WF_RETURN_IF_ERROR(CheckCount("state", message.state_size(), kMaxEntries));
  FoldSpec fold = {.finish = message.finish()};
  for (const v1::Fold::Field& field : message.state()) {
    const absl::StatusOr<DType> type = Decode(field.type());
    if (!type.ok())
      return Within(absl::StrCat("state[", fold.state.size(), "].type"), type.status());
    fold.state.push_back({field.name(), *type, field.identity(), field.map(), field.combine()});
  }
  return fold;
}

absl::Status EncodeReduction(const Reduction& reduction, v1::Reduction& message) {
  WF_RETURN_IF_ERROR(
      CheckUtf8(reduction.op, reduction.label, reduction.map, reduction.where, reduction.weights));
  message.set_op(reduction.op);
  if (reduction.fold) WF_RETURN_IF_ERROR(EncodeFold(*reduction.fold, *message.mutable_fold()));
  // Setting even an empty string allocates one.
  if (!reduction.label.empty()) message.set_label(reduction.label);
  if (!reduction.map.empty()) message.set_map(reduction.map);
  if (!reduction.where.empty()) message.set_where(reduction.where);
  message.set_skip_nan(reduction.skip_nan);
  for (const auto& [name, value] : reduction.params) {
    WF_RETURN_IF_ERROR(CheckUtf8(name));
    (*message.mutable_params())[name] = Encode(value);
  }
  if (reduction.initial) *message.mutable_initial() = Encode(*reduction.initial);
  if (reduction.out_dtype) message.set_out_dtype(Encode(*reduction.out_dtype));
  if (reduction.ddof) message.set_ddof(*reduction.ddof);
  if (reduction.p) message.set_p(*reduction.p);
  if (reduction.eps) message.set_eps(*reduction.eps);
  if (reduction.ties) message.set_ties(Encode(*reduction.ties));
  message.set_reproducible(reduction.reproducible);
  if (reduction.k) message.set_k(*reduction.k);
  message.set_smallest(reduction.smallest);
  message.mutable_edges()->Add(reduction.edges.begin(), reduction.edges.end());
  if (reduction.bins) message.set_bins(*reduction.bins);
  message.mutable_range()->Add(reduction.range.begin(), reduction.range.end());
  for (const Scalar& edge : reduction.exact_edges) *message.add_exact_edges() = Encode(edge);
  if (!reduction.weights.empty()) message.set_weights(reduction.weights);
  if (reduction.if_empty) *message.mutable_if_empty() = Encode(*reduction.if_empty);
  if (reduction.q) message.set_q(*reduction.q);
  message.mutable_q_list()->Add(reduction.q_list.begin(), reduction.q_list.end());
  if (reduction.method) message.set_method(Encode(*reduction.method));
  if (reduction.relative_error) message.set_relative_error(*reduction.relative_error);
  message.set_fast(reduction.fast);
  return absl::OkStatus();
}

absl::StatusOr<Reduction> DecodeReduction(const v1::Reduction& message) {
  Reduction reduction = {.op = message.op(),
                         .label = message.label(),
                         .map = message.map(),
                         .where = message.where(),
                         .skip_nan = message.skip_nan(),
                         .reproducible = message.reproducible(),
                         .smallest = message.smallest(),
                         .weights = message.weights(),
                         .fast = message.fast()};
  if (message.has_fold()) {
    WF_ASSIGN_OR_RETURN(reduction.fold, Within("fold", DecodeFold(message.fold())));
  }
  WF_RETURN_IF_ERROR(CheckCount("params", message.params_size(), kMaxEntries));
  for (const auto& [name, entry] : message.params()) {
    const absl::StatusOr<Scalar> value = Decode(entry);
    if (!value.ok()) return Within(absl::StrCat("params[", Quoted(name), "]"), value.status());
    reduction.params[name] = *value;
  }
  if (message.has_initial()) {
    WF_ASSIGN_OR_RETURN(reduction.initial, Within("initial", Decode(message.initial())));
  }
  if (message.out_dtype() != v1::DTYPE_UNSPECIFIED) {
    WF_ASSIGN_OR_RETURN(reduction.out_dtype, Within("out_dtype", Decode(message.out_dtype())));
  }
  if (message.has_ddof()) reduction.ddof = message.ddof();
  if (message.has_p()) reduction.p = message.p();
  if (message.has_eps()) reduction.eps = message.eps();
  if (message.ties() != v1::TIES_UNSPECIFIED) {
    WF_ASSIGN_OR_RETURN(reduction.ties, Within("ties", Decode(message.ties())));
  }
  if (message.has_k()) reduction.k = message.k();
  if (message.has_bins()) reduction.bins = message.bins();
  WF_RETURN_IF_ERROR(CheckCount("edges", message.edges_size(), kMaxBins + 1));
  WF_RETURN_IF_ERROR(CheckCount("range", message.range_size(), kMaxEntries));
  reduction.edges.assign(message.edges().begin(), message.edges().end());
  reduction.range.assign(message.range().begin(), message.range().end());
  WF_RETURN_IF_ERROR(CheckCount("exact_edges", message.exact_edges_size(), kMaxBins + 1));
  for (const v1::Scalar& edge : message.exact_edges()) {
    WF_ASSIGN_OR_RETURN(reduction.exact_edges.emplace_back(), Within("exact_edges", Decode(edge)));
  }
  if (message.has_if_empty()) {
    WF_ASSIGN_OR_RETURN(reduction.if_empty, Within("if_empty", Decode(message.if_empty())));
  }
  if (message.has_q()) reduction.q = message.q();
  WF_RETURN_IF_ERROR(CheckCount("q_list", message.q_list_size(), kMaxEntries));
  reduction.q_list.assign(message.q_list().begin(), message.q_list().end());
  if (message.method() != v1::QUANTILE_METHOD_UNSPECIFIED) {
    WF_ASSIGN_OR_RETURN(reduction.method, Within("method", Decode(message.method())));
  }
  if (message.has_relative_error()) reduction.relative_error = message.relative_error();
  return reduction;
}

absl::Status EncodeSpec(const ReduceSpec& spec, v1::ReduceSpec& message) {
  for (const Reduction& reduction : spec.reductions) {
    WF_RETURN_IF_ERROR(EncodeReduction(reduction, *message.add_reductions()));
  }
  if (spec.axes) message.mutable_axes()->mutable_list()->Add(spec.axes->begin(), spec.axes->end());
  message.set_keepdims(spec.keepdims);
  message.set_order(Encode(spec.order));
  const auto& [strategy, threads_per_block, split_blocks] = spec.tuning;
  if (strategy != Strategy::kAuto || threads_per_block != 0 || split_blocks != 0) {
    v1::Tuning& tuning = *message.mutable_tuning();
    tuning.set_strategy(Encode(strategy));
    tuning.set_threads_per_block(threads_per_block);
    tuning.set_split_blocks(split_blocks);
  }
  return absl::OkStatus();
}

absl::StatusOr<ReduceSpec> DecodeSpec(const v1::ReduceSpec& message) {
  WF_RETURN_IF_ERROR(CheckCount("reductions", message.reductions_size(), kMaxEntries));
  WF_RETURN_IF_ERROR(CheckCount("axes", message.axes().list_size(), kMaxEntries));
  ReduceSpec spec = {.keepdims = message.keepdims()};
  spec.reductions.reserve(message.reductions_size());
  for (const v1::Reduction& entry : message.reductions()) {
    WF_ASSIGN_OR_RETURN(Reduction reduction,
                        WithinEntry("reductions", spec.reductions.size(), DecodeReduction(entry)));
    spec.reductions.push_back(std::move(reduction));
  }
  if (message.has_axes()) {
    spec.axes.emplace(message.axes().list().begin(), message.axes().list().end());
  }
  WF_ASSIGN_OR_RETURN(spec.order, Within("order", Decode(message.order())));
  WF_ASSIGN_OR_RETURN(spec.tuning.strategy,
                      Within("tuning.strategy", Decode(message.tuning().strategy())));
  spec.tuning.threads_per_block = message.tuning().threads_per_block();
  spec.tuning.split_blocks = message.tuning().split_blocks();
  return spec;
}

absl::Status EncodeThen(const Then& then, v1::Then& message) {
  message.set_grouped(then.grouped);
  return Within("then", EncodeSpec(then.spec, *message.mutable_spec()));
}

absl::StatusOr<Then> DecodeThen(const v1::Then& message) {
  WF_ASSIGN_OR_RETURN(ReduceSpec spec, Within("then", DecodeSpec(message.spec())));
  return Then{std::move(spec), message.grouped()};
}

absl::Status EncodeDestination(const Destination& destination, v1::Destination& message) {
  if (destination.if_version) message.set_if_version(*destination.if_version);
  switch (destination.kind) {
    case Destination::kReturn:
      break;
    case Destination::kDiscard:
      message.mutable_discard();
      break;
    case Destination::kStore: {
      v1::Destination::Store& store = *message.mutable_store();
      store.set_name(destination.target.name);
      store.set_device(destination.device);
      if (destination.ttl_seconds) store.set_ttl_seconds(*destination.ttl_seconds);
      store.set_capacity_rows(destination.capacity_rows);
      store.set_persist(destination.persist);
      return CheckUtf8(destination.target.name, destination.device);
    }
    case Destination::kWrite:
      return Encode(destination.target, *message.mutable_write());
    case Destination::kAdd:
      return Encode(destination.target, *message.mutable_add());
    case Destination::kAppend:
      return Encode(destination.target, *message.mutable_append());
  }
  return absl::OkStatus();
}

absl::StatusOr<Destination> DecodeDestination(const v1::Destination& message) {
  Destination destination;
  if (message.has_if_version()) destination.if_version = message.if_version();
  if (message.has_discard()) {
    destination.kind = Destination::kDiscard;
  } else if (message.has_store()) {
    const v1::Destination::Store& store = message.store();
    destination.kind = Destination::kStore;
    destination.target.name = store.name();
    destination.device = store.device();
    if (store.has_ttl_seconds()) destination.ttl_seconds = store.ttl_seconds();
    destination.capacity_rows = store.capacity_rows();
    destination.persist = store.persist();
  } else if (message.has_write()) {
    destination.kind = Destination::kWrite;
    WF_ASSIGN_OR_RETURN(destination.target, Within("write", Decode(message.write())));
  } else if (message.has_add()) {
    destination.kind = Destination::kAdd;
    WF_ASSIGN_OR_RETURN(destination.target, Within("add", Decode(message.add())));
  } else if (message.has_append()) {
    destination.kind = Destination::kAppend;
    WF_ASSIGN_OR_RETURN(destination.target, Within("append", Decode(message.append())));
  }
  return destination;
}

void EncodeShard(const Shard& shard, v1::Shard& message) {
  message.mutable_origin()->Add(shard.origin.begin(), shard.origin.end());
  message.mutable_whole_shape()->Add(shard.whole_shape.begin(), shard.whole_shape.end());
}

absl::StatusOr<Shard> DecodeShard(const v1::Shard& message) {
  WF_RETURN_IF_ERROR(CheckCount("origin", message.origin_size(), kMaxRank));
  WF_RETURN_IF_ERROR(CheckCount("whole_shape", message.whole_shape_size(), kMaxRank));
  return Shard{{message.origin().begin(), message.origin().end()},
               {message.whole_shape().begin(), message.whole_shape().end()}};
}

absl::Status EncodeRunning(const RunningState& running, v1::RunningState& message) {
  message.set_name(running.name);
  message.set_reset(running.reset);
  if (running.ttl_seconds) message.set_ttl_seconds(*running.ttl_seconds);
  if (running.if_version) message.set_if_version(*running.if_version);
  message.set_persist(running.persist);
  message.set_id(running.id);
  if (running.last_use) {
    message.mutable_last_use()->set_server(running.last_use->server);
    message.mutable_last_use()->set_seconds_ago(running.last_use->seconds_ago);
  }
  return CheckUtf8(running.name);
}

RunningState DecodeRunning(const v1::RunningState& message) {
  RunningState running = {.name = message.name(),
                          .reset = message.reset(),
                          .persist = message.persist(),
                          .id = message.id()};
  if (message.has_last_use()) {
    running.last_use = {message.last_use().server(), message.last_use().seconds_ago()};
  }
  if (message.has_ttl_seconds()) running.ttl_seconds = message.ttl_seconds();
  if (message.has_if_version()) running.if_version = message.if_version();
  return running;
}

absl::Status CheckInputCount(size_t count, bool required) {
  if (count <= kMaxInputs && (count > 0 || !required)) return absl::OkStatus();
  return Invalid("there are ", count, " inputs; a request takes 1 to 3: x, y and z");
}

template <typename Request>
auto& MutableInput(Request& message, size_t position) {
  if (position == 0) return *message.mutable_x();
  return position == 1 ? *message.mutable_y() : *message.mutable_z();
}

// Decodes whichever of x, y and z the message has. `decode` gives a StatusOr<Input>.
template <typename Input, typename Request, typename Decoder>
absl::StatusOr<std::vector<Input>> DecodeInputs(const Request& message, const Decoder& decode) {
  if (message.has_z() && !message.has_y())
    return Invalid("y: not given; a request with z needs it");
  if (message.has_y() && !message.has_x())
    return Invalid("x: not given; a request with y needs it");
  const std::array fields = {&message.x(), &message.y(), &message.z()};
  std::vector<Input> inputs(size_t{message.has_x()} + message.has_y() + message.has_z());
  for (size_t k = 0; k < inputs.size(); ++k) {
    WF_ASSIGN_OR_RETURN(inputs[k], Within(InputName(k), decode(*fields[k])));
  }
  return inputs;
}

absl::StatusOr<ReduceRequest> DecodeRequest(const v1::ReduceRequest& message, Lists& lists) {
  if (!message.has_x() && message.states().empty() && !message.has_running()) {
    return Invalid("x: not given; a request needs it, unless it has states or a running state");
  }
  WF_RETURN_IF_ERROR(CheckCount("destinations", message.destinations_size(), kMaxEntries));
  WF_RETURN_IF_ERROR(CheckCount("states", message.states_size(), kMaxStates));
  const auto decode = [&](const v1::Tensor& tensor) { return DecodeOperand(tensor, lists); };

  ReduceRequest request = {.partial = message.partial(), .num_groups = message.num_groups()};
  WF_ASSIGN_OR_RETURN(request.inputs, DecodeInputs<Operand>(message, decode));
  WF_ASSIGN_OR_RETURN(request.spec, DecodeSpec(message.spec()));
  request.destinations.resize(message.destinations_size());
  for (int k = 0; k < message.destinations_size(); ++k) {
    WF_ASSIGN_OR_RETURN(request.destinations[k],
                        WithinEntry("destinations", k, DecodeDestination(message.destinations(k))));
  }
  request.states.resize(message.states_size());
  for (int k = 0; k < message.states_size(); ++k) {
    WF_ASSIGN_OR_RETURN(request.states[k], WithinEntry("states", k, decode(message.states(k))));
  }
  if (message.has_segments()) {
    WF_ASSIGN_OR_RETURN(request.segments, Within("segments", decode(message.segments())));
  }
  if (message.has_groups()) {
    WF_ASSIGN_OR_RETURN(request.groups, Within("groups", decode(message.groups())));
  }
  if (message.has_then()) {
    WF_ASSIGN_OR_RETURN(request.then, DecodeThen(message.then()));
  }
  if (message.has_take()) {
    WF_ASSIGN_OR_RETURN(request.take, Within("take", decode(message.take())));
  }
  if (message.has_shard()) {
    WF_ASSIGN_OR_RETURN(request.shard, Within("shard", DecodeShard(message.shard())));
  }
  if (message.has_running()) request.running = DecodeRunning(message.running());
  return request;
}

Form ResultForm(const v1::ReduceRequest& message) {
  const bool list = message.has_x() && message.x().storage_case() == v1::Tensor::STORAGE_NOT_SET;
  return list ? Form::kList : Form::kBytes;
}

}  // namespace

absl::Status Encode(const ReduceRequest& request, v1::ReduceRequest& message) {
  WF_RETURN_IF_ERROR(
      CheckInputCount(request.inputs.size(), request.states.empty() && !request.running));
  WF_RETURN_IF_ERROR(EncodeSpec(request.spec, *message.mutable_spec()));
  for (size_t k = 0; k < request.inputs.size(); ++k) {
    WF_RETURN_IF_ERROR(Encode(request.inputs[k], MutableInput(message, k)));
  }
  for (const Destination& destination : request.destinations) {
    WF_RETURN_IF_ERROR(EncodeDestination(destination, *message.add_destinations()));
  }
  message.set_partial(request.partial);
  for (const Operand& state : request.states) {
    WF_RETURN_IF_ERROR(Encode(state, *message.add_states()));
  }
  if (request.segments) WF_RETURN_IF_ERROR(Encode(*request.segments, *message.mutable_segments()));
  if (request.groups) WF_RETURN_IF_ERROR(Encode(*request.groups, *message.mutable_groups()));
  message.set_num_groups(request.num_groups);
  if (request.then) WF_RETURN_IF_ERROR(EncodeThen(*request.then, *message.mutable_then()));
  if (request.take) WF_RETURN_IF_ERROR(Encode(*request.take, *message.mutable_take()));
  if (request.shard) EncodeShard(*request.shard, *message.mutable_shard());
  if (request.running) return EncodeRunning(*request.running, *message.mutable_running());
  return absl::OkStatus();
}

absl::Status Encode(std::span<const ReduceRequest> steps, v1::BatchRequest& message) {
  WF_RETURN_IF_ERROR(CheckCount("steps", steps.size(), kMaxBatchSteps));
  message.mutable_steps()->Reserve(static_cast<int>(steps.size()));
  for (size_t k = 0; k < steps.size(); ++k) {
    const absl::Status status = Encode(steps[k], *message.add_steps());
    if (!status.ok()) return Within(absl::StrCat("steps[", k, "]"), status);
  }
  return absl::OkStatus();
}

absl::Status Encode(const Operand& tensor, const Destination& destination,
                    v1::PutRequest& message) {
  WF_RETURN_IF_ERROR(EncodeDestination(destination, *message.mutable_destination()));
  return Encode(tensor, *message.mutable_tensor());
}

absl::Status Encode(const RunningSpec& running, v1::RunningSpec& message) {
  message.set_num_groups(running.num_groups);
  if (running.then) WF_RETURN_IF_ERROR(EncodeThen(*running.then, *message.mutable_then()));
  return EncodeSpec(running.spec, *message.mutable_spec());
}

absl::StatusOr<RunningSpec> Decode(const v1::RunningSpec& message) {
  RunningSpec running = {.num_groups = message.num_groups()};
  WF_ASSIGN_OR_RETURN(running.spec, DecodeSpec(message.spec()));
  if (message.has_then()) {
    WF_ASSIGN_OR_RETURN(running.then, DecodeThen(message.then()));
  }
  return running;
}

absl::StatusOr<v1::ExplainRequest> Encode(const ExplainSpec& spec) {
  WF_RETURN_IF_ERROR(CheckInputCount(spec.inputs.size(), true));
  v1::ExplainRequest message;
  WF_RETURN_IF_ERROR(EncodeSpec(spec.reduce, *message.mutable_spec()));
  for (size_t k = 0; k < spec.inputs.size(); ++k) MutableInput(message, k) = Encode(spec.inputs[k]);
  WF_RETURN_IF_ERROR(CheckUtf8(spec.arch));
  message.set_arch(spec.arch);
  message.set_listing(Encode(spec.listing));
  message.set_compile(spec.compile);
  if (spec.segments) *message.mutable_segments() = Encode(*spec.segments);
  if (spec.groups) *message.mutable_groups() = Encode(*spec.groups);
  message.set_num_groups(spec.num_groups);
  message.set_partial(spec.partial);
  message.set_states(spec.states);
  message.set_running(spec.running);
  message.set_streamed(spec.streamed);
  if (spec.then) WF_RETURN_IF_ERROR(EncodeThen(*spec.then, *message.mutable_then()));
  return message;
}

absl::StatusOr<ReduceCall> Decode(const v1::ReduceRequest& message) {
  ReduceCall call = {.result_form = ResultForm(message)};
  WF_ASSIGN_OR_RETURN(call.request, DecodeRequest(message, call.lists));
  return call;
}

absl::StatusOr<BatchCall> Decode(const v1::BatchRequest& message) {
  WF_RETURN_IF_ERROR(CheckCount("steps", message.steps_size(), kMaxBatchSteps));
  BatchCall call;
  call.steps.reserve(message.steps_size());
  for (const v1::ReduceRequest& step : message.steps()) {
    call.steps.push_back(DecodeRequest(step, call.lists));
    call.result_forms.push_back(ResultForm(step));
  }
  return call;
}

absl::StatusOr<PutCall> Decode(const v1::PutRequest& message) {
  if (!message.has_tensor()) return Invalid("tensor: not given; the first message needs it");
  PutCall call;
  WF_ASSIGN_OR_RETURN(call.tensor, Within("tensor", DecodeOperand(message.tensor(), call.lists)));
  WF_ASSIGN_OR_RETURN(call.destination,
                      Within("destination", DecodeDestination(message.destination())));
  return call;
}

absl::StatusOr<ExplainSpec> Decode(const v1::ExplainRequest& message) {
  if (!message.has_x()) return Invalid("x: not given; every request needs it");
  if (message.states() < 0 || std::cmp_greater(message.states(), kMaxStates)) {
    return Invalid("states is ", message.states(), "; it must be from 0 to ", kMaxStates);
  }
  ExplainSpec spec = {.arch = message.arch(),
                      .compile = message.compile(),
                      .num_groups = message.num_groups(),
                      .partial = message.partial(),
                      .states = message.states(),
                      .running = message.running(),
                      .streamed = message.streamed()};
  WF_ASSIGN_OR_RETURN(spec.inputs, DecodeInputs<TensorType>(message, DecodeType));
  WF_ASSIGN_OR_RETURN(spec.reduce, DecodeSpec(message.spec()));
  WF_ASSIGN_OR_RETURN(spec.listing, Within("listing", Decode(message.listing())));
  if (message.has_segments()) {
    WF_ASSIGN_OR_RETURN(spec.segments, Within("segments", DecodeType(message.segments())));
  }
  if (message.has_groups()) {
    WF_ASSIGN_OR_RETURN(spec.groups, Within("groups", DecodeType(message.groups())));
  }
  if (message.has_then()) {
    WF_ASSIGN_OR_RETURN(spec.then, DecodeThen(message.then()));
  }
  return spec;
}

}  // namespace warpfold::codec
