// The server's log: one line on stderr for each event. Safe to use from any thread.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <variant>

#include "absl/strings/string_view.h"

namespace warpfold {

enum class LogLevel { kDebug, kInfo, kWarn, kError };
enum class LogFormat { kText, kJson };

struct LogField {
  const char* key;
  std::variant<absl::string_view, int64_t, double> value;
};

// Comes before any other thread is started.
void ConfigureLog(LogLevel least, LogFormat format);

bool ShouldLog(LogLevel level);

// Any bytes may be passed: they are escaped, and cut to fit a line of 4 KiB, so give a long field
// last. Empty fields are left out. It does not wait for the log's reader. A line for which stderr
// has no room is dropped, and the next that is written follows a count of those.
void Log(LogLevel level, absl::string_view message, std::initializer_list<LogField> fields = {});

// Log, for an event that callers can cause at will. Unless the level is set to debug, those past a
// hundred a second of each level are dropped.
void LogRationed(LogLevel level, absl::string_view message, std::initializer_list<LogField> fields);

}  // namespace warpfold
