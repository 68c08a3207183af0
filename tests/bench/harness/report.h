// What a run has measured, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/reply.h"
#include "tests/bench/harness/timing.h"
#include "tests/bench/suite.h"

namespace warpfold::bench {

// One line of the table, before it is run.
struct Heat {
  enum Kind {
    kSuite,
    kSmall,    // A case of the suite at a smaller size.
    kTenfold,  // One with ten times its first extent. No peers run, and its rival is the original.
    kReproducible,  // Likewise, one with that option set.

    // These are not in the suite. Each has a target of its own, against the peers that it names.
    kCut,
    kTopK,
    kHistogram,

    kWorkload,
    kStatistic,  // Like a workload, but left out of their mean.
    kSearch,     // In no mean, since its targets depend on the number of queries.
    kSketch,     // No peers run, and its rival is a histogram.
  };

  Kind kind = kSuite;
  Case c;
  std::vector<Case> rivals;  // Warpfold also runs these, on the same buffers.
  std::string family;        // Of a workload or a statistic.
};

// How one contestant did in a heat.
struct Score {
  std::string name;
  std::string method;
  Timing seconds;
  double speedup = 1;  // The median, over the rounds, of its time divided by Warpfold's.
};

struct Row {
  Heat heat;
  Score own;
  std::optional<Score> memory;             // The plain read, or on a GPU the copy.
  std::optional<Score> baseline;           // Another build of the server, if it has the operation.
  std::vector<Score> peers;                // Those that can run the case, and got it right.
  std::optional<double> time_over_rivals;  // For each byte, against the slowest of them.
};

// How far the server's memory rose during a case, and during the same at ten times the length.
struct Scratch {
  std::string name;
  int64_t bytes = 0;
  int64_t tenfold_bytes = 0;
};

inline constexpr int kRandomShapes = 1000;

// How many kernels a new server compiled for kRandomShapes shapes.
struct KernelCount {
  std::string name;
  int64_t kernels = 0;
};

struct PeerInfo {
  std::string name;
  std::string version;
};

struct Report {
  bool on_gpu() const { return device.arch != "cpu"; }
  bool simulated() const { return device.model == "Warpfold simulator"; }

  // The clock that the targets go by.
  double Seconds(const Timing& timing) const { return on_gpu() ? timing.kernel : timing.call; }

  double GigabytesPerSecond(const Row& row, const Score& score) const {
    return static_cast<double>(InputBytes(row.heat.c)) / Seconds(score.seconds) / 1e9;
  }

  DeviceInfo device;
  int64_t bytes = 0;
  int rounds = 0;
  std::vector<PeerInfo> peers;
  std::string baseline;  // The path of another build of the server, or empty.
  std::vector<Row> rows;
  std::vector<double> compile_seconds;
  std::vector<Scratch> scratch;
  std::vector<KernelCount> kernel_counts;
  std::vector<std::string> failures;  // Wrong results and errors, but not missed targets.
};

}  // namespace warpfold::bench
