// Requests, to and from their messages.

#include <array>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "proto/enums.h"
#include "tests/rpc/codec_helpers.h"

namespace warpfold::test {
namespace {

using testing::IsEmpty;
using testing::Optional;

absl::StatusOr<ReduceSpec> DecodeSpec(const std::string& json) {
  const auto message = FromJson<v1::ReduceRequest>(R"({"x": {}, "spec": )" + json + "}");
  WF_ASSIGN_OR_RETURN(codec::ReduceCall call, codec::Decode(message));
  return call.request.spec;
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

TEST(Enums, EveryQuantileMethodTravelsUnderItsOwnName) {
  for (const char* name : {"linear", "lower", "higher", "nearest", "midpoint"}) {
    const QuantileMethod method = *ParseQuantileMethod(name);
    EXPECT_EQ(v1::QuantileMethod_Name(codec::Encode(method)),
              "QUANTILE_METHOD_" + absl::AsciiStrToUpper(name));
    EXPECT_EQ(*codec::Decode(codec::Encode(method)), method);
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
                                 .range = {3, 4},
                                 .weights = "z",
                                 .if_empty = int64_t{0},
                                 .q = 0,
                                 .q_list = {0.75, 0.25},
                                 .method = QuantileMethod::kLinear,
                                 .relative_error = 0,
                                 .fast = true},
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
         "k": 0, "smallest": true, "edges": [-1.5, 2], "bins": 0, "range": [3, 4],
         "weights": "z", "if_empty": {"int_value": 0}, "q": 0, "q_list": [0.75, 0.25],
         "method": "QUANTILE_METHOD_LINEAR", "relative_error": 0, "fast": true},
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

TEST(Requests, ExactEdgesKeepEveryBitAndTheirKind) {
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;  // No double holds it.
  const std::vector<Scalar> edges = {std::numeric_limits<int64_t>::min(), 0.5, kOdd,
                                     std::numeric_limits<uint64_t>::max()};
  const std::string json = R"({"reductions": [{"op": "histogram", "exact_edges": [
    {"int_value": "-9223372036854775808"}, {"value": 0.5}, {"int_value": "1152921504606846977"},
    {"uint_value": "18446744073709551615"}]}]})";
  const ReduceRequest request = {{StepResult{}}, {{{.op = "histogram", .exact_edges = edges}}}};
  EXPECT_TRUE(EqualsJson(Encoded<v1::ReduceRequest>(request).spec(), json));
  ASSERT_OK_AND_ASSIGN(const ReduceSpec decoded, DecodeSpec(json));
  EXPECT_TRUE(decoded.reductions.at(0).exact_edges == edges);
  EXPECT_TRUE(IsInvalid(DecodeSpec(R"({"reductions": [{"exact_edges": [{}]}]})"),
                        "exact_edges: holds no number"));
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
                       {Destination::kStore, {"s"}, 0, "cuda:1", 1.5, 9, true},
                       {Destination::kWrite, {"w", Layout{}}, 4},
                       {Destination::kAdd, {"p", {}, 5}},
                       {Destination::kAppend, {"q"}}},
      .partial = true,
      .states = {View(state), StepResult{2, 1, Layout{{6}}}, StepResult{}},
      .shard = Shard{{1, 2}, {10, 20}},
      .running = RunningState{"total", true, 0.0, 0, true, 7, LastUse{uint64_t{1} << 63, 2.5}},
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
      {"store": {"name": "s", "device": "cuda:1", "ttl_seconds": 1.5, "capacity_rows": 9,
                 "persist": true}, "if_version": 0},
      {"write": {"name": "w", "view": {}}, "if_version": 4},
      {"add": {"name": "p", "id": 5}}, {"append": {"name": "q"}}],
    "partial": true,
    "states": [{"dtype": "DTYPE_U8", "shape": [3], "data": "AQkC"},
               {"step": {"step": 2, "result": 1, "view": {"shape": [6]}}}, {"step": {}}],
    "shard": {"origin": [1, 2], "whole_shape": [10, 20]},
    "running": {"name": "total", "reset": true, "ttl_seconds": 0, "if_version": 0, "persist": true,
                "id": 7, "last_use": {"server": "9223372036854775808", "seconds_ago": 2.5}},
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
  const auto add_exact_edge = [](auto& m) {
    auto& reductions = *m.mutable_spec()->mutable_reductions();
    (reductions.empty() ? *reductions.Add() : reductions[0]).add_exact_edges()->set_int_value(0);
  };
  EXPECT_OK(with(kMaxBins + 1, add_exact_edge));
  EXPECT_TRUE(IsInvalid(with(kMaxBins + 2, add_exact_edge), "exact_edges has 65538"));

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

}  // namespace
}  // namespace warpfold::test
