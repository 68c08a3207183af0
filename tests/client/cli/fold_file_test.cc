#include "client/cli/files/fold_file.h"

#include <utility>

#include "absl/strings/str_replace.h"
#include "tests/client/cli/fixtures.h"

namespace warpfold::cli {
namespace {

using test::Fails;
using test::IsInvalid;
using FoldFileTest = ScratchTest;

// Files like this one are in users' hands. Later releases add tests; they do not edit this text.
constexpr const char* kVersion1 = R"json({"state": [
  {"name": "s", "type": "f64", "identity": "0", "map": "log(f64(x))", "combine": "a.s + b.s"}],
 "finish": "exp(s / n)"})json";

std::string Edited(const char* from, const char* to) {
  return absl::StrReplaceAll(kVersion1, {{from, to}});
}

TEST_F(FoldFileTest, ReadsVersion1HoweverAnEditorSavedIt) {
  for (const std::string& text :
       {std::string(kVersion1), Edited(R"({"state")", R"({"version": 1, "state")"),
        "\xef\xbb\xbf" + Edited("\n", "\r\n") + "\r\n"}) {
    ASSERT_OK_AND_ASSIGN(const FoldSpec fold, ReadFoldFile(Write("fold.json", text)));
    EXPECT_THAT(fold.state, testing::ElementsAre(testing::FieldsAre("s", DType::kF64, "0",
                                                                    "log(f64(x))", "a.s + b.s")));
    EXPECT_EQ(fold.finish, "exp(s / n)");
  }
}

TEST_F(FoldFileTest, NamesEachMistake) {
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {Edited("finish", "final"), "fold.json': unknown key 'final'"},
           {Edited("combine", "merge"), "state[0]: unknown key 'merge'"},
           {Edited(R"("0")", "0"), "state[0]: 'identity' must be a string"},
           {Edited(R"("f64")", R"("double")"), "state[0]: unknown type 'double'"},
           {Edited(R"("name": "s",)", ""), "state[0]: the key 'name' is missing"},
           {Edited(R"("identity")", R"("map")"), "'map' appears twice"},
           {Edited("}],", "},],"), "line 2, column"},
           {R"({"version": 2, "stages": []})", "version 2 is unknown"},
           {R"({"version": "1"})", "'version' must be the number 1"},
           {R"({"version": 1e999})", "not valid JSON"},
           {R"({"state": {}})", "'state' must be an array"},
           {R"({"state": [3]})", "state[0]: expected an object"},
           {R"({"state": []})", "'finish' is missing"},
           {"{}", "'state' is missing"},
           {"[]", "expected an object"},
           {"\xff\xfe{", "UTF-8"},
           {"", "not valid JSON"}}) {
    EXPECT_TRUE(IsInvalid(ReadFoldFile(Write("fold.json", text)), words));
  }
}

TEST_F(FoldFileTest, NamesAFileThatCannotBeRead) {
  EXPECT_TRUE(Fails(ReadFoldFile(Path("absent.json")), absl::StatusCode::kNotFound, "absent.json"));
  EXPECT_TRUE(Fails(ReadFoldFile(Path("")), absl::StatusCode::kFailedPrecondition, "directory"));
}

}  // namespace
}  // namespace warpfold::cli
