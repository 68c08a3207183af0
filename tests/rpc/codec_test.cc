#include <array>
#include <complex>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/cpp/view.h"
#include "common/reason.h"
#include "proto/checks.h"
#include "proto/enums.h"
#include "proto/reply_codec.h"
#include "proto/request_codec.h"
#include "proto/status_codec.h"
#include "tests/rpc/json.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Optional;

absl::StatusOr<Tensor> DecodeTensor(const std::string& json) {
  const auto message = FromJson<v1::Tensor>(json);
  codec::Lists lists;
  WF_ASSIGN_OR_RETURN(const Operand operand, codec::DecodeOperand(message, lists));
  const auto& [dtype, layout, bytes] = std::get<TensorView>(operand);
  return Tensor{dtype, layout,
                std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size())};
}

absl::StatusOr<ReduceSpec> DecodeSpec(const std::string& json) {
  const auto message = FromJson<v1::ReduceRequest>(R"({"x": {}, "spec": )" + json + "}");
  WF_ASSIGN_OR_RETURN(codec::ReduceCall call, codec::Decode(message));
  return call.request.spec;
}

// The message that an encoder fills.
template <typename Message, typename... Arguments>
Message Encoded(Arguments&&... arguments) {
  Message message;
  const auto encode = [&] { return codec::Encode(std::forward<Arguments>(arguments)..., message); };
  if constexpr (std::is_void_v<decltype(encode())>) {
    encode();
  } else {
    EXPECT_OK(encode());
  }
  return message;
}

template <typename T>
Tensor TensorOf(const std::vector<T>& elements) {
  return {DTypeOf<T>(),
          {{std::ssize(elements)}},
          std::string(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T))};
}

TEST(Enums, EveryTypeTravelsUnderItsOwnName) {
  for (const DType type : kAllDTypes) {
    EXPECT_EQ(v1::Dtype_Name(codec::Encode(type)), "DTYPE_" + absl::AsciiStrToUpper(Name(type)));
    EXPECT_EQ(*codec::Decode(codec::Encode(type)), type);
  }
}

TEST(Enums, EveryStrategyTravelsUnderItsOwnName) {
  for (const char* name : {"thread", "warp", "block", "column", "split"}) {
    const Strategy strategy = *ParseStrategy(name);
    EXPECT_EQ(v1::Strategy_Name(codec::Encode(strategy)),
              "STRATEGY_" + absl::AsciiStrToUpper(name));
    EXPECT_EQ(*codec::Decode(codec::Encode(strategy)), strategy);
  }
}

