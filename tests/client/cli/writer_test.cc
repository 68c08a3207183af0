#include <filesystem>

#include "client/cli/files/file_system.h"
#include "client/cli/files/result_file.h"
#include "client/cli/files/widening.h"
#include "client/cli/models/model.h"
#include "tests/client/cli/fixtures.h"

namespace warpfold::cli {
namespace {

namespace fs = std::filesystem;
using test::Fails;
using test::IsInvalid;
using testing::ElementsAre;
using Results = std::vector<Result>;
using WriterTest = ScratchTest;

Result Byte(const std::string& label) { return {label, {DType::kU8, {}, "x"}}; }

TEST_F(WriterTest, WritesTheBytesThatNumPyWould) {
  ASSERT_OK(WriteResults(Path("a.npy"), Results{{"sum", {DType::kI16, {{2}}, "abcd"}}}));
  EXPECT_EQ(Read("a.npy"), std::string("\x93NUMPY\1\0\x76\0", 10) +
                               "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }" +
                               std::string(60, ' ') + "\nabcd");
}

TEST_F(WriterTest, AnArchiveKeepsEachResultsTypeAndLayout) {
  const Results results = {{"columns", {DType::kU8, {{2, 3}, {1, 2}}, "abcdef"}},
                           {"scalar", {DType::kC64, {}, "12345678"}},
                           {"empty", {DType::kF16, {{0, 3}}, ""}}};
  ASSERT_OK(WriteResults(Path("a.npz"), results));
  for (const Result& result : results) {
    const Tensor& tensor = result.tensor;
    ASSERT_OK_AND_ASSIGN(const Array array, ReadTensorFile({Path("a.npz"), result.label}));
    EXPECT_EQ(array.dtype, tensor.dtype);
    EXPECT_EQ(array.layout, tensor.layout);
    EXPECT_EQ(array.bytes.data, tensor.bytes);
  }
}

TEST(WidenerTest, JoinsElementsThatAreCutBetweenPieces) {
  const std::string narrow = BytesOf<uint16_t>({0x3fc0, 0x8001, 0x7fc1});
  for (const size_t piece : {1, 3, 6}) {
    Widener widener(DType::kBF16);
    std::string wide;
    for (size_t at = 0; at < narrow.size(); at += piece) {
      wide += widener.Widen(narrow.substr(at, piece));
    }
    EXPECT_EQ(wide, BytesOf<uint32_t>({0x3fc00000, 0x80010000, 0x7fc10000})) << piece;
  }
}

TEST(ResultKeysTest, AreSafeAndDistinct) {
  EXPECT_THAT(ResultKeys(Results{Byte("../a\\b\n"), Byte("größe")}),
              ElementsAre(".._a_b_", "größe"));
  EXPECT_THAT(ResultKeys(Results{Byte("a"), Byte("a"), Byte("a_2"), Byte("a/2")}),
              ElementsAre("a", "a_3", "a_2", "a_2_2"));
}

TEST_F(WriterTest, RefusesWhatTheFormatCannotHold) {
  EXPECT_TRUE(IsInvalid(WriteResults(Path("a.npy"), Results{Byte("a"), Byte("b")}), ".npz"));
  EXPECT_TRUE(IsInvalid(WriteResults(Path("a.csv"), Results{Byte("a")}), "must end in"));
  EXPECT_TRUE(IsInvalid(WriteResults(Path("a.npz"), Results{{"a", {DType::kBF16, {}, "xx"}}}),
                        "no type for bf16"));
  EXPECT_TRUE(Fails(WriteResults(Path("absent/a.npy"), Results{Byte("a")}),
                    absl::StatusCode::kNotFound, "cannot write"));
  EXPECT_THAT(Files(), testing::IsEmpty());
}

TEST_F(WriterTest, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const auto fail_midway = [](const fs::path& temporary) {
    std::ofstream(temporary) << "half";
    return Invalid("disk full");
  };
  EXPECT_TRUE(IsInvalid(ReplaceFile(Write("a.npy", "old"), fail_midway), "disk full"));
  EXPECT_EQ(Read("a.npy"), "old");
  EXPECT_THAT(Files(), ElementsAre("a.npy"));
}

TEST_F(WriterTest, FollowsALinkAndKeepsPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(Write("real.npy", "old"), kPrivate);
  fs::create_symlink("real.npy", Path("link.npy"));
  ASSERT_OK(WriteResults(Path("link.npy"), Results{Byte("a")}));
  EXPECT_TRUE(fs::is_symlink(Path("link.npy")));
  EXPECT_THAT(Read("real.npy"), testing::EndsWith("\nx"));
  EXPECT_EQ(fs::status(Path("real.npy")).permissions(), kPrivate);
}

}  // namespace
}  // namespace warpfold::cli
