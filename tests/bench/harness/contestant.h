// Something that is timed: Warpfold, a peer, or a bare pass over memory.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tests/bench/harness/answer_key.h"
#include "tests/bench/harness/data.h"
#include "tests/bench/harness/timing.h"

namespace warpfold::bench {

// A case that a contestant has run once, and is ready to run again.
struct Entry {
  Answers answers;
  std::string method;  // How it does the work, if it says.

  // Runs the case several times with no pause, and gives the medians.
  std::function<absl::StatusOr<Timing>(int repeats)> time;
};

class Contestant {
 public:
  virtual ~Contestant() = default;

  virtual std::string name() const = 0;

  // The process whose threads do the work.
  virtual pid_t pid() const = 0;

  // UNIMPLEMENTED if it has no way to run the case.
  virtual absl::StatusOr<Entry> Enter(const Case& c, const Buffers& buffers) = 0;
};

// Remembers which buffers a contestant has a copy of.
class Copies {
 public:
  // Calls `copy` for each of the case's buffers that is new.
  absl::Status Update(const Case& c, const Buffers& buffers,
                      const std::function<absl::Status(int input, const Data&)>& copy) {
    for (int k = 0; k < std::ssize(c.inputs); ++k) {
      if (copied_[k].lock() == buffers[k]) continue;
      WF_RETURN_IF_ERROR(copy(k, *buffers[k]));
      copied_[k] = buffers[k];
    }
    return absl::OkStatus();
  }

 private:
  std::array<std::weak_ptr<const Data>, kMaxInputs> copied_;
};

}  // namespace warpfold::bench