TEST(Requests, EveryFieldSurvivesTheRoundTrip) {
  const ExplainSpec spec = {
      .inputs = {{DType::kF16, {{2, 3}, {-3, 1}, 3}}, {DType::kBool, {{3}}}, {DType::kU8, {}}},
      .reduce = {.reductions = {{.op = "var",
                                 .label = "größe",
                                 .map = "x * k",
                                 .where = "y",
                                 .skip_nan = true,
                                 .params = {{"k", 0.5},
                                            {"low", std::numeric_limits<int64_t>::min()},
                                            {"high", std::numeric_limits<uint64_t>::max()}},
                                 .initial = int64_t{0},
                                 .out_dtype = DType::kF32,
                                 .ddof = 0,
                                 .p = 3,
                                 .eps = 0.25,
                                 .ties = Ties::kLast,
                                 .reproducible = true,
                                 .k = 0,
                                 .smallest = true,
                                 .edges = {-1.5, 2},
                                 .bins = 0,
                                 .range = {3, 4}},
                                {.fold =
                                     FoldSpec{{{"s", DType::kI64, "0", "i", "a.s + b.s"}}, "s"}}},
                 .axes = std::vector<int64_t>{-1, 0},
                 .keepdims = true,
                 .order = Order::kColumnMajor,
                 .tuning = {Strategy::kSplit, 64, 7}},
      .arch = "sm_90",
      .listing = Listing::kPtx,
      .compile = true};
  const std::string json = R"({
    "x": {"dtype": "DTYPE_F16", "shape": [2, 3], "strides": [-3, 1], "offset": 3},
    "y": {"dtype": "DTYPE_BOOL", "shape": [3]},
    "z": {"dtype": "DTYPE_U8"},
    "spec": {
      "reductions": [
        {"op": "var", "label": "größe", "map": "x * k", "where": "y", "skip_nan": true,
         "params": {"k": {"value": 0.5}, "low": {"int_value": "-9223372036854775808"},
                    "high": {"uint_value": "18446744073709551615"}},
         "initial": {"int_value": 0}, "out_dtype": "DTYPE_F32",
         "ddof": 0, "p": 3, "eps": 0.25, "ties": "TIES_LAST", "reproducible": true,
         "k": 0, "smallest": true, "edges": [-1.5, 2], "bins": 0, "range": [3, 4]},
        {"fold": {"state": [{"name": "s", "type": "DTYPE_I64", "identity": "0", "map": "i",
                             "combine": "a.s + b.s"}], "finish": "s"}}],
      "axes": {"list": [-1, 0]}, "keepdims": true, "order": "ORDER_COLUMN_MAJOR",
      "tuning": {"strategy": "STRATEGY_SPLIT", "threads_per_block": 64, "split_blocks": 7}},
    "arch": "sm_90", "listing": "LISTING_PTX", "compile": true})";

  ASSERT_OK_AND_ASSIGN(const v1::ExplainRequest message, codec::Encode(spec));
  EXPECT_TRUE(EqualsJson(message, json));
  ASSERT_OK_AND_ASSIGN(const ExplainSpec decoded, codec::Decode(message));
  EXPECT_TRUE(EqualsJson(*codec::Encode(decoded), json));
}

TEST(Requests, GroupsStatesAndStreamsToExplainSurviveTheRoundTrip) {
  const std::string json = R"({"x": {"dtype": "DTYPE_F32"}, "spec": {},
    "segments": {"dtype": "DTYPE_I64", "shape": [3]}, "groups": {"dtype": "DTYPE_I32", "shape": [9]},
    "num_groups": 4, "partial": true, "states": 2, "running": true, "streamed": true})";
  ASSERT_OK_AND_ASSIGN(const ExplainSpec spec, codec::Decode(FromJson<v1::ExplainRequest>(json)));
  EXPECT_THAT(spec.segments, Optional(testing::Field(&TensorType::dtype, DType::kI64)));
  EXPECT_THAT(spec.groups, Optional(testing::Field(&TensorType::dtype, DType::kI32)));
  EXPECT_EQ(spec.num_groups, 4);
  EXPECT_EQ(spec.states, 2);
  EXPECT_TRUE(EqualsJson(codec::Encode(spec).value(), json));
}

TEST(Requests, WrongGroupsOrStatesToExplainAreRefusedByField) {
  const auto decode = [](const char* field) {
    return codec::Decode(
        FromJson<v1::ExplainRequest>(absl::StrCat(R"({"x": {"dtype": 1}, )", field, "}")));
  };
  EXPECT_TRUE(IsInvalid(decode(R"("states": -1)"), "states is -1"));
  EXPECT_TRUE(IsInvalid(decode(R"("states": 4097)"), "from 0 to 4096"));
  EXPECT_TRUE(IsInvalid(decode(R"("groups": {})"), "groups: dtype"));
  EXPECT_TRUE(IsInvalid(decode(R"("segments": {})"), "segments: dtype"));
}

