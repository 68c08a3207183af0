#include "server/rpc/precompile.h"

#include <google/protobuf/util/json_util.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tuple>
#include <utility>

#include "common/status.h"
#include "proto/request_codec.h"
#include "server/rpc/text_file.h"

namespace warpfold {
namespace {

using nlohmann::json;
using Event = json::parse_event_t;

// Protobuf parses one message at a time, so the file is first cut into its entries.
absl::StatusOr<std::vector<json>> SplitEntries(const std::string& text) {
  std::istringstream stream(text);
  std::vector<json> entries;
  try {
    if ((stream >> std::ws).peek() == '[') {
      // Taking each entry as it ends tells which one holds a syntax error.
      const auto take_entry = [&](int depth, Event event, const json& entry) {
        if (depth == 1 && event != Event::object_start && event != Event::array_start) {
          entries.push_back(entry);
        }
        return true;
      };
      std::ignore = json::parse(text, take_entry);
      return entries;
    }
    while (!(stream >> std::ws).eof()) {
      json entry;
      stream >> entry;
      entries.push_back(std::move(entry));
    }
    return entries;
  } catch (const json::exception& error) {
    const char* after_id = std::strchr(error.what(), ' ') + 1;
    return Invalid("entry ", entries.size() + 1, ": ", after_id);
  }
}

absl::StatusOr<ExplainSpec> ParseEntry(const json& entry) {
  if (!entry.is_object()) return Invalid("it is a JSON ", entry.type_name(), ", not an object");
  v1::ExplainRequest message;
  const auto status = google::protobuf::util::JsonStringToMessage(entry.dump(), &message);
  if (!status.ok()) return Invalid(std::string(status.message()));
  message.set_compile(true);
  message.clear_listing();
  return codec::Decode(message);
}

}  // namespace

absl::StatusOr<std::vector<ExplainSpec>> ReadPrecompileFile(const std::string& path) {
  WF_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  WF_ASSIGN_OR_RETURN(const std::vector<json> entries, SplitEntries(text));
  std::vector<ExplainSpec> specs(entries.size());
  for (size_t k = 0; k < entries.size(); ++k) {
    WF_ASSIGN_OR_RETURN(specs[k], Within(absl::StrCat("entry ", k + 1), ParseEntry(entries[k])));
  }
  return specs;
}

}  // namespace warpfold
