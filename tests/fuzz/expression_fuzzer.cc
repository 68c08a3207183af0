// Any text must be refused with a column, or give a fold that means the same however it is tiled.
// The first two bytes pick the types of x and y; the rest is the expression.

#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/match.h"
#include "server/fold/fusion.h"
#include "tests/fold/interpreter.h"
#include "tests/fuzz/target.h"

namespace warpfold::fuzz {
namespace {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const DType type : kAllDTypes) {
    for (const char* text : {"abs(x - y) * c", "f64(abs(x)) / (i + k)", "x == y ? 1.5e3 : -2"}) {
      seeds.push_back(std::string{static_cast<char>(type), static_cast<char>(DType::kI16)} + text);
    }
  }
  return seeds;
}

bool Run(std::string_view input) {
  if (input.size() < 3) return false;
  const auto type_of = [](uint8_t byte) { return kAllDTypes[byte % kAllDTypes.size()]; };
  const std::array types = {type_of(input[0]), type_of(input[1])};
  const Reduction reduction = {
      .op = "max", .map = std::string(input.substr(2)), .params = {{"c", 0.5}, {"k", int64_t{-3}}}};
  const auto fold = fold::Fuse({&reduction, 1}, types);
  if (!fold.ok()) {
    RequireClearRefusal(fold.status());
    const absl::string_view message = fold.status().message();
    Require(absl::StrContains(message, ": column ") || absl::StrContains(message, "the limit is") ||
                absl::StartsWith(message, "max does not take c"),
            "a refusal gives a column or a limit");
    return false;
  }

  // The text doubles as the data, with its bits spread so that signs and exponents vary.
  constexpr int kElements = 4;
  std::array<std::byte, size_t{2} * kElements * 16> bytes;
  for (size_t k = 0; k < bytes.size(); ++k) {
    bytes[k] = static_cast<std::byte>(input[k % input.size()] * 167);
  }
  const std::array<TensorView, 2> inputs = {
      {{types[0], {}, bytes}, {types[1], {}, std::span(bytes).subspan(bytes.size() / 2)}}};
  const auto plain = test::Interpret(*fold, inputs, 0, kElements);
  const auto tiled = test::Interpret(*fold, inputs, 0, kElements, kElements, 2);
  Require(test::Identical(plain[0], tiled[0]), "tiling changes no result");
  return true;
}

}  // namespace

const Target kTarget = {Seeds, Run};

}  // namespace warpfold::fuzz