TEST(Requests, EverySourceAndDestinationSurvivesTheRoundTrip) {
  const std::array<uint8_t, 3> state = {1, 9, 2};
  const ReduceRequest request = {
      .inputs = {ResidentView{"a", Layout{{2}, {-1}, 1}, 7},
                 SharedView{"r", DType::kI8, {{4}, {2}, 1}, 3},
                 Streamed{DType::kF16, {kUnknownExtent, 5}}},
      .destinations = {{},
                       {Destination::kDiscard},
                       {Destination::kStore, {"s"}, 0, "cuda:1", 1.5, 9},
                       {Destination::kWrite, {"w", Layout{}}, 4},
                       {Destination::kAdd, {"p", {}, 5}},
                       {Destination::kAppend, {"q"}}},
      .partial = true,
      .states = {View(state), StepResult{2, 1, Layout{{6}}}, StepResult{}},
      .shard = Shard{{1, 2}, {10, 20}},
      .running = RunningState{"total", true, 0.0, 0},
      .segments = StepResult{3},
      .groups = Streamed{DType::kI32, {5}},
      .num_groups = 8};
  const std::string json = R"({
    "x": {"resident": {"name": "a", "view": {"shape": [2], "strides": [-1], "offset": 1}, "id": 7}},
    "y": {"dtype": "DTYPE_I8", "shape": [4], "strides": [2], "offset": 1,
          "shared": {"region": "r", "byte_offset": 3}},
    "z": {"dtype": "DTYPE_F16", "shape": [-1, 5], "streamed": {}},
    "spec": {},
    "destinations": [
      {}, {"discard": {}},
      {"store": {"name": "s", "device": "cuda:1", "ttl_seconds": 1.5, "capacity_rows": 9},
       "if_version": 0},
      {"write": {"name": "w", "view": {}}, "if_version": 4},
      {"add": {"name": "p", "id": 5}}, {"append": {"name": "q"}}],
    "partial": true,
    "states": [{"dtype": "DTYPE_U8", "shape": [3], "data": "AQkC"},
               {"step": {"step": 2, "result": 1, "view": {"shape": [6]}}}, {"step": {}}],
    "shard": {"origin": [1, 2], "whole_shape": [10, 20]},
    "running": {"name": "total", "reset": true, "ttl_seconds": 0, "if_version": 0},
    "segments": {"step": {"step": 3}},
    "groups": {"dtype": "DTYPE_I32", "shape": [5], "streamed": {}}, "num_groups": 8})";

  const auto message = Encoded<v1::ReduceRequest>(request);
  EXPECT_TRUE(EqualsJson(message, json));
  ASSERT_OK_AND_ASSIGN(const codec::ReduceCall call, codec::Decode(message));
  EXPECT_TRUE(EqualsJson(Encoded<v1::ReduceRequest>(call.request), json));
}

TEST(Requests, APutSurvivesTheRoundTrip) {
  const std::string json = R"({"tensor": {"dtype": "DTYPE_F32", "shape": [2], "streamed": {}},
                               "destination": {"append": {"name": "t"}, "if_version": 3}})";
  ASSERT_OK_AND_ASSIGN(const codec::PutCall put, codec::Decode(FromJson<v1::PutRequest>(json)));
  EXPECT_TRUE(EqualsJson(Encoded<v1::PutRequest>(put.tensor, put.destination), json));
}

TEST(Requests, WithoutXNeedAStateAndGetBytesBack) {
  for (const char* json : {R"({"running": {"name": "r"}})", R"({"states": [{"values": [1]}]})"}) {
    ASSERT_OK_AND_ASSIGN(const codec::ReduceCall call,
                         codec::Decode(FromJson<v1::ReduceRequest>(json)));
    EXPECT_THAT(call.request.inputs, IsEmpty());
    EXPECT_EQ(call.result_form, codec::Form::kBytes);
  }
  EXPECT_TRUE(IsInvalid(codec::Decode(FromJson<v1::ReduceRequest>(R"({"y": {}, "running": {}})")),
                        "x: not given"));
}

TEST(Requests, FieldsThatAStorageWouldIgnoreAreRefused) {
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"resident": {}, "shape": [2]})"), "resident.view"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"step": {}, "dtype": 1})"), "step.view"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"resident": {}, "values": [1]})"), "only one of"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"streamed": {}, "dtype": 1, "offset": 1})"), "dense"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"streamed": {}})"), "dtype: not given"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"shared": {}})"), "dtype: not given"));
}

