// Segments and groups.

#include <algorithm>
#include <map>
#include <numeric>

#include "tests/devices/data_fixture.h"
#include "tests/devices/random_request.h"
#include "tests/devices/roads.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;

Request Segmented(Request request, const std::vector<Real>& offsets, DType type = kI64) {
  request.segments = Vector(type, offsets);
  return request;
}

Request Grouped(Request request, const std::vector<Real>& ids, int64_t count, DType type = kI64) {
  request.groups = Vector(type, ids);
  request.num_groups = count;
  return request;
}

// Group 0 has over half of the positions, and many of the others have none.
std::vector<Real> SkewedIds(Random& random, int64_t length, int64_t count) {
  std::vector<Real> ids(length);
  for (Real& id : ids) id = random.OneIn(3) ? random.Between(0, random.Between(0, count - 1)) : 0;
  return ids;
}

Tensor Smooth(Random& random, DType type, const Layout& layout) {
  return MakeTensor(type, layout,
                    [&](int64_t) { return random.Element(type, Flavor::kSmooth, 1000); });
}

// A GPU prepares so many keys itself. It scatters the vector, and sorts for the rest.
TEST(Smoke, ThousandsOfIdsAgreeWithTheReference) {
  constexpr int64_t kLength = 7001;
  Random random(Seed());
  const std::vector<Real> ids = SkewedIds(random, kLength, 300);
  const Tensor vector = Smooth(random, kF32, {{kLength}});
  for (const Request& request :
       {MakeRequest({vector}, Ops({"sum", "argmin"})),
        MakeRequest({Smooth(random, kF32, {{kLength, 8}})}, Ops({"sum", "argmin"}), Shape{0}),
        MakeRequest({vector}, {{.op = "argtopk", .k = 2}})}) {
    EXPECT_OK(Agrees(Grouped(request, ids, 300, kI32)));
  }
}

// Segments that start and end at every place in a wide load, along rows that are aligned or not.
TEST(Groups, LongSegmentsAgreeWhereverTheyStart) {
  Random random(Seed());
  std::vector<Real> offsets = {3};
  for (const int length : {1, 0, 2, 17, 5000, 31, 32, 33, 700, 4096, 15, 129}) {
    offsets.push_back(offsets.back() + length);
  }
  for (const auto& [type, extent] : {std::pair(kF32, 10'064), {kI8, 10'065}}) {
    const Request request =
        MakeRequest({Smooth(random, type, {{2, extent}})}, Ops({"sum", "argmax"}), Shape{1});
    EXPECT_OK(Agrees(Segmented(request, offsets)));
  }
}

// A wide load holds several columns, and the rows end in the middle of one.
TEST(Groups, WideRowsOfOddLengthAgree) {
  Random random(Seed());
  const Request request =
      MakeRequest({Smooth(random, kBF16, {{2, 400, 37}})}, Ops({"sum"}), Shape{1});
  EXPECT_OK(Agrees(Segmented(request, {1, 2, 2, 5, 300, 399})));
  EXPECT_OK(Agrees(Grouped(request, SkewedIds(random, 400, 9), 9)));
}

TEST(Groups, AnEmptyOneIsAsASliceThatAFilterEmpties) {
  const Request request =
      MakeRequest({Vector(kF32, {9, 1, 5, 2, 7})},
                  {{.op = "mean"}, {.op = "max"}, {.op = "min", .initial = 4}, {.op = "argmax"}});
  EXPECT_OK(BothGive(
      Segmented(request, {1, 3, 3, 5}),
      {{kF32, {3, kNaN, 4.5}}, {kF32, {5, -kInf, 7}}, {kF32, {1, 4, 2}}, {kI64, {2, -1, 4}}}));
  EXPECT_OK(BothGive(
      Grouped(request, {2, 0, 2, 0, 2}, 3),
      {{kF32, {1.5, kNaN, 7}}, {kF32, {2, -kInf, 9}}, {kF32, {1, 4, 4}}, {kI64, {3, -1, 0}}}));
}

