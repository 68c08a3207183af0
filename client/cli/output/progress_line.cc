#include "client/cli/output/progress_line.h"

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "client/cli/output/text_output.h"

namespace warpfold::cli {
namespace {

// "[#####---------------] ", or nothing if the total is unknown.
std::string Bar(const Progress& progress) {
  constexpr int kWidth = 20;
  if (progress.total_bytes.value_or(0) == 0) return "";
  const double share =
      static_cast<double>(progress.bytes) / static_cast<double>(*progress.total_bytes);
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, '-');
  return "[" + bar + "] ";
}

}  // namespace

std::string DescribeProgress(const Progress& progress, double seconds) {
  const auto bytes = static_cast<double>(progress.bytes);
  std::string text =
      absl::StrCat(progress.direction == Progress::kUpload ? "uploaded " : "downloaded ",
                   FormatBytes(progress.bytes));
  if (progress.total_bytes > 0) {
    const auto percent = static_cast<int>(100 * bytes / static_cast<double>(*progress.total_bytes));
    absl::StrAppend(&text, " of ", FormatBytes(*progress.total_bytes), " (", percent, "%)");
  }
  if (seconds > 0) {
    absl::StrAppend(&text, ", ", FormatBytes(static_cast<int64_t>(bytes / seconds)), "/s");
  }
  return text;
}

ProgressLine::~ProgressLine() {
  if (drawn_) std::fputs("\r\033[K", stderr);
}

CallOptions ProgressLine::Watch(CallOptions call) {
  if (terminal_) call.progress = [this](const Progress& now) { Draw(now); };
  return call;
}

void ProgressLine::Draw(const Progress& progress) {
  if (!terminal_) return;
  const Clock::time_point now = Clock::now();
  // A download that follows an upload, or a retry, has a rate of its own.
  if (last_.bytes > 0 && (progress.direction != last_.direction || progress.bytes < last_.bytes)) {
    start_ = now;
  }
  last_ = progress;
  if (now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(100);
  drawn_ = true;
  const std::chrono::duration<double> elapsed = now - start_;
  std::fprintf(stderr, "\r%s%s\033[K", Bar(progress).c_str(),
               DescribeProgress(progress, elapsed.count()).c_str());
}

}  // namespace warpfold::cli
