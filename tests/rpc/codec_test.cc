#include <array>
#include <complex>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/cpp/view.h"
#include "proto/enums.h"
#include "proto/reply_codec.h"
#include "proto/request_codec.h"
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
                                 .ties = Ties::kLast},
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
         "ddof": 0, "p": 3, "eps": 0.25, "ties": "TIES_LAST"},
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

TEST(Requests, NoAxesDiffersFromAnEmptyListOnTheWire) {
  const std::array<float, 1> data = {1};
  const auto across_the_wire = [&](const ReduceSpec& spec) {
    v1::ReduceRequest received;
    received.ParseFromString(codec::Encode(std::vector{View(data)}, spec)->SerializeAsString());
    return codec::Decode(received)->request.spec.axes;
  };
  EXPECT_EQ(across_the_wire({}), std::nullopt);
  EXPECT_THAT(across_the_wire({.axes = std::vector<int64_t>()}), Optional(IsEmpty()));
}

TEST(Requests, InputBytesAreBorrowedFromTheMessage) {
  const std::vector<float> data(100);
  ASSERT_OK_AND_ASSIGN(const v1::ReduceRequest message, codec::Encode(std::vector{View(data)}, {}));
  ASSERT_OK_AND_ASSIGN(const codec::ReduceCall call, codec::Decode(message));
  EXPECT_EQ(static_cast<const void*>(std::get<TensorView>(call.request.inputs[0]).bytes.data()),
            message.x().data().data());
}

TEST(Requests, AnEmptyTensorSentAsBytesGetsBytesBack) {
  ASSERT_OK_AND_ASSIGN(const v1::ReduceRequest message,
                       codec::Encode(std::vector{View(std::vector<float>())}, {}));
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

TEST(Replies, InfoSurvivesTheRoundTripLessTypesOfNewerServers) {
  const auto info = [](const char* dtypes) {
    return absl::StrCat(R"({"version": "1.2", "max_message_bytes": 9,
      "devices": [{"name": "cpu", "model": "m", "arch": "a", "memory_bytes": 7, "processors": 2}],
      "operations": [{"name": "var", "summary": "s", "inputs": 1, "options": ["ddof"], "dtypes": )",
                        dtypes, "}]}");
  };
  const ServerInfo decoded = codec::Decode(FromJson<v1::GetInfoResponse>(info("[12, 99]")));
  EXPECT_TRUE(EqualsJson(codec::Encode(decoded), info(R"(["DTYPE_F32"])")));
}

}  // namespace
}  // namespace warpfold::test