TEST(Requests, LongRepeatedFieldsAreRefusedByName) {
  const auto with = [](int count, auto add) {
    auto message = FromJson<v1::ReduceRequest>(R"({"x": {}})");
    for (int k = 0; k < count; ++k) add(message);
    return codec::Decode(message).status();
  };
  EXPECT_OK(with(kMaxStates, [](auto& m) { m.add_states(); }));
  EXPECT_TRUE(IsInvalid(with(4097, [](auto& m) { m.add_states(); }), "states has 4097"));
  EXPECT_TRUE(IsInvalid(with(4097, [](auto& m) { m.add_destinations(); }), "destinations has"));
  EXPECT_TRUE(
      IsInvalid(with(4097, [](auto& m) { m.mutable_spec()->add_reductions(); }), "reductions has"));
  EXPECT_TRUE(IsInvalid(with(33, [](auto& m) { m.mutable_shard()->add_origin(0); }),
                        "shard: origin has 33"));
  const auto add_edge = [](auto& m) {
    auto& reductions = *m.mutable_spec()->mutable_reductions();
    (reductions.empty() ? *reductions.Add() : reductions[0]).add_edges(0);
  };
  EXPECT_OK(with(kMaxBins + 1, add_edge));
  EXPECT_TRUE(IsInvalid(with(kMaxBins + 2, add_edge), "edges has 65538"));

  v1::BatchRequest batch;
  for (int k = 0; k < kMaxBatchSteps; ++k) batch.add_steps();
  EXPECT_OK(codec::Decode(batch));
  batch.add_steps();
  EXPECT_TRUE(IsInvalid(codec::Decode(batch), "steps has 4097"));
}

TEST(Requests, NamesMustBeUtf8) {
  const std::string bad = "\xff";
  for (const ReduceRequest& request :
       {ReduceRequest{{ResidentView{bad}}}, ReduceRequest{{SharedView{bad}}},
        ReduceRequest{.running = RunningState{bad}},
        ReduceRequest{{StepResult{}}, {}, {{Destination::kStore, {bad}}}}}) {
    v1::BatchRequest message;
    EXPECT_TRUE(IsInvalid(codec::Encode(std::span(&request, 1), message), R"(steps[0]: '\)"));
  }
}

TEST(Requests, NoAxesDiffersFromAnEmptyListOnTheWire) {
  const std::array<float, 1> data = {1};
  const auto across_the_wire = [&](const ReduceSpec& spec) {
    const auto sent = Encoded<v1::ReduceRequest>(ReduceRequest{{View(data)}, spec});
    v1::ReduceRequest received;
    received.ParseFromString(sent.SerializeAsString());
    return codec::Decode(received)->request.spec.axes;
  };
  EXPECT_EQ(across_the_wire({}), std::nullopt);
  EXPECT_THAT(across_the_wire({.axes = std::vector<int64_t>()}), Optional(IsEmpty()));
}

TEST(Requests, InputBytesAreBorrowedFromTheMessage) {
  const std::vector<float> data(100);
  const auto message = Encoded<v1::ReduceRequest>(ReduceRequest{{View(data)}});
  ASSERT_OK_AND_ASSIGN(const codec::ReduceCall call, codec::Decode(message));
  EXPECT_EQ(static_cast<const void*>(std::get<TensorView>(call.request.inputs[0]).bytes.data()),
            message.x().data().data());
}

TEST(Requests, AnEmptyTensorSentAsBytesGetsBytesBack) {
  const auto message = Encoded<v1::ReduceRequest>(ReduceRequest{{View(std::vector<float>())}});
  EXPECT_EQ(codec::Decode(message)->result_form, codec::Form::kBytes);
}

TEST(Requests, UnknownEnumValuesAreRefusedByField) {
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"dtype": 99, "data": ""})"), "dtype: unknown value 99"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"dtype": 99, "values": [1]})"), "DTYPE_F32"));
  EXPECT_TRUE(IsInvalid(DecodeSpec(R"({"order": 9})"), "order: unknown value 9"));
  EXPECT_TRUE(IsInvalid(DecodeSpec(R"({"tuning": {"strategy": 9}})"), "tuning.strategy: unknown"));
  EXPECT_TRUE(IsInvalid(DecodeSpec(R"({"reductions": [{}, {"ties": 9}]})"), "reductions[1]: ties"));
  EXPECT_TRUE(
      IsInvalid(DecodeSpec(R"({"reductions": [{"out_dtype": -1}]})"), "out_dtype: unknown"));
  EXPECT_TRUE(
      IsInvalid(codec::Decode(FromJson<v1::ExplainRequest>(R"({"x": {"dtype": 1}, "listing": 9})")),
                "listing: unknown value 9"));
}

