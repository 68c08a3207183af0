#include "server/log/log.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace warpfold {
namespace {

constexpr std::array kLevelNames = {"debug", "info", "warn", "error"};
constexpr int kRationPerSecond = 100;

// A pipe with any room takes PIPE_BUF bytes whole and at once. The rest is for keys and numbers.
constexpr size_t kLineBytes = PIPE_BUF - 256;

struct Ration {
  std::chrono::steady_clock::time_point renewal;
  int left = 0;
};

LogLevel least_level = LogLevel::kInfo;
LogFormat line_format = LogFormat::kText;

std::mutex mutex;  // Guards stderr and these two.
std::array<Ration, kLevelNames.size()> rations;
int64_t dropped_lines = 0;

// As a JSON string in ASCII, which is safe in both formats, and short enough to follow `line`.
std::string Escaped(absl::string_view text, const std::string& line) {
  const size_t room = kLineBytes - std::min(line.size(), kLineBytes);
  for (size_t kept = std::min(text.size(), room);; kept /= 2) {
    const nlohmann::json cut = absl::StrCat(text.substr(0, kept), kept < text.size() ? "..." : "");
    std::string escaped =
        cut.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
    if (escaped.size() <= room || kept == 0) return escaped;
  }
}

absl::string_view Unquoted(absl::string_view escaped) {
  return escaped.substr(1, escaped.size() - 2);
}

bool IsWord(absl::string_view text) {
  const auto plain = [](char c) { return absl::ascii_isgraph(c) && c != '=' && c != '\\'; };
  return std::ranges::all_of(text, plain);
}

void AppendField(const LogField& field, bool json, std::string& line) {
  const auto* text = std::get_if<absl::string_view>(&field.value);
  if (text != nullptr && text->empty()) return;
  absl::StrAppend(&line, json ? ",\"" : " ", field.key, json ? "\":" : "=");
  if (text != nullptr) {
    const std::string escaped = Escaped(*text, line);
    absl::StrAppend(&line, !json && IsWord(Unquoted(escaped)) ? Unquoted(escaped) : escaped);
  } else if (const auto* count = std::get_if<int64_t>(&field.value)) {
    absl::StrAppend(&line, *count);
  } else {
    absl::StrAppend(&line, std::get<double>(field.value));
  }
}

std::string Line(LogLevel level, absl::string_view message,
                 std::initializer_list<LogField> fields) {
  const bool json = line_format == LogFormat::kJson;
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const char* name = kLevelNames[static_cast<size_t>(level)];
  std::string line = json
                         ? absl::StrCat(R"({"time":")", time, R"(","level":")", name, R"(","msg":)")
                         : absl::StrCat(time, " ", name, " ");
  const std::string escaped = Escaped(message, line);
  absl::StrAppend(&line, json ? escaped : Unquoted(escaped));
  for (const LogField& field : fields) AppendField(field, json, line);
  return line += json ? "}\n" : "\n";
}

bool WriteIfThereIsRoom(const std::string& line) {
  pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&out, 1, 0) == 1 && write(out.fd, line.data(), line.size()) == std::ssize(line);
}

bool TakeRation(LogLevel level) {
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex);
  Ration& ration = rations[static_cast<size_t>(level)];
  if (now >= ration.renewal) ration = {now + std::chrono::seconds(1), kRationPerSecond};
  const bool taken = ration.left > 0;
  if (taken) {
    --ration.left;
  } else {
    ++dropped_lines;
  }
  return taken;
}

}  // namespace

void ConfigureLog(LogLevel least, LogFormat format) {
  least_level = least;
  line_format = format;
}

bool ShouldLog(LogLevel level) { return level >= least_level; }

void Log(LogLevel level, absl::string_view message, std::initializer_list<LogField> fields) {
  if (!ShouldLog(level)) return;
  const std::string line = Line(level, message, fields);
  const std::lock_guard lock(mutex);
  if (dropped_lines > 0 &&
      WriteIfThereIsRoom(Line(LogLevel::kWarn, "lines dropped", {{"count", dropped_lines}}))) {
    dropped_lines = 0;
  }
  if (!WriteIfThereIsRoom(line)) ++dropped_lines;
}

void LogRationed(LogLevel level, absl::string_view message,
                 std::initializer_list<LogField> fields) {
  if (!ShouldLog(level)) return;
  if (least_level == LogLevel::kDebug || TakeRation(level)) Log(level, message, fields);
}

}  // namespace warpfold