TEST(Groups, ACallersFoldSeesTheAxissIndicesAndItsOwnCount) {
  const FoldSpec fold = {{{"s", kI64, "0", "x * i", "a.s + b.s"}}, "10 * s + n"};
  const Request request = MakeRequest({Vector(kI32, {1, 2, 3, 4})}, {{.fold = fold}});
  EXPECT_OK(Gives(Segmented(request, {0, 1, 4}), {{kI64, {1, 203}}}));
  EXPECT_OK(Gives(Grouped(request, {1, 0, 0, 1}, 2, kU8), {{kI64, {82, 122}}}));
}

TEST(Groups, ACallersFoldCanTakeRemaindersWhenItCombines) {
  const FoldSpec fold = {{{"s", kI64, "0", "x % 10", "(a.s + b.s) % 10"}}, "s"};
  const Request request = MakeRequest({Vector(kI32, {17, 2, 38, 4})}, {{.fold = fold}});
  EXPECT_OK(Gives(Grouped(request, {0, 1, 0, 1}, 2), {{kI64, {5, 6}}}));
}

TEST(Groups, TheReplyNamesTheirKernelAndNotTheCheckOfTheirIds) {
  if (OnCuda()) GTEST_SKIP() << "these are the CPU's strategies";
  const Request sum = MakeRequest({Vector(kF32, {1, 2})}, Ops({"sum"}));
  EXPECT_EQ(Ask(Grouped(sum, {1, 0}, 2)).value().execution.strategy, "scatter");
  EXPECT_EQ(Ask(Segmented(sum, {0, 2}, kU8)).value().execution.strategy, "segments");
}

TEST(Groups, EachHasATableOfItsOwn) {
  const Request request =
      MakeRequest({Vector(kF32, {9, 1, 5, 2, 7})},
                  {{.op = "argtopk", .k = 2}, {.op = "histogram", .edges = {2, 8}}});
  EXPECT_OK(
      BothGive(Segmented(request, {0, 1, 1, 5}),
               {{kI64, {0, -1, -1, -1, 4, 2}}, {kI64, {0, 0, 1, 0, 0, 0, 0, 0, 3, 1, 0, 0}}}));
  EXPECT_OK(BothGive(Grouped(request, {1, 0, 1, 0, 1}, 2),
                     {{kI64, {3, 1, 0, 4}}, {kI64, {1, 1, 0, 0, 2, 0, 1, 0}}}));
}