TEST(Requests, MissingPartsAreRefusedByField) {
  EXPECT_TRUE(IsInvalid(codec::Decode(v1::ReduceRequest()), "x: not given"));
  EXPECT_TRUE(IsInvalid(codec::Decode(FromJson<v1::ReduceRequest>(R"({"x": {}, "z": {}})")),
                        "y: not given"));
  EXPECT_TRUE(IsInvalid(DecodeTensor(R"({"data": "AAAAAA=="})"), "dtype: not given"));
  EXPECT_TRUE(IsInvalid(DecodeSpec(R"({"reductions": [{"fold": {"state": [{}]}}]})"),
                        "fold: state[0].type: not given"));
  EXPECT_TRUE(IsInvalid(DecodeSpec(R"({"reductions": [{"params": {"a\nb": {}}}]})"),
                        R"(params['a\nb']: holds no number)"));
}

TEST(Requests, TextMustBeUtf8) {
  const auto encode = [](const char* label) {
    return codec::Encode(ExplainSpec{.inputs = {{}}, .reduce = {.reductions = {{.label = label}}}});
  };
  for (const char* good : {"", "ascii", "é", "€", "😀", "\xf4\x8f\xbf\xbf"})
    EXPECT_OK(encode(good));
  for (const char* bad : {"\xe9", "\x80", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff"}) {
    EXPECT_TRUE(IsInvalid(encode(bad), "not valid UTF-8"));
  }
}

TEST(Lists, DefaultToTheirOwnTypeAndOneAxis) {
  ASSERT_OK_AND_ASSIGN(const Tensor reals, DecodeTensor(R"({"values": [1.5, 2, 3]})"));
  EXPECT_THAT(reals.layout.shape, ElementsAre(3));
  EXPECT_THAT(*ToVector<double>(reals), ElementsAre(1.5, 2, 3));

  ASSERT_OK_AND_ASSIGN(const Tensor one, DecodeTensor(R"({"int_values": ["-9007199254740993"]})"));
  EXPECT_THAT(one.layout.shape, ElementsAre(1));
  EXPECT_THAT(*ToVector<int64_t>(one), ElementsAre(-9007199254740993));

  ASSERT_OK_AND_ASSIGN(const Tensor top,
                       DecodeTensor(R"({"uint_values": ["18446744073709551615"]})"));
  EXPECT_THAT(*ToVector<uint64_t>(top), ElementsAre(std::numeric_limits<uint64_t>::max()));

  ASSERT_OK_AND_ASSIGN(const Tensor empty, DecodeTensor(R"({"values": []})"));
  EXPECT_THAT(empty.layout.shape, ElementsAre(0));
}

TEST(Lists, ConvertToTheGivenType) {
  ASSERT_OK_AND_ASSIGN(const Tensor narrow,
                       DecodeTensor(R"({"dtype": "DTYPE_I8", "values": [-128, 7]})"));
  EXPECT_THAT(*ToVector<int8_t>(narrow), ElementsAre(-128, 7));

  ASSERT_OK_AND_ASSIGN(const Tensor half,
                       DecodeTensor(R"({"dtype": "DTYPE_F16", "int_values": [2]})"));
  EXPECT_EQ(half.bytes, std::string("\x00\x40", 2));

  ASSERT_OK_AND_ASSIGN(const Tensor pairs,
                       DecodeTensor(R"({"dtype": "DTYPE_C64", "values": [1, 2, 3, 4]})"));
  EXPECT_THAT(pairs.layout.shape, ElementsAre(2));
  EXPECT_THAT(*ToVector<std::complex<float>>(pairs),
              ElementsAre(std::complex<float>(1, 2), std::complex<float>(3, 4)));
}

TEST(Lists, AreRefusedWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"shape": [2, 2], "values": [1, 2, 3]})", "needs 4 numbers but values has 3"},
      {R"({"dtype": "DTYPE_U8", "values": [1, 256]})", "values[1]: 256 does not fit u8"},
      {R"({"dtype": "DTYPE_I32", "values": [0.5]})", "0.5 does not fit i32"},
      {R"({"dtype": "DTYPE_I64", "values": [9007199254740993]})", "in int_values"},
      {R"({"dtype": "DTYPE_C64", "values": [1, 2, 3]})", "needs pairs"},
      {R"({"values": [1], "int_values": [1]})", "only one of"},
      {R"({"values": [1], "data": ""})", "only one of"},
      {R"({"values": [1, 2], "offset": 1})", "shape: not given"},
      {R"({"values": [1, 2], "shape": [2], "strides": [2]})", "reaches element 2"},
      {R"({"values": [1], "shape": [-1]})", "negative extent"},
      {R"({"values": [1], "shape": [4294967296, 4294967296]})", "overflows"},
  };
  for (const auto& [json, words] : cases) EXPECT_TRUE(IsInvalid(DecodeTensor(json), words)) << json;
}

