// What a case's results must be, from plain loops in long double.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tests/bench/harness/data.h"

namespace warpfold::bench {

// What a reduction of the suite asks, in one word: its operation, "count_positive" for the filtered
// count, and for a caller's fold the built-in that gives the same answer.
std::string Question(const Reduction& reduction);

// The elements in each of a case's results, which all have one shape.
int64_t Outputs(const Case& c);

// The outputs that are checked, in row-major order: the first, the last and some between.
std::vector<int64_t> Picks(const Case& c);

// For each reduction in turn: the number of elements in its result, then those that are picked.
using Answers = std::vector<double>;

enum class Accuracy {
  kDocumented,  // The bounds of docs/reductions.md.
  kLoose,       // Enough for a peer that adds floats one by one, in their own precision.
};

class AnswerKey {
 public:
  AnswerKey(const Case& c, const Buffers& buffers);

  absl::Status Check(const Answers& answers, Accuracy accuracy) const;

 private:
  struct Expected {
    std::string what;
    double value = 0;
    double documented_error = 0;
    double loose_error = 0;
  };

  std::vector<Expected> expected_;
};

}  // namespace warpfold::bench
