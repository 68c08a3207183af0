// Replies, to and from their messages.

#include <optional>
#include <string>
#include <vector>

#include "common/reason.h"
#include "tests/rpc/codec_helpers.h"

namespace warpfold::test {
namespace {

using testing::ElementsAre;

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
      "persistence": true, "cuda_ipc": true, "caller_namespace": {"name": "n", "resident_bytes": 6},
      "devices": [{"name": "cpu", "model": "m", "arch": "a", "memory_bytes": 7, "processors": 2,
                   "resident_limit_bytes": 5, "resident_bytes": 4, "working_limit_bytes": 3}],
      "operations": [{"name": "var", "summary": "s", "inputs": 1, "options": ["ddof"], "dtypes": )",
                        dtypes, "}]}");
  };
  const ServerInfo decoded = codec::Decode(FromJson<v1::GetInfoResponse>(info("[12, 99]")));
  EXPECT_TRUE(EqualsJson(codec::Encode(decoded), info(R"(["DTYPE_F32"])")));
}

TEST(Replies, AQuotaOfNothingDiffersFromNoQuota) {
  for (const std::optional<int64_t> quota : {std::optional<int64_t>(), {0}, {int64_t{1} << 40}}) {
    const ServerInfo info = {.caller_namespace = {.resident_limit_bytes = quota}};
    EXPECT_EQ(codec::Decode(codec::Encode(info)).caller_namespace.resident_limit_bytes, quota);
  }
}

TEST(Replies, APersistentRunningStateSurvivesTheRoundTripWithItsSpec) {
  const std::string json = R"({"name": "r", "dtype": "DTYPE_U8", "persistent": true,
    "server": "18446744073709551615", "running_spec": {
      "spec": {"reductions": [{"op": "dot"}], "axes": {"list": [2]}}, "num_groups": 3,
      "then": {"spec": {"reductions": [{"op": "max"}]}, "grouped": true}}})";
  ASSERT_OK_AND_ASSIGN(const TensorInfo info, codec::Decode(FromJson<v1::TensorInfo>(json)));
  EXPECT_TRUE(info.persistent);
  EXPECT_EQ(info.server, ~uint64_t{0});
  ASSERT_NE(info.running_spec, nullptr);
  EXPECT_EQ(info.running_spec->spec.reductions.at(0).op, "dot");
  EXPECT_EQ(info.running_spec->num_groups, 3);
  EXPECT_TRUE(EqualsJson(Encoded<v1::TensorInfo>(info), json));
}

TEST(Replies, ARegionSurvivesTheRoundTrip) {
  for (const bool owned : {false, true}) {
    const RegionInfo region = {"warpfold-a", int64_t{1} << 40, owned};
    const auto message = Encoded<v1::RegionInfo>(region);
    EXPECT_TRUE(EqualsJson(message, absl::StrCat(R"({"name": "warpfold-a", "bytes": 1099511627776)",
                                                 owned ? R"(, "owned": true})" : "}")));
    const RegionInfo decoded = codec::Decode(message);
    EXPECT_EQ(decoded.name, region.name);
    EXPECT_EQ(decoded.bytes, region.bytes);
    EXPECT_EQ(decoded.owned, owned);
  }
}

}  // namespace
}  // namespace warpfold::test
