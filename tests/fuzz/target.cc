#include "tests/fuzz/target.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"

namespace warpfold::fuzz {

void Require(bool holds, std::string_view promise, std::source_location place) {
  if (holds) return;
  std::cerr << place.file_name() << ":" << place.line() << ": failed: " << promise << "\n";
  std::abort();
}

void RequireClearRefusal(const absl::Status& status) {
  const bool ours = absl::IsInternal(status) || absl::IsUnknown(status);
  if (ours || status.message().empty() ||
      std::ranges::any_of(status.message(), absl::ascii_iscntrl)) {
    Require(false, "a clear refusal, not " + status.ToString());
  }
}

int64_t EdgyNumber(int64_t old, Random& random) {
  const uint64_t nudge = random() % 3 - 1;
  const uint64_t power = uint64_t{1} << random() % 64;
  const auto bits = static_cast<uint64_t>(old);
  const std::array choices = {nudge, random() % 9,  random() % 300, bits + nudge,
                              -bits, power + nudge, nudge - power};
  return static_cast<int64_t>(choices[random() % choices.size()]);
}

}  // namespace warpfold::fuzz