// A sum is at its worst when each term rounds the same way. The busy group is on a page of states
// that is neither the first nor the last.
TEST(Groups, ABusyOneAmongVeryManyKeepsItsAccuracy) {
  if (OnCuda()) GTEST_SKIP() << "only the CPU scatters so many groups";
  constexpr int64_t kLength = 1 << 23;
  constexpr int64_t kBusy = 100'000;
  constexpr double kSmall = 0x1.fp-54;
  for (const int64_t count : {kBusy + 20'000, 4 * kBusy}) {
    Request request =
        MakeRequest({MakeTensor(kF32, {{kLength}}, [&](int64_t k) { return k == 0 ? 1 : kSmall; })},
                    {{.op = "sum", .out_dtype = kF64}, {.op = "count"}});
    request.groups =
        MakeTensor(kI32, {{kLength}}, [&](int64_t k) { return k == 1 ? count - 1 : kBusy; });
    request.num_groups = count;
    const std::vector<double> found = Numbers(Ask(request));
    ASSERT_EQ(std::ssize(found), 2 * count);
    EXPECT_NEAR(found[kBusy], 1 + (kLength - 2) * kSmall, 1e-10);
    EXPECT_EQ(found[count - 1], kSmall);
    EXPECT_EQ(found[count + kBusy], kLength - 1);
    EXPECT_EQ(std::ranges::count(found, 0), 2 * count - 4);
  }
}

// Each small term is under half a unit in the last place of the sum.
TEST(Groups, ABusyOneOfF64KeepsItsTighterBound) {
  if (OnSimulator()) GTEST_SKIP() << "too many elements";
  constexpr int64_t kLength = 1 << 19;
  const Tensor x = MakeTensor(kF64, {{kLength}}, [](int64_t k) { return k == 0 ? 0 : -36.8; });
  const Request request = MakeRequest({x}, Ops({"logsumexp", "var"}));
  EXPECT_OK(Agrees(Grouped(request, std::vector<Real>(kLength), 2)));
}

// Short runs beside some that are cut into pieces, alone and across narrow and wide rows.
TEST(Groups, SkewedOnesAgreeAndRepeatToTheBit) {
  const int64_t length = OnSimulator() ? 9001 : 140'001;
  Random random(Seed());
  std::vector<Real> offsets = {0, 4096, 4096};
  while (offsets.size() < 300) offsets.push_back(offsets.back() + random.Between(0, 3));
  offsets.push_back(static_cast<Real>(length));
  std::vector<Real> ids;
  for (size_t k = 1; k < offsets.size(); ++k) ids.resize(static_cast<size_t>(offsets[k]), k - 1);
  random.Shuffle(ids);

  TestEngine one_thread(1);
  for (const int64_t width : {1, 3, OnSimulator() ? 0 : 9}) {
    const Tensor x = MakeTensor(kF32, {{length, width}}, [&](int64_t) {
      return random.Element(kF32, Flavor::kSmooth, length);
    });
    const Request request = MakeRequest(
        {x}, {{.op = "sum", .out_dtype = kF64}, {.op = "var"}, {.op = "argmin"}}, Shape{0});
    const Request tables = MakeRequest(
        {x}, {{.op = "argtopk", .k = 2}, {.op = "histogram", .edges = {-1, 0, 1}}}, Shape{0});
    if (width == 1 || !OnSimulator()) {
      EXPECT_OK(Agrees(Segmented(tables, offsets)));
      EXPECT_OK(Agrees(Grouped(tables, ids, 300)));
    }
    for (const Request& cut : {Segmented(request, offsets), Grouped(request, ids, 300, kI32)}) {
      const absl::StatusOr<Reply> reply = Ask(cut);
      ASSERT_OK(Judge(reply, cut));
      if (OnSimulator()) continue;
      EXPECT_EQ(reply->results[0].tensor.bytes,
                Ask(cut, one_thread.engine)->results[0].tensor.bytes);
    }
  }
}

// The CPU takes several such runs into a strip, where the states of one follow those of the last.
TEST(Groups, ManyShortRunsOfRowsAgree) {
  Random random(Seed());
  for (const int64_t width : {8, 13}) {
    const int64_t rows = OnSimulator() ? 300 : 6000;
    const Request request =
        MakeRequest({Smooth(random, kF32, {{rows, width}})}, Ops({"mean", "max"}), Shape{0});
    std::vector<Real> offsets = {0};
    while (4 * offsets.back() < rows) offsets.push_back(offsets.back() + random.Between(1, 6));
    offsets.push_back(rows);  // A long one, so that all are cut into pieces.
    EXPECT_OK(Agrees(Segmented(request, offsets)));
    offsets.pop_back();
    EXPECT_OK(Agrees(Segmented(request, offsets)));
  }
}

// The widths give a partial vector and several pages of states. Wide rows are sorted, and so are
// groups of few rows.
TEST(Groups, RowsAgreeWhetherScatteredOrSorted) {
  if (OnCuda()) GTEST_SKIP() << "these are the CPU's strategies";
  Random random(Seed());
  for (const auto& [rows, width, count, strategy] : {std::tuple(2000, 5, 7, "scatter"),
                                                     {1700, 203, 100, "scatter"},
                                                     {70, 251, 3, "scatter"},
                                                     {70, 2051, 3, "sorted_groups"},
                                                     {300, 29, 100, "sorted_groups"}}) {
    const Tensor x = MakeTensor(kF32, {{rows, width}},
                                [&](int64_t) { return random.Element(kF32, Flavor::kSmooth, 1); });
    std::vector<Real> ids(rows);
    for (Real& id : ids) id = random.Between(1, count - 1);
    Request request = Grouped(MakeRequest({x}, Ops({"mean", "argmax"}), Shape{0}), ids, count);
    request.strategy = strategy;
    EXPECT_OK(Agrees(request));
    request.spec.order = Order::kColumnMajor;
    EXPECT_OK(Agrees(request));
  }
}

TEST(Groups, SoManyOffsetsThatAKernelChecksThem) {
  if (OnSimulator()) GTEST_SKIP() << "too many elements";
  constexpr int64_t kCount = 300'000;
  std::vector<Real> offsets = {1};
  while (std::ssize(offsets) <= kCount) offsets.push_back(offsets.back() + offsets.size() % 6);
  const Tensor x =
      MakeTensor(kI32, {{static_cast<int64_t>(offsets.back())}}, [](int64_t k) { return k % 97; });
  const Request request = MakeRequest({x}, Ops({"sum", "argmax"}));
  EXPECT_OK(Agrees(Segmented(request, offsets)));
  offsets[kCount] = 7;
  EXPECT_TRUE(IsInvalid(Ask(Segmented(request, offsets)), "offset 300000 is 7, after"));
}

// Its pieces' states are so many that they are cut into pieces in turn.
TEST(Groups, AVeryLongSegmentIsCountedExactly) {
  if (OnSimulator()) GTEST_SKIP() << "too many elements";
  constexpr int64_t kLength = 4096 * 4096 + 5000;
  Tensor ones = Vector(kU8, {1});
  ones.layout = {{kLength}, {0}};
  EXPECT_OK(Gives(Segmented(MakeRequest({ones}, Ops({"sum", "last_index"})), {0, 2, kLength}),
                  {{kU64, {2, kLength - 2}}, {kI64, {1, kLength - 1}}}));
}

TEST(DataGroups, BadKeysAreRefusedInlineResidentAndStreamed) {
  DataEngine& data = SharedDataEngine();
  const Request sum = MakeRequest({Vector(kF32, {1, 2, 3, 4})}, Ops({"sum"}));
  Request rows = MakeRequest({Dense(kF32, {2, 2}, {1, 2, 3, 4})}, Ops({"sum"}));
  const std::vector<std::pair<Request, const char*>> cases = {
      {Segmented(sum, {0, 3, 1, 4}), "offset 2 is 1, after 3"},
      {Segmented(sum, {-1, 2}), "offset 0 is -1"},
      {Segmented(sum, {0, 5}), "segments ends at 5, but axis 0 has 4"},
      {Segmented(sum, {}), "n + 1 offsets"},
      {Segmented(sum, {0, 4}, kF32), "it must be integers"},
      {Segmented(rows, {0, 2}), "need one reduced axis, and the request has 2"},
      {Segmented(sum, {0, 0x1p63L}, kU64), "offset 1 is 9223372036854775808; it is outside"},
      {Grouped(sum, {0, 1, 2, 0}, 2), "id 2 is 2"},
      {Grouped(sum, {-1, -2, 0, 0}, 2), "id 1 is -2; it must be at least 0, or -1 for no group"},
      {Grouped(sum, {0, -2, 0, 0}, 0), "id 1 is -2"},
      {Grouped(sum, {0, 255, 0, 0}, 2, kU8), "id 1 is 255"},
      {Grouped(sum, {0, 0x1p64L - 1, 0, 0}, 2, kU64), "id 1 is 18446744073709551615"},
      {Grouped(rows, {0, 1, 0, 1}, 2), "in the shape of the reduced axes"},
      {Grouped(sum, {0, 0, 0, 0x1p63L}, 2, kU64), "id 3 is 9223372036854775808;"},
      {Grouped(sum, {0, 1, 0}, 2), "groups has 3 ids, but axis 0 has"},
      {Grouped(sum, {0, 1, 0, 0, 0}, 2), "groups has 5 ids, but axis 0 has 4"},
      {Grouped(sum, {0, 0, 0, 0}, -1), "num_groups is -1"},
      {Segmented(Grouped(sum, {0, 0, 0, 0}, 1), {0, 4}), "not both"},
  };
  for (const auto& [request, words] : cases) {
    ReduceRequest sent = Borrowed(request);
    EXPECT_TRUE(IsInvalid(data.engine.Reduce(sent), words));

    data.Store("keys", request.segments ? *request.segments : *request.groups);
    (request.segments ? sent.segments : sent.groups) = ResidentView{"keys"};
    EXPECT_TRUE(IsInvalid(data.engine.Reduce(sent), words));

    Streamed rows_to_come = {kF32, request.inputs[0].layout.shape};
    rows_to_come.shape[0] = kUnknownExtent;
    sent.inputs = {rows_to_come};
    Feed feed(request.inputs[0]);
    EXPECT_TRUE(IsInvalid(data.Stream(sent, feed), words));
  }
}

// A GPU prepares a few inline keys on the host, and resident ones itself. These start at an odd
// place in their buffer.
TEST(DataGroups, ResidentKeysGiveTheBitsOfInlineOnes) {
  constexpr int64_t kLength = 3001;
  constexpr int64_t kCount = 40;
  DataEngine& data = SharedDataEngine();
  Random random(Seed());
  std::vector<Real> offsets(kCount + 1);
  for (Real& offset : offsets) offset = random.Between(5, 1000);
  offsets.back() = kLength;
  std::ranges::sort(offsets);
  for (const int64_t width : {1, 8}) {
    const Request plain =
        MakeRequest({Smooth(random, kF32, {{kLength, width}})},
                    {{.op = "sum", .out_dtype = kF64}, {.op = "argmin"}}, Shape{0});
    for (const Request& request :
         {Segmented(plain, offsets),
          Grouped(plain, SkewedIds(random, kLength, kCount), kCount, kI32)}) {
      const absl::StatusOr<Reply> wanted = Ask(request, data.engine);
      ASSERT_OK(Judge(wanted, request));

      Tensor keys = request.segments ? *request.segments : *request.groups;
      const int64_t count = keys.layout.shape[0]++;
      keys.bytes.insert(0, SizeOf(keys.dtype), '\xff');
      data.Store("keys", keys);
      ReduceRequest sent = Borrowed(request);
      (request.segments ? sent.segments : sent.groups) = ResidentView{"keys", {{{count}, {}, 1}}};
      ASSERT_OK_AND_ASSIGN(const Reply reply, data.engine.Reduce(sent));
      for (const size_t k : {0, 1}) {
        EXPECT_EQ(reply.results[k].tensor.bytes, wanted->results[k].tensor.bytes);
      }
    }
  }
}

TEST(DataGroups, TheFirstBadOneOfManyResidentOffsetsIsNamed) {
  DataEngine& data = SharedDataEngine();
  const Request sum = MakeRequest({Vector(kF32, std::vector<Real>(100))}, Ops({"sum"}));
  const auto with = [&](const std::map<int, Real>& changes) {
    std::vector<Real> offsets(41);
    std::iota(offsets.begin(), offsets.end(), 10);
    for (const auto& [place, offset] : changes) offsets[place] = offset;
    data.Store("keys", Vector(kI64, offsets));
    ReduceRequest sent = Borrowed(sum);
    sent.segments = ResidentView{"keys"};
    return data.engine.Reduce(sent);
  };
  EXPECT_OK(with({{40, 100}}));
  EXPECT_TRUE(IsInvalid(with({{40, 101}}), "segments ends at 101, but axis 0 has 100"));
  EXPECT_TRUE(IsInvalid(with({{40, 48}}), "offset 40 is 48, after 49; offsets must not fall"));
  EXPECT_TRUE(IsInvalid(with({{7, 3}, {30, -5}}), "offset 7 is 3, after 16"));
  EXPECT_TRUE(IsInvalid(with({{7, -0x1p63L}, {30, 3}}), "offset 7 is -9223372036854775808; it is"));
  EXPECT_TRUE(IsInvalid(with({{0, -1}}), "offset 0 is -1; it is outside the axis"));
}

TEST(DataGroups, MemoryFollowsTheKeysAndTheBlockWhateverTheirBufferAndTheChunk) {
  Tensor ids = MakeTensor(kI16, {{20'000}}, [](int64_t k) { return k % 32; });
  ids.layout = {{256}, {}, 20'000 - 256};
  const Tensor x = MakeTensor(kF64, {{256, 8}}, [](int64_t) { return 1; });
  const ReduceRequest request = {.inputs = {Streamed{kF64, x.layout.shape}},
                                 .spec = {Ops({"count"}), {{0}}},
                                 .groups = ids.view(),
                                 .num_groups = 32};
  DataEngine data({.working_bytes = 12'000, .block_bytes = 512});
  Feed one_chunk(x);
  EXPECT_THAT(Numbers(data.Stream(request, one_chunk)), testing::Each(8));
}

// Sums are scattered on the CPU, and the others are sorted.
TEST(DataGroups, NarrowIdsAreNeitherWidenedNorSortedAllAtOnce) {
  if (OnSimulator()) GTEST_SKIP() << "too many elements";
  constexpr int64_t kLength = 5'000'000;
  Tensor ids = {kU8, {{kLength}}, std::string(kLength, '\0')};
  for (int64_t k = 0; k < kLength; ++k) ids.bytes[k] = static_cast<char>(k % 200);
  DataEngine data({.working_bytes = 32 << 20});
  const auto by_group = [&](const Reduction& reduction) {
    return Numbers(data.engine.Reduce(
        {.inputs = {ids.view()}, .spec = {{reduction}}, .groups = ids.view(), .num_groups = 200}));
  };
  const std::vector<double> sums = by_group({.op = "sum"});
  const std::vector<double> variances = by_group({.op = "var", .map = "f64(i)"});
  const std::vector<double> last = by_group({.op = "argtopk", .map = "i", .k = 1});
  constexpr double kEach = kLength / 200.0;
  for (int group = 0; group < 200; ++group) {
    EXPECT_EQ(sums[group], kEach * group);
    EXPECT_NEAR(variances[group] / (200 * 200 * (kEach * kEach - 1) / 12), 1, 1e-12);
    EXPECT_EQ(last[group], kLength - 200 + group);
  }
}

// Each has about 50 bytes of state, and 30 of results and sorted ids. A second state would not fit.
TEST(DataGroups, VeryManySmallOnesNeedLittleMoreThanTheirState) {
  if (OnCuda()) GTEST_SKIP() << "a GPU also needs room for the inputs";
  constexpr int64_t kCount = 1'500'000;
  std::vector<int32_t> numbers(2 * kCount);
  for (int64_t k = 0; k < 2 * kCount; ++k) numbers[k] = static_cast<int32_t>(k * 7 % kCount);
  const Tensor ids = {
      kI32, {{2 * kCount}}, {reinterpret_cast<const char*>(numbers.data()), numbers.size() * 4}};
  ReduceRequest request = {
      .inputs = {ids.view()},
      .spec = {{{.op = "mean", .map = "f32(x)"}, {.op = "var", .map = "f32(x)"}, {.op = "max"}}},
      .groups = ids.view(),
      .num_groups = kCount};
  std::vector<double> wanted(3 * kCount);
  for (int group = 0; group < kCount; ++group) wanted[group] = wanted[2 * kCount + group] = group;

  DataEngine data({.working_bytes = 105 * kCount});
  EXPECT_TRUE(Numbers(data.engine.Reduce(request)) == wanted);
  request.inputs = {Streamed{kI32, ids.layout.shape}};
  Feed feed(ids);
  EXPECT_TRUE(Numbers(data.Stream(request, feed)) == wanted);
}

TEST(DataGroups, IdsStreamBesideTheData) {
  constexpr int64_t kRows = 64;
  DataEngine data({.block_bytes = 64});
  const auto stream = [&](const Request& request, int64_t rows, int64_t id_bytes) {
    const Tensor& x = request.inputs[0];
    ReduceRequest sent = Borrowed(request);
    sent.inputs = {Streamed{kF64, {rows, x.layout.shape[1]}}};
    sent.groups = Streamed{kI16, {rows}};
    Feed feed;
    feed.Add(kMaxInputs, request.groups->bytes.substr(0, 3));
    feed.Add(0, x.bytes);
    feed.Add(kMaxInputs, request.groups->bytes.substr(3, id_bytes - 3));
    absl::StatusOr<Reply> reply = data.Stream(sent, feed);
    EXPECT_THAT(feed.send_first, testing::IsEmpty());
    return reply;
  };
  // A block has several rows, and then only part of one.
  for (const int64_t width : {1, OnSimulator() ? 2 : 11}) {
    std::vector<Real> ids(kRows);
    for (int64_t k = 0; k < kRows; ++k) ids[k] = k * k % 3;
    const Request rows =
        MakeRequest({MakeTensor(kF64, {{kRows, width}}, [](int64_t k) { return k % 13; })},
                    Ops({"sum", "argmax"}), Shape{0});
    const Request request = Grouped(rows, ids, 3, kI16);
    ids[50] = 3;
    for (const int64_t given : {kRows, kUnknownExtent}) {
      EXPECT_OK(Judge(stream(request, given, 2 * kRows), request));
      EXPECT_TRUE(IsInvalid(stream(request, given, 2 * kRows - 2), "groups ended after 126 bytes"));
      EXPECT_TRUE(IsInvalid(stream(Grouped(rows, ids, 3, kI16), given, 2 * kRows), "id 50 is 3"));
    }
  }
  Feed nothing;
  EXPECT_TRUE(IsInvalid(data.Stream({.inputs = {Streamed{kF64, {kRows}}},
                                     .spec = {Ops({"sum"})},
                                     .groups = Streamed{kI16, {kUnknownExtent}},
                                     .num_groups = 3},
                                    nothing),
                        "groups has an unknown length"));
}

TEST(DataGroups, TheirStatesDoNotMergeWithPlainOnesOfTheSameShape) {
  Engine& engine = SharedDataEngine().engine;
  const Request plain = MakeRequest({Dense(kF32, {2, 1}, {1, 2})}, Ops({"sum"}), Shape{1});
  ReduceRequest first = Borrowed(plain);
  first.partial = true;
  ASSERT_OK_AND_ASSIGN(const Reply state, engine.Reduce(first));
  const Request cut = Segmented(MakeRequest({Vector(kF32, {1, 2})}, Ops({"sum"})), {0, 1, 2});
  ReduceRequest second = Borrowed(cut);
  second.states = {state.results[0].tensor.view()};
  EXPECT_TRUE(IsInvalid(engine.Reduce(second), "of another fold"));
}

TEST(DataGroups, AStreamOfUnknownLengthRefusesAStateWithOtherGroups) {
  DataEngine& data = SharedDataEngine();
  const Request rows = MakeRequest({Dense(kF32, {1, 2}, {1, 2})}, Ops({"sum"}), Shape{1});
  const Request few = Grouped(rows, {0, 1}, 2);
  ReduceRequest request = Borrowed(few);
  request.partial = true;
  ASSERT_OK_AND_ASSIGN(const Reply state, data.engine.Reduce(request));

  const Request many = Grouped(rows, {0, 999'999}, 1'000'000);
  request = Borrowed(many);
  request.inputs = {Streamed{kF32, {kUnknownExtent, 2}}};
  request.states = {state.results[0].tensor.view()};
  Feed feed(rows.inputs[0]);
  EXPECT_TRUE(IsInvalid(data.Stream(request, feed), "has results of shape"));
}

TEST(DataGroups, RandomRequestsAgreeWithTheReferenceOnEveryRoad) {
  const int rounds = RandomCases() / (OnSimulator() ? 13 : 4);
  for (uint64_t seed = Seed(); seed < Seed() + rounds; ++seed) {
    Random random(seed);
    Request request = RandomRequest(random);
    while (ShapeOf(request).empty() ||
           *ElementCount(ShapeOf(request)) > (OnSimulator() ? 300 : 20'000)) {
      request = RandomRequest(random);
    }
    const Shape shape = ShapeOf(request);
    const int64_t axis = random.Between(0, std::ssize(shape) - 1);
    request.spec.axes = {{axis}};
    request.spec.tuning = {};
    if (random.OneIn(3) && std::ranges::none_of(request.inputs, IsComplex, &Tensor::dtype)) {
      request.spec.reductions.back() = AsTable(random, request.spec.reductions.back());
    }

    const int64_t count =
        random.Between(1, std::min<int64_t>(2 * shape[axis] + 1, random.Pick({3, 100})));
    const DType type = random.Pick({kI64, kI32, kU16, kU64});
    std::vector<Real> keys(seed % 2 == 0 ? count + 1 : shape[axis]);
    for (Real& key : keys) key = random.Between(0, seed % 2 == 0 ? shape[axis] : count - 1);
    if (seed % 2 == 0) std::ranges::sort(keys);
    request = seed % 2 == 0 ? Segmented(request, keys, type) : Grouped(request, keys, count, type);
    Refill(random, random.Pick(kAllFlavors), request);
    ASSERT_OK(AgreesOnEveryRoad(random, request)) << "WARPFOLD_TEST_SEED=" << seed;
  }
}

}  // namespace
}  // namespace warpfold::test
