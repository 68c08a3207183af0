#include "client/cli/files/fold_file.h"

#include <algorithm>
#include <cstdio>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/files/file_system.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

using Json = nlohmann::json;

// The parser's message gives the line and column between two parts that do not help: its own error
// number, and raw bytes of the file.
std::string Describe(const Json::exception& error) {
  std::string_view text = error.what();
  text.remove_prefix(text.find("] ") + 2);
  return std::string(text.substr(0, text.find("; last read")));
}

// Also refuses a repeated key, of which the parser would silently keep the last.
absl::StatusOr<Json> ParseJson(std::FILE* file) {
  std::vector<std::set<std::string>> open_objects;
  std::optional<std::string> repeated;
  const auto watch_keys = [&](int, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key) {
      const auto key = parsed.get<std::string>();
      if (!open_objects.back().insert(key).second) repeated = key;
    }
    return true;
  };
  try {
    Json json = Json::parse(file, watch_keys);
    if (repeated) return Invalid("the key ", Quoted(*repeated), " appears twice in one object");
    return json;
  } catch (const Json::exception& error) {
    if (std::ferror(file) != 0) return SystemError();
    return Invalid("not valid JSON in UTF-8: ", Describe(error));
  }
}

absl::Status CheckKeys(const Json& json, std::initializer_list<const char*> known) {
  if (!json.is_object()) {
    return Invalid("expected an object with the keys ", absl::StrJoin(known, ", "), "; found ",
                   json.type_name());
  }
  for (const auto& member : json.items()) {
    if (std::ranges::none_of(known, [&](const char* key) { return member.key() == key; })) {
      return Invalid("unknown key ", Quoted(member.key()), "; the keys are ",
                     absl::StrJoin(known, ", "));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> GetString(const Json& object, const char* key) {
  const auto value = object.find(key);
  if (value == object.end()) return Invalid("the key '", key, "' is missing");
  if (!value->is_string()) {
    return Invalid("'", key, "' must be a string in double quotes; found ", value->type_name());
  }
  return value->get<std::string>();
}

absl::Status CheckVersion(const Json& json) {
  const auto version = json.find("version");
  if (version == json.end() || *version == 1) return absl::OkStatus();
  if (!version->is_number()) {
    return Invalid("'version' must be the number 1; found ", version->type_name());
  }
  return Invalid("version ", version->dump(), " is unknown; this release reads version 1");
}

absl::StatusOr<FieldSpec> ToField(const Json& json) {
  WF_RETURN_IF_ERROR(CheckKeys(json, {"name", "type", "identity", "map", "combine"}));
  FieldSpec field;
  WF_ASSIGN_OR_RETURN(field.name, GetString(json, "name"));
  WF_ASSIGN_OR_RETURN(const std::string type, GetString(json, "type"));
  WF_ASSIGN_OR_RETURN(field.type, ParseDType(type));
  WF_ASSIGN_OR_RETURN(field.identity, GetString(json, "identity"));
  WF_ASSIGN_OR_RETURN(field.map, GetString(json, "map"));
  WF_ASSIGN_OR_RETURN(field.combine, GetString(json, "combine"));
  return field;
}

absl::StatusOr<FoldSpec> ReadFold(const std::string& path) {
  WF_ASSIGN_OR_RETURN(const File file, OpenFile(path, "rb"));
  WF_ASSIGN_OR_RETURN(const Json json, ParseJson(file.get()));
  // The version goes first: it explains any keys that a later one added.
  WF_RETURN_IF_ERROR(CheckVersion(json));
  WF_RETURN_IF_ERROR(CheckKeys(json, {"version", "state", "finish"}));

  const auto state = json.find("state");
  if (state == json.end()) return Invalid("the key 'state' is missing");
  if (!state->is_array()) {
    return Invalid("'state' must be an array of fields; found ", state->type_name());
  }
  FoldSpec fold;
  for (const Json& field : *state) {
    const std::string context = absl::StrCat("state[", fold.state.size(), "]");
    WF_ASSIGN_OR_RETURN(fold.state.emplace_back(), Within(context, ToField(field)));
  }
  WF_ASSIGN_OR_RETURN(fold.finish, GetString(json, "finish"));
  return fold;
}

}  // namespace

absl::StatusOr<FoldSpec> ReadFoldFile(const std::string& path) {
  return Within(QuotedPath(path), ReadFold(path));
}

}  // namespace warpfold::cli
