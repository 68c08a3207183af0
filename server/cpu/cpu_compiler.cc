#include "server/cpu/cpu_compiler.h"

#include <oneapi/tbb/info.h>

#include "common/status.h"
#include "server/cpu/codegen/jit.h"
#include "server/cpu/drivers/driver.h"
#include "server/cpu/schedule.h"
#include "server/cpu/tuning.h"
#include "server/device/grouping/host_grouper.h"
#include "server/metrics/control_groups.h"

namespace warpfold {
namespace {

class CpuCompiler : public Compiler {
 public:
  explicit CpuCompiler(int threads) : threads_(threads) {}

  std::string arch() const override { return "cpu"; }
  HostAccess host_access() const override {
    return {.in_place_bytes = INT64_MAX, .immediate_copies = true, .host_reads_buffers = true};
  }
  const Grouper& grouper() const override { return grouper_; }

  // The device sets scratch aside for each of its queues, so few tasks ask for more.
  Cost Estimate(const Task& task) const override {
    if (task.brief()) return {.immediate = true};
    constexpr double kVectorsPerSecond = 1e10;  // Two a cycle at 5 GHz.
    // A sprawling fold is compiled without optimisation, in narrow vectors that live in memory.
    const double lanes = task.fold.sprawling() ? 2 : 8;
    return {task.operations() / (kVectorsPerSecond * lanes * threads_),
            cpu::ExtraScratchBytes(task, threads_)};
  }

  bool SharesPass(const Task& task) const override { return cpu::CompanionGains(task); }

  bool PrefersFold(const Task& selection) const override {
    return cpu::FoldSelectsFaster(selection);
  }

  Outline Describe(const Task& task) const override {
    const cpu::Schedule schedule = cpu::MakeSchedule(task);
    const cpu::Variant& variant = schedule.variant;
    std::string key =
        absl::StrCat("cpu ", static_cast<int>(variant.form), " ", variant.lanes, " ", variant.tile,
                     " ", variant.streams, " ", variant.parts, variant.joins_lanes,
                     variant.steps_back, " ", variant.read_once.to_ulong(), " ");
    if (variant.table) absl::StrAppend(&key, "table ", *variant.table, variant.f32_values, " ");
    if (variant.pairs) absl::StrAppend(&key, "pairs ", variant.row_inputs, " ");
    if (variant.runs)
      absl::StrAppend(&key, "runs ", *variant.runs, variant.run_per_lane, variant.many_groups,
                      Name(variant.id_type), " ");
    for (const cpu::Access access : variant.access)
      key += static_cast<char>('0' + static_cast<int>(access));
    key += task.fold.key();
    if (task.companion) key += task.companion->key();
    return {schedule.strategy, schedule.strips * schedule.slices, variant.lanes, schedule.slices,
            std::move(key)};
  }

  std::vector<Explanation::Argument> Arguments(const Task& task) const override {
    std::vector<Explanation::Argument> arguments = FoldArguments(task.fold);
    arguments.insert(arguments.end(), {{"states", "u8*"},
                                       {"count", "i64"},
                                       {"depth", "i64"},
                                       {"origin", "i64[5]"},
                                       {"across", "i64[5]"},
                                       {"along", "i64[5]"},
                                       {"elements", "i64"}});
    return arguments;
  }

  absl::StatusOr<std::string> List(const Task& task, Listing listing) const override {
    const cpu::Variant variant = cpu::TunedFor(cpu::HostCpuName(), cpu::MakeSchedule(task).variant);
    if (listing == Listing::kSource) return cpu::ListIr(task, variant);
    if (listing == Listing::kAssembly) return cpu::ListAssembly(task, variant);
    return Invalid("the CPU has no PTX; ask for source or assembly, or for an arch such as sm_90");
  }

 private:
  const int threads_;
  const HostGrouper grouper_{{.shared_with_host = true, .scatters = true}};
};

}  // namespace

int UsableCores() { return CoresWithinQuota(tbb::info::default_concurrency()); }

absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler(int threads) {
  return std::make_unique<CpuCompiler>(threads == 0 ? UsableCores() : threads);
}

}  // namespace warpfold
