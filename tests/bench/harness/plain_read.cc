#include "tests/bench/harness/plain_read.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

namespace warpfold::bench {
namespace {

using Bytes = std::span<const std::byte>;

constexpr size_t kLine = 64;
constexpr size_t kGrainLines = 4096;

// A thread reads `streams` parts of its range at once, which keeps more loads in flight.
struct Way {
  size_t streams;
  size_t prefetch_bytes;  // How far ahead, or 0 to leave it to the hardware.
  bool once = false;      // Whether a prefetch says that the caches need not keep the line.
};

constexpr std::array<Way, 8> kWays = {
    {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {1, 2048}, {2, 1024}, {4, 512}, {1, 4096, true}}};

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
uint64_t
ReadLines(const std::byte* first, size_t lines, Way way) {
  using Vector __attribute__((vector_size(kLine / 2))) = uint64_t;
  Vector sum = {};
  const auto read = [&](const std::byte* line) __attribute__((always_inline)) {
    Vector low;
    Vector high;
    std::memcpy(&low, line, sizeof(low));
    std::memcpy(&high, line + sizeof(low), sizeof(high));
    sum ^= low ^ high;
  };
  const size_t part = lines / way.streams * kLine;
  for (size_t at = 0; at < part; at += kLine) {
    for (size_t stream = 0; stream < way.streams; ++stream) {
      const std::byte* line = first + stream * part + at;
      if (way.once) {
        __builtin_prefetch(line + way.prefetch_bytes, /*for reading*/ 0, /*locality*/ 0);
      } else if (way.prefetch_bytes > 0) {
        __builtin_prefetch(line + way.prefetch_bytes);
      }
      read(line);
    }
  }
  for (size_t at = part * way.streams; at < lines * kLine; at += kLine) read(first + at);
  return sum[0] ^ sum[1] ^ sum[2] ^ sum[3];
}

// The last line is read whole, as a Data allows.
uint64_t Read(const std::vector<Bytes>& buffers, Way way) {
  uint64_t sum = 0;
  for (const Bytes bytes : buffers) {
    sum ^= tbb::parallel_reduce(
        tbb::blocked_range<size_t>(0, (bytes.size() + kLine - 1) / kLine, kGrainLines), uint64_t{0},
        [&](const auto& lines, uint64_t so_far) {
          return so_far ^ ReadLines(&bytes[lines.begin() * kLine], lines.size(), way);
        },
        std::bit_xor());
  }
  return sum;
}

// Every way must find the same sum, which shows that it read everything.
absl::StatusOr<Timing> TimeRead(const std::vector<Bytes>& buffers, Way way, uint64_t sum) {
  const double start = Now();
  if (Read(buffers, way) != sum) return absl::DataLossError("two plain reads disagree");
  const double seconds = Now() - start;
  return Timing{seconds, seconds};
}

class PlainRead : public Contestant {
 public:
  std::string name() const override { return "read"; }
  pid_t pid() const override { return getpid(); }

  absl::StatusOr<Entry> Enter(const Case& c, const Buffers& buffers) override {
    constexpr int kTrials = 3;
    std::vector<Bytes> spans(c.inputs.size());
    for (size_t k = 0; k < spans.size(); ++k) {
      spans[k] = buffers[k]->bytes().first(BufferBytes(c.inputs[k]));
    }
    const uint64_t sum = Read(spans, kWays[0]);

    Way best = kWays[0];
    double least = INFINITY;
    for (int trial = 0; trial < kTrials; ++trial) {
      for (const Way way : kWays) {
        WF_ASSIGN_OR_RETURN(const Timing timing, TimeRead(spans, way, sum));
        if (timing.call < least) std::tie(best, least) = std::pair(way, timing.call);
      }
    }
    return Entry{.method = absl::StrCat(best.streams, " streams, prefetch ", best.prefetch_bytes,
                                        best.once ? ", non-temporal" : ""),
                 .time = [=](int repeats) {
                   return MedianOf(repeats, [&] { return TimeRead(spans, best, sum); });
                 }};
  }
};

}  // namespace

std::unique_ptr<Contestant> MakePlainRead() { return std::make_unique<PlainRead>(); }

}  // namespace warpfold::bench
