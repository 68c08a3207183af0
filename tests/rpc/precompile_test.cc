#include "server/rpc/precompile.h"

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/rpc/temporary_file.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

// Reads `text`, in which each @ stands for a good entry of two lines.
absl::StatusOr<std::vector<ExplainSpec>> Read(const std::string& text) {
  const char* entry = R"({"x": {"dtype": "DTYPE_F32", "shape": [4]},)"
                      "\r\n"
                      R"("spec": {"reductions": [{"op": "sum"}]}})";
  return ReadPrecompileFile(TemporaryFile(absl::StrReplaceAll(text, {{"@", entry}})).path());
}

TEST(PrecompileFile, HoldsAnArrayOrOneEntryAfterAnother) {
  for (const char* text : {"[@, @]", "@\n@", "@@\n\n", "\xef\xbb\xbf[\r\n@,\r\n@\r\n]\r\n",
                           "\xef\xbb\xbf@\r\n@\r\n"}) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const std::vector<ExplainSpec> specs, Read(text));
    ASSERT_EQ(specs.size(), 2);
    EXPECT_EQ(specs[1].reduce.reductions.at(0).op, "sum");
    EXPECT_TRUE(specs[1].compile);
  }
}

TEST(PrecompileFile, MayBeEmpty) {
  for (const char* text : {"", "\r\n", "[]"}) {
    ASSERT_OK_AND_ASSIGN(const std::vector<ExplainSpec> specs, Read(text));
    EXPECT_THAT(specs, testing::IsEmpty());
  }
}

TEST(PrecompileFile, AnErrorNamesTheEntryAndTheCause) {
  EXPECT_TRUE(IsInvalid(Read(R"([@, {"x": }])"), "entry 2: parse error at line 2"));
  EXPECT_TRUE(IsInvalid(Read(R"(@ @ {"x":)"), "entry 3: parse error"));
  EXPECT_TRUE(IsInvalid(Read("[@, 7]"), "entry 2: it is a JSON number"));
  EXPECT_TRUE(IsInvalid(Read("[@, [@]]"), "entry 2: it is a JSON array"));
  EXPECT_TRUE(IsInvalid(Read("@ {}"), "entry 2: x: not given"));
  EXPECT_TRUE(IsInvalid(Read(R"({"speck": {}})"), "speck"));
  EXPECT_TRUE(IsInvalid(Read(R"({"x": {"dtype": "f32"}})"), "f32"));
}

TEST(PrecompileFile, AnUnreadableFileIsRefused) {
  EXPECT_TRUE(IsInvalid(ReadPrecompileFile(TemporaryFile().path()), "No such file"));
  EXPECT_TRUE(IsInvalid(ReadPrecompileFile(testing::TempDir()), "folder"));
  EXPECT_TRUE(IsInvalid(Read(std::string("\xff\xfe[\0", 4)), "UTF-16"));
}

}  // namespace
}  // namespace warpfold::test