TEST(Lists, ResultsUseTheListThatHoldsThemExactly) {
  const auto listed = [](Tensor tensor) {
    return Encoded<v1::Tensor>(std::move(tensor), codec::Form::kList);
  };
  EXPECT_TRUE(EqualsJson(listed(TensorOf<float>({0.5, -2})),
                         R"({"dtype": "DTYPE_F32", "shape": [2], "values": [0.5, -2]})"));
  EXPECT_TRUE(EqualsJson(listed(TensorOf<std::complex<double>>({{1, -1}})),
                         R"({"dtype": "DTYPE_C128", "shape": [1], "values": [1, -1]})"));
  EXPECT_TRUE(
      EqualsJson(listed(TensorOf<int64_t>({-9007199254740993})),
                 R"({"dtype": "DTYPE_I64", "shape": [1], "int_values": ["-9007199254740993"]})"));
  EXPECT_TRUE(EqualsJson(listed(TensorOf<uint8_t>({255})),
                         R"({"dtype": "DTYPE_U8", "shape": [1], "uint_values": [255]})"));
  EXPECT_TRUE(EqualsJson(listed({DType::kBool, {}, "\x01"}),
                         R"({"dtype": "DTYPE_BOOL", "int_values": [1]})"));
}

TEST(Replies, AReplySurvivesTheRoundTripWithoutACopy) {
  Reply reply = {.results = {{"total", TensorOf(std::vector<double>(100, 1.5))}},
                 .execution = {"cuda:1", "warp", "sum_1", true, {1, 2, 3, 4, 5}}};
  const void* bytes = reply.results[0].tensor.bytes.data();

  ASSERT_OK_AND_ASSIGN(Reply decoded, codec::Decode(Encoded<v1::ReduceResponse>(
                                          std::move(reply), codec::Form::kBytes)));
  ASSERT_EQ(decoded.results.size(), 1);
  EXPECT_EQ(decoded.results[0].label, "total");
  EXPECT_THAT(decoded.results[0].tensor.layout.shape, ElementsAre(100));
  EXPECT_EQ(decoded.results[0].tensor.bytes.data(), bytes);
  EXPECT_TRUE(EqualsJson(
      Encoded<v1::ReduceResponse>(std::move(decoded), codec::Form::kBytes).execution(), R"({
    "device": "cuda:1", "strategy": "warp", "kernel": "sum_1", "kernel_cached": true,
    "seconds": {"queue": 1, "compile": 2, "upload": 3, "kernel": 4, "download": 5}})"));
}

