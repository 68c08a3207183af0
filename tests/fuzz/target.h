// What each fuzz target defines. libfuzzer_main.cc runs a target under libFuzzer, and
// seeded_main.cc runs it briefly in any build.
#pragma once

#include <random>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace warpfold::fuzz {

using Random = std::mt19937_64;

struct Target {
  // Inputs that the product must accept.
  std::vector<std::string> (*seeds)();

  // Gives whether the product accepted the input, and aborts if it broke a promise.
  bool (*run)(std::string_view input);

  // Optional. Changes an input in a way that respects its structure.
  void (*mutate)(std::string& input, Random& random) = nullptr;
};

extern const Target kTarget;

// Aborts unless `holds`.
void Require(bool holds, std::string_view promise,
             std::source_location place = std::source_location::current());

// Aborts unless `status` blames the input, in one line without control characters.
void RequireClearRefusal(const absl::Status& status);

template <typename T>
T Must(absl::StatusOr<T> result, std::source_location place = std::source_location::current()) {
  Require(result.ok(), result.status().ToString(), place);
  return *std::move(result);
}

// A number that is likely to lie at the edge of some check.
int64_t EdgyNumber(int64_t old, Random& random);

}  // namespace warpfold::fuzz
