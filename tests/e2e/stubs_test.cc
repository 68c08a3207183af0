// A real server as plain generated stubs and grpcurl see it.

#include <memory>
#include <string>
#include <vector>

#include "tests/e2e/raw_stream.h"
#include "tests/e2e/served_test.h"
#include "tests/rpc/json.h"
#include "tests/rpc/stubs.h"

namespace warpfold::test {
namespace {

using testing::HasSubstr;

class Stubs : public ServedTest {
 protected:
  void SetUp() override {
    Serve({.flags = {"--shutdown-grace=3600"}});
    stubs.emplace(server->address());
  }

  // An idle connection that nothing polls would hold up the server's exit for a moment.
  void TearDown() override {
    stubs.reset();
    ServedTest::TearDown();
  }

  // The first result of a request.
  absl::StatusOr<v1::Tensor> Reduce(const std::string& json) {
    WF_ASSIGN_OR_RETURN(const v1::ReduceResponse response,
                        stubs->Call(&Stub::Reduce, FromJson<v1::ReduceRequest>(json)));
    return response.results(0).tensor();
  }

  std::string Reflect(const std::string& request) const {
    return RawStream(*stubs, kReflection, request).Read();
  }

  std::optional<PlainStubs> stubs;
};

TEST_F(Stubs, AListGetsAListBack) {
  ASSERT_OK_AND_ASSIGN(const v1::Tensor sums, Reduce(R"({
    "x": {"shape": [2, 3], "values": [1, 2, 3, 4, 5, 6]},
    "spec": {"reductions": [{"op": "sum"}], "axes": {"list": [1]}}})"));
  EXPECT_TRUE(EqualsJson(sums, R"({"dtype": "DTYPE_F64", "shape": [2], "values": [6, 15]})"));
}

TEST_F(Stubs, ListedIntegersStayExact) {
  ASSERT_OK_AND_ASSIGN(const v1::Tensor sum, Reduce(R"({
    "x": {"int_values": ["9007199254740993", 2]}, "spec": {"reductions": [{"op": "sum"}]}})"));
  EXPECT_TRUE(EqualsJson(sum, R"({"dtype": "DTYPE_I64", "int_values": ["9007199254740995"]})"));
}

TEST_F(Stubs, ListedComplexNumbersArePairs) {
  ASSERT_OK_AND_ASSIGN(const v1::Tensor product, Reduce(R"({
    "x": {"dtype": "DTYPE_C64", "values": [1, 2, 3, 4]}, "spec": {"reductions": [{"op": "prod"}]}})"));
  EXPECT_TRUE(EqualsJson(product, R"({"dtype": "DTYPE_C64", "values": [-5, 10]})"));
}

TEST_F(Stubs, BytesGetBytesBackEvenBesideAList) {
  ASSERT_OK_AND_ASSIGN(const v1::Tensor largest, Reduce(R"({
    "x": {"dtype": "DTYPE_U8", "shape": [3], "data": "AQkC"},
    "y": {"dtype": "DTYPE_BOOL", "values": [1, 0, 1]},
    "spec": {"reductions": [{"op": "max", "where": "y"}]}})"));
  EXPECT_TRUE(EqualsJson(largest, R"({"dtype": "DTYPE_U8", "data": "Ag=="})"));
}

TEST_F(Stubs, TheServerChecksWhatTheClientLibraryWould) {
  const auto sum_of = [&](const std::string& x) {
    return Reduce(R"({"spec": {"reductions": [{"op": "sum"}]}, "x": )" + x + "}");
  };
  EXPECT_TRUE(IsInvalid(Reduce("{}"), "x: not given"));
  EXPECT_TRUE(IsInvalid(Reduce(R"({"x": {"values": [1]}})"), "reduction"));
  EXPECT_TRUE(IsInvalid(sum_of(R"({"dtype": 99, "data": ""})"), "x: dtype: unknown value 99"));
  EXPECT_TRUE(IsInvalid(sum_of(R"({"dtype": "DTYPE_F32", "shape": [2], "data": "AQkC"})"),
                        "needs 8 bytes but the data has 3"));
  EXPECT_TRUE(
      IsInvalid(sum_of(R"({"dtype": "DTYPE_U8", "shape": [3], "strides": [-1], "data": "AQkC"})"),
                "before the start of the data"));
  EXPECT_OK(sum_of(R"({"dtype": "DTYPE_U8", "shape": [3], "data": "AQkC"})"));
}

TEST_F(Stubs, EveryMethodSaysWhenAMessageIsMalformed) {
  for (const auto* method : EveryMethod()) {
    RawStream call(*stubs, PathOf(*method), "\xff");
    EXPECT_TRUE(
        IsInvalid(call.Finish(), absl::StrCat("not a valid ", method->input_type()->full_name())));
  }
}

TEST_F(Stubs, ReflectionListsAndDescribesTheServices) {
  constexpr int kFileContainingSymbol = 4;
  constexpr int kListServices = 7;
  const std::string services = Reflect(StringField(kListServices, "*"));
  EXPECT_THAT(services, HasSubstr("warpfold.v1.WarpfoldService"));
  EXPECT_THAT(services, HasSubstr("grpc.health.v1.Health"));
  EXPECT_THAT(Reflect(StringField(kFileContainingSymbol, "warpfold.v1.WarpfoldService")),
              HasSubstr("ReduceRequest"));
  EXPECT_THAT(Reflect(StringField(kFileContainingSymbol, "grpc.health.v1.Health")),
              HasSubstr("NOT_SERVING"));
}

TEST_F(Stubs, AHealthWatcherHearsOfShutdownAndDoesNotHoldItUp) {
  RawStream watcher(*stubs, kHealthWatch, StringField(1, "warpfold.v1.WarpfoldService"));
  EXPECT_EQ(watcher.Read(), kServing);
  server->Signal(SIGTERM);
  EXPECT_EQ(watcher.Read(), kNotServing);
  EXPECT_EQ(server->WaitForExit(), 0);
}

}  // namespace
}  // namespace warpfold::test
