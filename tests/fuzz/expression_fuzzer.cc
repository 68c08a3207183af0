// Any text must be refused with a column, or give a fold that means the same however it is tiled.
// The first two bytes pick the types of x and y; the rest is the expression.

#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "server/fold/fusion.h"
#include "tests/fold/interpreter.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  const auto type_of = [](uint8_t byte) {
    return warpfold::kAllDTypes[byte % warpfold::kAllDTypes.size()];
  };
  const std::array types = {type_of(data[0]), type_of(data[1])};
  const std::string text(data + 2, data + size);
  const warpfold::Reduction reduction = {
      .op = "max", .map = text, .params = {{"c", 0.5}, {"k", int64_t{-3}}}};
  const auto fold = warpfold::fold::Fuse({&reduction, 1}, types);
  if (!fold.ok()) {
    const absl::string_view message = fold.status().message();
    const bool explained = absl::StrContains(message, ": column ") ||
                           absl::StrContains(message, "the limit is") ||
                           absl::StartsWith(message, "max does not take c");
    if (!explained || absl::StrContains(message, '\n')) std::abort();
    return 0;
  }

  // The text doubles as the data, with its bits spread so that signs and exponents vary.
  constexpr int kElements = 4;
  std::array<std::byte, size_t{2} * kElements * 16> bytes;
  for (size_t k = 0; k < bytes.size(); ++k) bytes[k] = static_cast<std::byte>(data[k % size] * 167);
  const std::array<warpfold::TensorView, 2> inputs = {
      {{types[0], {}, bytes}, {types[1], {}, std::span(bytes).subspan(bytes.size() / 2)}}};
  const auto plain = warpfold::test::Interpret(*fold, inputs, 0, kElements);
  const auto tiled = warpfold::test::Interpret(*fold, inputs, 0, kElements, kElements, 2);
  if (!warpfold::test::Identical(plain[0], tiled[0])) std::abort();
  return 0;
}
