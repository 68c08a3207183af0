#include <array>
#include <cmath>
#include <limits>

#include "common/dtype.h"
#include "common/element.h"
#include "common/layout.h"
#include "common/text.h"
#include "tests/support/status.h"

namespace warpfold {
namespace {

using test::IsInvalid;
using enum DType;

constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

TEST(DTypeTest, PromotesAsNumPyDoes) {
  const std::array<std::array<DType, 3>, 14> cases = {{
      {kBool, kI8, kI8},
      {kU8, kI8, kI16},
      {kU32, kI16, kI64},
      {kU8, kI32, kI32},
      {kU64, kI8, kF64},
      {kU16, kU64, kU64},
      {kI8, kF16, kF16},
      {kI16, kF16, kF32},
      {kI32, kF32, kF64},
      {kF16, kBF16, kF32},
      {kU8, kBF16, kBF16},
      {kC64, kF64, kC128},
      {kC64, kI16, kC64},
      {kF8E4M3, kF8E4M3, kF32},
  }};
  for (const auto& [a, b, promoted] : cases) {
    EXPECT_EQ(Promote(a, b), promoted) << Name(a) << " with " << Name(b);
    EXPECT_EQ(Promote(b, a), promoted) << Name(b) << " with " << Name(a);
  }
}

TEST(DTypeTest, NamesReadBack) {
  for (const DType type : kAllDTypes) EXPECT_EQ(*ParseDType(Name(type)), type);
  EXPECT_TRUE(IsInvalid(ParseDType("float"), "unknown type 'float'; the types are bool, i8"));
}

TEST(ElementTest, SmallFloatsHaveTheirPublishedLimits) {
  EXPECT_EQ(DecodeSmallFloat(kF16, 0x7bff), 65504);
  EXPECT_EQ(DecodeSmallFloat(kF16, 0x0001), 0x1p-24);
  EXPECT_EQ(DecodeSmallFloat(kBF16, 0xc0a0), -5);
  EXPECT_EQ(DecodeSmallFloat(kF8E4M3, 0x7e), 448);
  EXPECT_TRUE(std::isnan(DecodeSmallFloat(kF8E4M3, 0x7f)));
  EXPECT_EQ(DecodeSmallFloat(kF8E5M2, 0x7b), 57344);
  EXPECT_EQ(DecodeSmallFloat(kF8E5M2, 0xfc), -INFINITY);
  EXPECT_EQ(EncodeSmallFloat(kF16, 65519.9), 0x7bff);
  EXPECT_EQ(EncodeSmallFloat(kF16, 65520), 0x7c00);
}

TEST(ElementTest, EverySmallFloatReadsBackAndMidpointsRoundToEven) {
  for (const DType type : {kF16, kBF16, kF8E4M3, kF8E5M2}) {
    for (int bits = 0; bits < 1 << (8 * SizeOf(type)); ++bits) {
      const double value = DecodeSmallFloat(type, bits);
      if (std::isnan(value)) continue;
      ASSERT_EQ(EncodeSmallFloat(type, value), bits) << Name(type);
      const double next = DecodeSmallFloat(type, bits + 1);
      if (!std::isfinite(value) || !std::isfinite(next)) continue;
      ASSERT_EQ(EncodeSmallFloat(type, (value + next) / 2), bits + bits % 2) << Name(type);
    }
  }
}

TEST(ElementTest, IntegersStayExactOrAreRefused) {
  std::array<std::byte, 8> bytes{};
  ASSERT_OK(WriteElement(kI64, kHighest, bytes.data()));
  EXPECT_EQ(ReadElement(kI64, bytes.data()), Scalar(kHighest));
  ASSERT_OK(WriteElement(kI8, -128.0, bytes.data()));
  EXPECT_EQ(ReadElement(kI8, bytes.data()), Scalar(int64_t{-128}));
  EXPECT_EQ(ReadElement(kBool, bytes.data()), Scalar(int64_t{1}));
  EXPECT_TRUE(IsInvalid(WriteElement(kU8, int64_t{256}, bytes.data()), "from 0 to 255"));
  EXPECT_TRUE(IsInvalid(WriteElement(kI32, 1.5, bytes.data()), "1.5 does not fit i32"));
  EXPECT_TRUE(IsInvalid(WriteElement(kI64, 0x1p63, bytes.data()), "does not fit i64"));
  EXPECT_TRUE(IsInvalid(WriteElement(kI64, double{NAN}, bytes.data()), "nan does not fit"));
}

TEST(LayoutTest, FootprintSpansTheLowestAndHighestElement) {
  ASSERT_OK_AND_ASSIGN(const Footprint span, CheckBounds(kF32, {{2, 3}, {-10, 2}, 11}, 64));
  EXPECT_EQ(span.begin, 1);
  EXPECT_EQ(span.end, 16);
  EXPECT_OK(CheckBounds(kF32, {{0, 3}, {1000, -1000}}, 0));
  EXPECT_OK(CheckBounds(kF32, {{1}, {kHighest}}, 4));
}

TEST(LayoutTest, RefusesWhatLeavesTheBuffer) {
  EXPECT_TRUE(IsInvalid(CheckBounds(kF32, {{2, 3}}, 20), "needs 24 bytes but the data has 20"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kF32, {{2, 3}}, 28), "needs 24 bytes but the data has 28"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kF32, {{2, 3}, {-10, 2}, 11}, 63), "reaches element 15"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {{3}, {-1}, 1}, 3), "before the start"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {{3}, {kHighest}}, 3), "overflows"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {{}, {}, kHighest}, 3), "overflows"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {{kHighest, 0, 2}}, 0), "overflows"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {{-1}}, 0), "negative extent"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {{2, 2}, {1}}, 4), "one stride for each axis"));
  EXPECT_TRUE(IsInvalid(CheckBounds(kU8, {Shape(33, 1)}, 1), "rank 33"));
}

TEST(LayoutTest, BroadcastsFromTheLastAxis) {
  EXPECT_EQ(*Broadcast({4, 1, 3}, {0, 1}), Shape({4, 0, 3}));
  EXPECT_TRUE(IsInvalid(Broadcast({4, 3}, {4}), "(4, 3) and (4) do not broadcast"));
}

TEST(TextTest, QuotedTextIsOneShortLine) {
  EXPECT_EQ(Quoted("a\nb\xff"), "'a\\nb\\xff'");
  EXPECT_LT(Quoted(std::string(10000, 'x')).size(), 130);
}

}  // namespace
}  // namespace warpfold
