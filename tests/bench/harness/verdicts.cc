#include "tests/bench/harness/verdicts.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

namespace warpfold::bench {
namespace {

using enum Verdict::Bound;

struct Figure {
  std::string name;
  double value;
};
using Figures = std::vector<Figure>;

// `measure` gives nothing for a row that it does not apply to.
Figures Collect(const Report& report, Heat::Kind kind,
                const std::function<std::optional<double>(const Row&)>& measure) {
  Figures figures;
  for (const Row& row : report.rows) {
    if (row.heat.kind != kind) continue;
    if (const std::optional<double> value = measure(row)) {
      figures.push_back({row.heat.c.name, *value});
    }
  }
  return figures;
}

Figures OverPeers(const Report& report, bool headline_only) {
  return Collect(report, Heat::kSuite, [&](const Row& row) {
    return row.heat.c.headline || !headline_only ? OverBestPeer(row) : std::nullopt;
  });
}

Figures OverMemory(const Report& report, const std::vector<Target>& targets) {
  return Collect(report, Heat::kSuite, [&](const Row& row) -> std::optional<double> {
    if (!row.memory || std::ranges::count(targets, row.heat.c.target) == 0) return std::nullopt;
    return row.memory->speedup;
  });
}

Verdict Each(std::string target, Verdict::Bound bound, double limit, const Figures& figures) {
  const auto worse = [&](double a, double b) { return bound == kAtLeast ? a < b : a > b; };
  Verdict verdict = {std::move(target), bound, limit};
  for (const auto& [name, value] : figures) {
    ++verdict.cases;
    if (worse(value, limit)) verdict.misses.push_back(name);
    if (!verdict.figure || worse(value, *verdict.figure)) {
      verdict.figure = value;
      verdict.worst = name;
    }
  }
  if (figures.empty()) {
    verdict.outcome = "not measured";
  } else {
    verdict.outcome = verdict.misses.empty() ? "met" : "MISSED";
  }
  return verdict;
}

// For one figure that stands for all of `values`.
Verdict Overall(std::string target, Verdict::Bound bound, double limit,
                const std::vector<double>& values,
                double (*summarize)(const std::vector<double>&)) {
  Verdict verdict = Each(std::move(target), bound, limit,
                         values.empty() ? Figures() : Figures{{"", summarize(values)}});
  verdict.cases = static_cast<int>(values.size());
  verdict.misses.clear();
  return verdict;
}

double GeometricMean(const std::vector<double>& values) {
  double logarithms = 0;
  for (const double value : values) logarithms += std::log(value);
  return std::exp(logarithms / static_cast<double>(values.size()));
}

Verdict MeanOverPeers(const Report& report, bool headline_only, double limit) {
  std::vector<double> values;
  for (const Figure& figure : OverPeers(report, headline_only)) values.push_back(figure.value);
  return Overall(absl::StrCat("speed over the best peer, geometric mean of ",
                              headline_only ? "17 common folds" : "32 folds"),
                 kAtLeast, limit, values, GeometricMean);
}

// Every case at full size that a peer runs but the searches, and then the workloads: together, and
// by family.
std::vector<Verdict> WorkloadVerdicts(const Report& report, double mean) {
  Figures whole;
  std::vector<double> all;
  std::vector<double> workloads;
  std::map<std::string, std::vector<double>> families;
  for (const Row& row : report.rows) {
    const std::optional<double> speedup = OverBestPeer(row);
    if (!speedup || row.heat.kind == Heat::kSmall || row.heat.kind == Heat::kSearch) continue;
    whole.push_back({row.heat.c.name, *speedup});
    all.push_back(*speedup);
    if (row.heat.kind == Heat::kWorkload) workloads.push_back(*speedup);
    if (!row.heat.family.empty()) families[row.heat.family].push_back(*speedup);
  }
  std::vector<Verdict> verdicts = {
      Each("speed over the best peer, every case", kAtLeast, 0.9, whole),
      Overall("geometric mean of every case", kAtLeast, 1.5, all, GeometricMean),
      Overall("geometric mean of the workloads", kAtLeast, mean, workloads, GeometricMean)};
  for (const auto& [family, values] : families) {
    verdicts.push_back(Overall("geometric mean of " + family, kAtLeast, 1, values, GeometricMean));
  }
  return verdicts;
}

// The speed of the cases with these names, over that of the plain read or the copy.
Figures NamedOverMemory(const Report& report, const std::vector<std::string>& names) {
  Figures figures;
  for (const Row& row : report.rows) {
    if (!row.memory || std::ranges::count(names, row.heat.c.name) == 0) continue;
    figures.push_back({row.heat.c.name, row.memory->speedup});
  }
  return figures;
}

Figures NamedOverPeers(const Report& report, const std::vector<std::string>& names) {
  return Collect(report, Heat::kStatistic, [&](const Row& row) {
    return std::ranges::count(names, row.heat.c.name) > 0 ? OverBestPeer(row) : std::nullopt;
  });
}

// Few queries are bound by memory, and many by arithmetic, where f64 has half of f32's rate and a
// distance needs two operations for a dot's one.
std::vector<Verdict> SearchVerdicts(const Report& report) {
  constexpr int64_t kMany = 64;
  const auto among = [&](std::vector<std::string> ops, bool fast, bool many, const auto& measure) {
    return Collect(report, Heat::kSearch, [&](const Row& row) -> std::optional<double> {
      const Reduction& score = row.heat.c.spec.reductions.front();
      if (std::ranges::count(ops, score.op) == 0 || score.fast != fast) return std::nullopt;
      if ((row.heat.c.inputs[1].layout.shape[0] >= kMany) != many) return std::nullopt;
      return measure(row);
    });
  };
  const auto share_of_either = [](const Row& row) -> std::optional<double> {
    const std::optional<double> speedup = OverBestPeer(row);
    if (!speedup || !row.memory) return std::nullopt;
    return std::max(*speedup / 1.5, row.memory->speedup / 0.85);
  };
  const std::vector<std::string> products = {"dot", "cosine_similarity"};
  return {
      Each("search, few fast dots: share of 1.5 x peers or 0.85 x read", kAtLeast, 1,
           among(products, true, false, share_of_either)),
      Each("search over the best peer: many fast dots", kAtLeast, 0.8,
           among(products, true, true, OverBestPeer)),
      Each("search over the best peer: many dots", kAtLeast, 0.4,
           among(products, false, true, OverBestPeer)),
      Each("search over the best peer: many fast euclideans", kAtLeast, 0.4,
           among({"euclidean"}, true, true, OverBestPeer)),
      Each("search over the best peer: many euclideans", kAtLeast, 0.2,
           among({"euclidean"}, false, true, OverBestPeer)),
      Each("search over torch.cdist: manhattan", kAtLeast, 3,
           among({"manhattan"}, false, true, OverBestPeer)),
  };
}

// Noise alone moves a ratio by about a twentieth.
Verdict BaselineVerdict(const Report& report) {
  constexpr double kWithinNoise = 0.95;
  Figures figures;
  for (const Row& row : report.rows) {
    if (row.baseline) figures.push_back({row.heat.c.name, row.baseline->speedup});
  }
  return Each("speed over the baseline, every case", kAtLeast, kWithinNoise, figures);
}

std::vector<Verdict> CpuVerdicts(const Report& report) {
  const Figures growth = Collect(report, Heat::kTenfold, [](const Row& row) {
    return 100 * std::abs(*row.time_over_rivals - 1);
  });
  Figures scratch;
  Figures scratch_share;  // An exact selection has no bounded state.
  for (const auto& [name, bytes, tenfold_bytes] : report.scratch) {
    if (name.starts_with("median/")) {
      const double input = 10 * static_cast<double>(report.bytes);
      scratch_share.push_back({name, 100 * static_cast<double>(tenfold_bytes) / input});
    } else {
      scratch.push_back({name, static_cast<double>(tenfold_bytes - bytes) / (1 << 20)});
    }
  }
  Figures kernels;
  for (const auto& [name, count] : report.kernel_counts) {
    kernels.push_back({name, static_cast<double>(count)});
  }
  std::vector<double> compile_ms = report.compile_seconds;
  for (double& time : compile_ms) time *= 1e3;

  return {
      Each("speed over the best peer", kAtLeast, 0.95, OverPeers(report, false)),
      MeanOverPeers(report, true, 2.5),
      MeanOverPeers(report, false, 2.5),
      Each("speed over a plain read: sum, dot, count", kAtLeast, 0.85,
           OverMemory(report, {Target::kSum, Target::kDotOrCount})),
      Each("speed over a plain read: min, max", kAtLeast, 0.8,
           OverMemory(report, {Target::kExtreme})),
      Each("speed over a plain read: var, argmax, fused", kAtLeast, 0.6,
           OverMemory(report, {Target::kStatistic})),
      Each("change in time per byte at ten times the size, %", kAtMost, 20, growth),
      // The kernel counts resident pages in batches, so less than this cannot be told from none.
      Each("more scratch at ten times the length, MiB", kAtMost, 1, scratch),
      Overall("cold compile, median ms", kAtMost, 100, compile_ms,
              [](const std::vector<double>& times) { return Median(times); }),
      Each("kernels for 1,000 random shapes", kAtMost, 40, kernels),
      Each("time of a reproducible sum over the default's", kAtMost, 2.5,
           Collect(report, Heat::kReproducible,
                   [](const Row& row) { return row.time_over_rivals; })),
      Each("speed over the best peer: segment and group sums", kAtLeast, 1.5,
           Collect(report, Heat::kCut, OverBestPeer)),
      Each("speed over the best peer: corr", kAtLeast, 3, NamedOverPeers(report, {"corr/whole"})),
      Each("time of a sketch over a histogram's", kAtMost, 2,
           Collect(report, Heat::kSketch, [](const Row& row) { return row.time_over_rivals; })),
      Each("speed over torch.topk", kAtLeast, 3, Collect(report, Heat::kTopK, OverBestPeer)),
      Each("speed over the best peer: median of a vector", kAtLeast, 10,
           NamedOverPeers(report, {"median/vector"})),
      Each("speed over the best peer: medians of rows and columns", kAtLeast, 4,
           NamedOverPeers(report, {"median/rows_of_1000", "median/columns"})),
      Each("scratch of a median at ten times the size, % of input", kAtMost, 10, scratch_share),
      Each("speed over numpy.histogram", kAtLeast, 3,
           Collect(report, Heat::kHistogram, OverBestPeer)),
      Each("speed over a plain read: top-k of a vector", kAtLeast, 0.7,
           NamedOverMemory(report, {"topk/10"})),
      Each("speed over a plain read: histogram of a vector", kAtLeast, 0.25,
           NamedOverMemory(report, {"histogram/256"})),
      Each("speed over a plain read: bf16 norm2 and dot", kAtLeast, 0.6,
           NamedOverMemory(report, {"norm2/bf16_rows_of_768", "dot/bf16_rows_of_768"})),
  };
}

std::vector<Verdict> GpuVerdicts(const Report& report) {
  const Figures over_cub =
      Collect(report, Heat::kSuite, [](const Row& row) -> std::optional<double> {
        const auto cub = std::ranges::find(row.peers, "cub", &Score::name);
        if (cub == row.peers.end() || !row.heat.c.name.starts_with("sum/whole")) return {};
        return cub->speedup;
      });
  return {
      Each("speed over copy bandwidth: sum", kAtLeast, 0.9, OverMemory(report, {Target::kSum})),
      Each("speed over CUB: whole-tensor sum", kAtLeast, 0.97, over_cub),
      Each("speed over the best peer", kAtLeast, 0.95, OverPeers(report, false)),
      MeanOverPeers(report, true, 1.5),
      MeanOverPeers(report, false, 1.5),
      Each("speed over copy bandwidth: top-k, histogram of a vector", kAtLeast, 0.7,
           NamedOverMemory(report, {"topk/10", "histogram/256"})),
  };
}

}  // namespace

std::optional<double> OverBestPeer(const Row& row) {
  std::optional<double> least;
  for (const Score& peer : row.peers) {
    least = std::min(peer.speedup, least.value_or(peer.speedup));
  }
  return least;
}

std::vector<Verdict> Judge(const Report& report) {
  std::vector<Verdict> verdicts = report.on_gpu() ? GpuVerdicts(report) : CpuVerdicts(report);
  for (Verdict& verdict : WorkloadVerdicts(report, report.on_gpu() ? 1.5 : 4)) {
    verdicts.push_back(std::move(verdict));
  }
  if (!report.on_gpu()) std::ranges::move(SearchVerdicts(report), std::back_inserter(verdicts));
  if (!report.baseline.empty()) verdicts.push_back(BaselineVerdict(report));
  for (Verdict& verdict : verdicts) {
    if (report.simulated() && verdict.figure) verdict.outcome = "simulated";
  }
  return verdicts;
}

}  // namespace warpfold::bench
