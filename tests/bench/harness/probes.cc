#include "tests/bench/harness/probes.h"

#include <cmath>
#include <fstream>
#include <random>

#include "tests/bench/harness/served.h"

namespace warpfold::bench {
namespace {

absl::Status RunAndCheck(Served& served, const Case& c, const Buffers& buffers) {
  WF_ASSIGN_OR_RETURN(const Entry entry, served.Enter(c, buffers));
  return AnswerKey(c, buffers).Check(entry.answers, Accuracy::kDocumented);
}

absl::StatusOr<int64_t> PeakMemory(pid_t process) {
  std::ifstream status(absl::StrCat("/proc/", process, "/status"));
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  if (int64_t kibibytes = 0; status >> kibibytes) return kibibytes << 10;
  return absl::NotFoundError("/proc has no figure for peak memory");
}

// Lowers the peak to what is in use now.
absl::Status ResetPeakMemory(pid_t process) {
  if (std::ofstream(absl::StrCat("/proc/", process, "/clear_refs")) << "5" << std::flush) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("/proc does not let peak memory be reset");
}

// In a server of its own, where no earlier run has left freed memory that it could use unseen.
absl::StatusOr<int64_t> RiseInPeakMemory(const Case& c, const Buffers& buffers) {
  WF_ASSIGN_OR_RETURN(const auto served, Served::Start({}));
  WF_RETURN_IF_ERROR(served->Prepare(c, buffers));
  WF_RETURN_IF_ERROR(ResetPeakMemory(served->pid()));
  WF_ASSIGN_OR_RETURN(const int64_t before, PeakMemory(served->pid()));
  WF_RETURN_IF_ERROR(RunAndCheck(*served, c, buffers));
  WF_ASSIGN_OR_RETURN(const int64_t after, PeakMemory(served->pid()));
  return after - before;
}

Case RandomCase(const std::string& op, int64_t most_elements, std::mt19937& random) {
  std::uniform_real_distribution<double> fraction;
  Shape shape(1 + random() % 5);
  for (int64_t& extent : shape) {
    extent = static_cast<int64_t>(std::pow(most_elements, fraction(random)));
    most_elements /= extent;
  }
  std::ranges::shuffle(shape, random);

  std::vector<int64_t> axes;
  const uint64_t mask = 1 + random() % ((1U << shape.size()) - 1);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if ((mask >> axis & 1) != 0) axes.push_back(axis);
  }
  return {absl::StrCat(ShapeToString(shape), " over ", ShapeToString(axes)),
          {{DType::kF32, {shape}}},
          {{{.op = op}}, axes}};
}

}  // namespace

absl::StatusOr<Scratch> MeasureScratch(const Heat& tenfold, Buffers& buffers) {
  const Case& original = tenfold.rivals.front();
  Provide(tenfold.c, buffers);
  WF_ASSIGN_OR_RETURN(const int64_t bytes, RiseInPeakMemory(original, buffers));
  WF_ASSIGN_OR_RETURN(const int64_t tenfold_bytes, RiseInPeakMemory(tenfold.c, buffers));
  return Scratch{original.name, bytes, tenfold_bytes};
}

absl::StatusOr<KernelCount> CountKernels(const std::string& op, int64_t bytes, Buffers& buffers) {
  WF_ASSIGN_OR_RETURN(const auto served, Served::Start({}));
  const int64_t most_elements = bytes / SizeOf(DType::kF32);
  Provide({.inputs = {{DType::kF32, {{most_elements}}}}}, buffers);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run has the same shapes.
  for (int k = 0; k < kRandomShapes; ++k) {
    const Case c = RandomCase(op, most_elements, random);
    WF_RETURN_IF_ERROR(Within(c.name, RunAndCheck(*served, c, buffers)));
  }
  return KernelCount{op, std::ssize(served->compile_seconds())};
}

}  // namespace warpfold::bench
