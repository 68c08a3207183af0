// Finds races on shared memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace warpfold::sim {

// Two threads race if they touch one byte between the same two barriers and either writes it. That
// rule does not depend on the order in which the threads happened to run.
class RaceDetector {
 public:
  explicit RaceDetector(size_t size) : bytes_(size) {}

  // Orders all earlier accesses before all later ones.
  void Barrier() { ++interval_; }

  // Records an access, and returns a thread that it races with.
  std::optional<unsigned> Access(unsigned thread, size_t offset, size_t size, bool write) {
    for (Byte& byte : std::span(bytes_).subspan(offset, size)) {
      if (byte.interval != interval_) byte = {.interval = interval_, .first = thread};
      if (thread != byte.first) byte.second = thread;
      byte.written |= write;
      if (byte.written && byte.second) return thread == byte.first ? *byte.second : byte.first;
    }
    return std::nullopt;
  }

 private:
  // Who has touched a byte in the latest interval in which anyone did.
  struct Byte {
    uint64_t interval = 0;
    unsigned first = 0;
    std::optional<unsigned> second;
    bool written = false;
  };

  uint64_t interval_ = 1;
  std::vector<Byte> bytes_;
};

}  // namespace warpfold::sim