TEST(Replies, ABatchSurvivesTheRoundTrip) {
  const std::string json = R"({"steps": [
    {"code": 10, "message": "step 7 failed"},
    {"response": {
      "results": [
        {"label": "back", "tensor": {"dtype": "DTYPE_U8", "shape": [3], "data": "AQkC"}},
        {"label": "discarded"},
        {"label": "stored", "resident": {"name": "t", "dtype": "DTYPE_F32", "shape": [2, 3],
          "device": "cpu", "version": 5, "id": 4, "capacity_rows": 8, "bytes": 96}}],
      "execution": {"seconds": {}},
      "running": {"name": "r", "dtype": "DTYPE_U8", "ttl_seconds": 0}}}]})";
  ASSERT_OK_AND_ASSIGN(auto steps, codec::Decode(FromJson<v1::BatchResponse>(json)));
  EXPECT_EQ(steps[0].status(), absl::AbortedError("step 7 failed"));
  EXPECT_FALSE(steps[1]->results[1].returned);
  EXPECT_EQ(steps[1]->results[2].resident->version, 5);
  const std::vector forms(2, codec::Form::kBytes);
  EXPECT_TRUE(EqualsJson(Encoded<v1::BatchResponse>(std::move(steps), forms), json));
}

TEST(Replies, AStreamedResultHasATypeAndNoBytes) {
  const auto decode = [](const std::string& json, codec::Form form) {
    auto message = FromJson<v1::Tensor>(json);
    return codec::DecodeResult(message, form);
  };
  const std::string json = R"({"dtype": 12, "shape": [2, 3], "strides": [1, 2], "streamed": {}})";
  ASSERT_OK_AND_ASSIGN(const Tensor tensor, decode(json, codec::Form::kStreamed));
  EXPECT_TRUE(EqualsJson(Encoded<v1::Tensor>(tensor, codec::Form::kStreamed), json));

  EXPECT_TRUE(IsInvalid(decode(json, codec::Form::kBytes), "the data has only 0"));
  EXPECT_TRUE(IsInvalid(decode(R"({"dtype": 12, "shape": [2], "strides": [9], "streamed": {}})",
                               codec::Form::kStreamed),
                        "reaches element 9"));
}

TEST(Replies, AnExplanationSurvivesTheRoundTrip) {
  const std::string json = R"({
    "equation": "ij->i", "results": [{"label": "sum", "type": {"dtype": "DTYPE_F32", "shape": [2]}}],
    "loops": [{"extent": 2, "reduced": true, "input_strides": [3, -1], "result_stride": 4}],
    "arch": "sm_90", "strategy": "split", "blocks": 5, "threads_per_block": 64,
    "blocks_per_output": 6, "kernel": "sum_1", "arguments": [{"name": "x", "type": "float*"}],
    "listing": "code", "compiled": true})";
  ASSERT_OK_AND_ASSIGN(const Explanation decoded,
                       codec::Decode(FromJson<v1::ExplainResponse>(json)));
  EXPECT_TRUE(EqualsJson(codec::Encode(decoded), json));
}

TEST(Replies, TheStepsOfAnExplanationSurviveTheRoundTrip) {
  const std::string json = R"({
    "mode": "streamed", "working_bytes": 4096, "least_seconds": 0.5, "warnings": ["odd"],
    "steps": [{"kind": "copy", "description": "x in", "repeats": 8},
              {"kind": "fold", "repeats": 1, "strategy": "warp", "kernels": ["a", "b"]}]})";
  ASSERT_OK_AND_ASSIGN(const Explanation decoded,
                       codec::Decode(FromJson<v1::ExplainResponse>(json)));
  EXPECT_EQ(decoded.steps.at(0).repeats, 8);
  EXPECT_THAT(decoded.steps.at(1).kernels, ElementsAre("a", "b"));
  EXPECT_TRUE(EqualsJson(codec::Encode(decoded), json));
}

TEST(Replies, TheReasonsAndWarningsOfStepsSurviveTheRoundTrip) {
  const std::string json = R"({"steps": [
    {"code": 8, "message": "slow", "reason": "COMPUTE_LIMIT"},
    {"response": {"execution": {"seconds": {}}, "warnings": ["one", "two"]}}]})";
  ASSERT_OK_AND_ASSIGN(auto steps, codec::Decode(FromJson<v1::BatchResponse>(json)));
  EXPECT_EQ(ReasonOf(steps[0].status()), Reason::kComputeLimit);
  EXPECT_THAT(steps[1]->warnings, ElementsAre("one", "two"));
  const std::vector forms(2, codec::Form::kBytes);
  EXPECT_TRUE(EqualsJson(Encoded<v1::BatchResponse>(std::move(steps), forms), json));
}

