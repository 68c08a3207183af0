// Kernel speed on 256 MiB (1 GiB on a GPU), with each result checked before it is timed.
//
// A case is timed in turn with its yardsticks, and reports the median of the ratios, so that a
// noisy machine moves both sides alike.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <string_view>

#include "common/status.h"
#include "server/cpu/cpu_device.h"
#include "server/engine/engine.h"
#include "tests/bench/plain_read.h"

#ifdef WARPFOLD_HAVE_CUDA
#include "server/cuda/cuda_device.h"
#endif

namespace warpfold::bench {
namespace {

constexpr int kRounds = 21;

// The answer of one reduction for the elements of one output.
using Reference = double (*)(const std::vector<double>&);

double Sum(const std::vector<double>& x) {
  long double sum = 0;
  for (const double v : x) sum += v;
  return static_cast<double>(sum);
}
double Mean(const std::vector<double>& x) { return Sum(x) / static_cast<double>(x.size()); }
double Min(const std::vector<double>& x) { return std::ranges::min(x); }
double Max(const std::vector<double>& x) { return std::ranges::max(x); }
double ArgMax(const std::vector<double>& x) {
  return static_cast<double>(std::ranges::max_element(x) - x.begin());
}
double Positives(const std::vector<double>& x) {
  return static_cast<double>(std::ranges::count_if(x, [](double v) { return v > 0; }));
}
double Var(const std::vector<double>& x) {
  std::vector<double> squares = x;
  for (const double mean = Mean(x); double& v : squares) v = (v - mean) * (v - mean);
  return Mean(squares);
}
double LogSumExp(const std::vector<double>& x) {
  std::vector<double> powers = x;
  for (double& v : powers) v = std::exp(v);
  return std::log(Sum(powers));
}

struct Question {
  Reduction reduction;
  Reference reference;
};

// Questions about one axis of a matrix with `columns` columns.
struct Case {
  std::string name;
  int64_t columns;
  int64_t axis;
  std::vector<Question> questions;
  std::vector<Question> rivals = {};  // Each is timed alone, and the slowest is a second yardstick.
};

std::vector<Case> Cases() {
  const Question sum = {{.op = "sum"}, Sum};
  const Question max = {{.op = "max"}, Max};
  const Question var = {{.op = "var"}, Var};
  const Question argmax = {{.op = "argmax"}, ArgMax};
  const std::vector<Question> statistics = {{{.op = "min"}, Min}, max, {{.op = "mean"}, Mean}, var};
  const Question own_sum = {
      {.fold = FoldSpec{{{"s", DType::kF64, "0", "x", "a.s + b.s"}}, "f32(s)"}}, Sum};
  const Question own_max = {
      {.fold = FoldSpec{{{"m", DType::kF32, "-inf", "x", "max(a.m, b.m)"}}, "m"}}, Max};
  return {
      {"sum/whole", 1, 0, {sum}},
      {"sum/rows", 8192, 1, {sum}},
      {"sum/columns", 8192, 0, {sum}},
      {"sum/rows_of_4", 4, 1, {sum}},
      {"sum/4_columns", 4, 0, {sum}},
      {"sum/128_columns", 128, 0, {sum}},
      {"max/rows", 8192, 1, {max}},
      {"argmax/rows", 8192, 1, {argmax}},
      {"argmax/columns", 8192, 0, {argmax}},
      {"var/rows", 8192, 1, {var}},
      {"var/columns", 8192, 0, {var}},
      {"logsumexp/rows", 8192, 1, {{{.op = "logsumexp"}, LogSumExp}}},
      {"count_where/whole", 1, 0, {{{.op = "count", .where = "x > 0"}, Positives}}},
      {"min_max_mean_var/rows", 8192, 1, statistics, statistics},
      {"min_max_mean_var/columns", 8192, 0, statistics, statistics},
      {"own_fold_sum/rows", 8192, 1, {own_sum}, {sum}},
      {"own_fold_max/rows", 8192, 1, {own_max}, {max}},
  };
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Bench {
 public:
  explicit Bench(std::vector<std::unique_ptr<Device>> devices)
      : on_cpu_(devices.front()->info().name == "cpu"),
        data_(size_t{1} << (on_cpu_ ? 26 : 28)),
        engine_(std::move(devices), metrics_, {.max_result_bytes = int64_t{1} << 30}) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::ranges::generate(data_, [&] { return normal(random); });
  }

  bool failed() const { return failed_; }

  void Run(benchmark::State& state, const Case& c) {
    const absl::Status status = Measure(state, c);
    if (status.ok()) return;
    failed_ = true;
    state.SkipWithError(status.ToString().c_str());
  }

 private:
  absl::StatusOr<Reply> Ask(const Case& c, const std::vector<Question>& questions) {
    ReduceSpec spec = {.axes = {{c.axis}}};
    for (const Question& question : questions) spec.reductions.push_back(question.reduction);
    const Layout layout = {{std::ssize(data_) / c.columns, c.columns}};
    return engine_.Reduce({{DType::kF32, layout, std::as_bytes(std::span(data_))}}, spec);
  }

  absl::StatusOr<double> Seconds(const Case& c, const std::vector<Question>& questions) {
    WF_ASSIGN_OR_RETURN(const Reply reply, Ask(c, questions));
    return reply.execution.seconds.kernel;
  }

  // Compares the first and the last output with plain loops.
  absl::Status Verify(const Case& c, const Reply& reply) const {
    const int64_t rows = std::ssize(data_) / c.columns;
    const auto [outputs, length] =
        c.axis == 0 ? std::pair(c.columns, rows) : std::pair(rows, c.columns);
    for (const int64_t output : {int64_t{0}, outputs - 1}) {
      std::vector<double> elements(length);
      for (int64_t k = 0; k < length; ++k) {
        elements[k] = data_[c.axis == 0 ? k * c.columns + output : output * c.columns + k];
      }
      for (size_t k = 0; k < c.questions.size(); ++k) {
        const TensorView result = reply.results[k].tensor.view();
        const double got =
            ToDouble(ReadElement(result.dtype, &result.bytes[output * SizeOf(result.dtype)]));
        const double wanted = c.questions[k].reference(elements);
        if (std::abs(got - wanted) <= (IsFloat(result.dtype) ? 1e-6 * std::abs(wanted) : 0))
          continue;
        return absl::InternalError(
            absl::StrCat(reply.results[k].label, " gave ", got, ", not ", wanted));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Measure(benchmark::State& state, const Case& c) {
    WF_ASSIGN_OR_RETURN(const Reply first, Ask(c, c.questions));
    WF_RETURN_IF_ERROR(Verify(c, first));
    state.SetLabel(first.execution.strategy);

    const std::span bytes = std::as_bytes(std::span(data_));
    std::map<std::string, std::vector<double>> figures;
    while (state.KeepRunning()) {
      WF_ASSIGN_OR_RETURN(const double seconds, Seconds(c, c.questions));
      state.SetIterationTime(seconds);
      figures["GB/s"].push_back(static_cast<double>(bytes.size()) / seconds / 1e9);
      if (on_cpu_) {
        Stopwatch stopwatch;
        benchmark::DoNotOptimize(PlainRead(bytes));
        figures["%read"].push_back(100 * stopwatch.Lap() / seconds);
      }
      double slowest = 0;
      for (const Question& rival : c.rivals) {
        WF_ASSIGN_OR_RETURN(const double alone, Seconds(c, {rival}));
        slowest = std::max(slowest, alone);
      }
      if (!c.rivals.empty()) figures["time/slowest_builtin"].push_back(seconds / slowest);
    }
    for (const auto& [name, values] : figures) state.counters[name] = Median(values);
    return absl::OkStatus();
  }

  bool on_cpu_;
  bool failed_ = false;
  std::vector<float> data_;
  Metrics metrics_;
  Engine engine_;
};

absl::StatusOr<std::vector<std::unique_ptr<Device>>> Open(
    const std::vector<std::string_view>& flags) {
  const auto names = [&](std::string_view device) {
    return flags == std::vector<std::string_view>{"--device", device} ||
           (flags.size() == 1 && flags[0] == "--device=" + std::string(device));
  };
#ifdef WARPFOLD_HAVE_CUDA
  if (names("cuda")) return OpenCudaDevices({.ordinals = {0}});
#endif
  if (!flags.empty() && !names("cpu")) {
    return Invalid(
        "usage: warpfold-bench [--device cpu|cuda] [--benchmark_...]; cuda needs a CUDA build");
  }
  std::vector<std::unique_ptr<Device>> devices;
  WF_ASSIGN_OR_RETURN(devices.emplace_back(), OpenCpuDevice(0));
  return devices;
}

int Main(const std::vector<std::string_view>& flags) {
  auto devices = Open(flags);
  if (!devices.ok()) {
    std::fprintf(stderr, "%s\n", devices.status().ToString().c_str());
    return 2;
  }
  const DeviceInfo device = devices->front()->info();
  std::printf("device: %s %s %s\n", device.name.c_str(), device.model.c_str(), device.arch.c_str());
  Bench bench(*std::move(devices));
  for (const Case& c : Cases()) {
    benchmark::RegisterBenchmark(c.name.c_str(),
                                 [&bench, c](benchmark::State& state) { bench.Run(state, c); })
        ->Iterations(device.name == "cpu" ? kRounds : kRounds / 3)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
  return benchmark::RunSpecifiedBenchmarks() == 0 || bench.failed() ? 1 : 0;
}

}  // namespace
}  // namespace warpfold::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  return warpfold::bench::Main({argv + 1, argv + argc});
}