TEST(Replies, InfoSurvivesTheRoundTripLessTypesOfNewerServers) {
  const auto info = [](const char* dtypes) {
    return absl::StrCat(R"({"version": "1.2", "max_message_bytes": 9, "shared_memory_prefix": "w-",
      "devices": [{"name": "cpu", "model": "m", "arch": "a", "memory_bytes": 7, "processors": 2,
                   "resident_limit_bytes": 5, "resident_bytes": 4, "working_limit_bytes": 3}],
      "operations": [{"name": "var", "summary": "s", "inputs": 1, "options": ["ddof"], "dtypes": )",
                        dtypes, "}]}");
  };
  const ServerInfo decoded = codec::Decode(FromJson<v1::GetInfoResponse>(info("[12, 99]")));
  EXPECT_TRUE(EqualsJson(codec::Encode(decoded), info(R"(["DTYPE_F32"])")));
}

// A length-delimited protobuf field of under 128 bytes.
std::string WireField(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// A google.rpc.Status of code 8 and message "no" with one ErrorInfo, by Google's field numbers.
std::string GoogleDetails(const std::string& reason, const std::string& domain) {
  const std::string info = WireField(1, reason) + WireField(2, domain);
  const std::string any =
      WireField(1, "type.googleapis.com/google.rpc.ErrorInfo") + WireField(2, info);
  return "\x08\x08" + WireField(2, "no") + WireField(3, any);
}

TEST(Statuses, AReasonTravelsAsGooglesErrorInfo) {
  const absl::Status failure = Failure(Reason::kOverloaded, "no");
  const grpc::Status sent = codec::EncodeStatus(failure);
  EXPECT_EQ(sent.error_details(), GoogleDetails("OVERLOADED", "warpfold"));
  EXPECT_EQ(codec::DecodeStatus(sent), failure);
}

TEST(Statuses, OneWithoutAReasonHasNoDetails) {
  for (const absl::Status& status : {absl::OkStatus(), absl::NotFoundError("no")}) {
    EXPECT_EQ(codec::EncodeStatus(status).error_details(), "");
    EXPECT_EQ(codec::DecodeStatus(codec::EncodeStatus(status)), status);
  }
}

TEST(Statuses, AnUnknownReasonCountsButForeignOrMalformedDetailsDoNot) {
  const auto decode = [](const std::string& details) {
    return codec::DecodeStatus({grpc::RESOURCE_EXHAUSTED, "no", details});
  };
  const absl::Status newer = decode(GoogleDetails("NEW_REASON", "warpfold"));
  EXPECT_EQ(ReasonOf(newer), std::nullopt);
  EXPECT_TRUE(codec::HasReason(newer));
  EXPECT_EQ(decode(GoogleDetails("OVERLOADED", "proxy")), absl::ResourceExhaustedError("no"));
  EXPECT_EQ(decode("\xff\xff"), absl::ResourceExhaustedError("no"));
}

TEST(Statuses, AnyMessageIsSentAsUtf8AndLeavesRoomForOtherTrailers) {
  std::string euros;
  for (int k = 0; k < 5000; ++k) euros += "\xe2\x82\xac";
  for (const std::string& text : {euros, std::string(5000, '\xff')}) {
    for (const absl::Status& status : {Invalid(text), Failure(Reason::kMemoryLimit, text)}) {
      const grpc::Status sent = codec::EncodeStatus(status);
      EXPECT_TRUE(codec::IsUtf8(sent.error_message()));
      EXPECT_GT(sent.error_message().size(), 1000);
      // Percent-encoding and base64, at their worst.
      EXPECT_LT(3 * sent.error_message().size() + 4 * sent.error_details().size() / 3, 7 << 10);
      EXPECT_EQ(ReasonOf(codec::DecodeStatus(sent)), ReasonOf(status));
    }
  }
}

}  // namespace
}  // namespace warpfold::test
