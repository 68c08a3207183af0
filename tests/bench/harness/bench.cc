// warpfold-bench: the suite through a real server, beside the installed peers and bare memory.

#include <fnmatch.h>

#include <CLI/CLI.hpp>
#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/str_join.h"
#include "tests/bench/harness/heats.h"
#include "tests/bench/harness/output.h"
#include "tests/bench/harness/peer.h"
#include "tests/bench/harness/plain_read.h"
#include "tests/bench/harness/probes.h"
#include "tests/bench/harness/race.h"
#include "tests/bench/harness/served.h"

namespace warpfold::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

struct Flags {
  bool Selects(const std::string& name, bool workload) const {
    const auto matches = [&](const std::string& pattern) {
      return pattern == "workloads" ? workload : fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    };
    return std::ranges::any_of(only, matches) && std::ranges::none_of(skip, matches);
  }

  std::vector<std::string> only = {"*"};
  std::vector<std::string> skip;
  bool list = false;
  std::string device = "cpu";
  int64_t bytes = 0;
  int rounds = 15;
  double seconds = HUGE_VAL;
  std::vector<std::string> peers = {"numpy", "torch", "jax", "faiss", "cupy", "cub"};
  std::string python = "python3";
  std::string baseline;
  std::string out;
};

void DeclareFlags(CLI::App& app, Flags& flags) {
  app.add_option("pattern", flags.only,
                 "What to run, as in 'sum/*', '*@10x' or workloads; by default all");
  app.add_option("--skip", flags.skip, "Patterns to leave out")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--list", flags.list, "Prints the names that would run");
  app.add_option("--device", flags.device)
      ->check(CLI::IsMember({"cpu", "cuda", "simulator"}))
      ->capture_default_str();
  app.add_option("--size", flags.bytes, "A power of two; by default 256MiB, or 1GiB for cuda")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->check(CLI::Range(int64_t{4} << 10, int64_t{64} << 30));
  app.add_option("--rounds", flags.rounds)->check(CLI::Range(1, 1000))->capture_default_str();
  app.add_option("--seconds", flags.seconds, "No case starts after this long, and the run fails")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--peers", flags.peers, "Those to look for; by default all for the device")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"none", "numpy", "torch", "jax", "faiss", "cupy", "cub"}));
  app.add_option("--python", flags.python, "The interpreter that has the peers")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->capture_default_str();
  app.add_option("--baseline", flags.baseline, "Another build's warpfold-server, to race as well")
      ->check(CLI::ExistingFile);
  app.add_option("--out", flags.out, "A folder for bench.txt, bench.json and bench.svg")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

// What the flags select.
struct Programme {
  std::vector<std::string> names;
  std::vector<Heat> heats;
  std::vector<Heat> scratch;
  std::vector<std::string> random_shapes;  // Operations.
};

// All but the suite's folds and their variations.
bool IsWorkload(const Heat& heat) {
  return heat.kind == Heat::kCut || heat.kind == Heat::kTopK || heat.kind == Heat::kHistogram ||
         heat.kind == Heat::kWorkload || heat.kind == Heat::kStatistic ||
         heat.kind == Heat::kSketch || heat.kind == Heat::kSearch;
}

Programme Select(const Flags& flags) {
  Programme programme;
  const auto offer = [&](const std::string& name, const auto& item, auto& list,
                         bool workload = false) {
    if (!flags.Selects(name, workload)) return;
    programme.names.push_back(name);
    list.push_back(item);
  };
  const std::vector<Heat> heats = Heats(flags.bytes);
  for (const Heat& heat : heats) {
    offer(heat.c.name, heat, programme.heats, IsWorkload(heat));
  }
  if (flags.device != "cpu") return programme;

  for (const Heat& heat : heats) {
    // The first extent is the one that grows.
    if (heat.kind != Heat::kTenfold || heat.c.spec.axes->front() != 0) continue;
    offer("scratch/" + heat.rivals.front().name, heat, programme.scratch);
  }
  for (const std::string op : {"sum", "argmax"}) offer("shapes/" + op, op, programme.random_shapes);
  return programme;
}

fs::path Beside(const char* name) {
  return fs::read_symlink("/proc/self/exe").replace_filename(name);
}

// Null if it does not start, which is a failure unless it is just not installed.
std::unique_ptr<Peer> TryPeer(const std::string& name, const std::vector<std::string>& command,
                              Report& report) {
  absl::StatusOr<std::unique_ptr<Peer>> peer = Peer::Start(name, command);
  if (peer.ok()) return *std::move(peer);
  if (absl::IsUnimplemented(peer.status())) {
    std::cout << "without " << name << ": " << peer.status().message() << "\n";
  } else {
    report.failures.push_back(absl::StrCat(name, ": ", peer.status().message()));
  }
  return nullptr;
}

Field Assemble(Served& served, const Flags& flags, Report& report) {
  Field field = {served};
  const auto invite = [&](const std::string& name, const std::vector<std::string>& command) {
    if (std::ranges::count(flags.peers, name) == 0) return;
    if (std::unique_ptr<Peer> peer = TryPeer(name, command, report)) {
      report.peers.push_back({name, peer->version()});
      field.peers.push_back(std::move(peer));
    }
  };
  const std::string script = Beside("warpfold-bench-peers.py");
  const std::string cuda = Beside("warpfold-bench-cuda");
  if (!report.on_gpu()) {
    field.memory = MakePlainRead();
    for (const char* name : {"numpy", "torch", "jax", "faiss"})
      invite(name, {flags.python, script, name});
  } else if (report.simulated()) {
    const std::string driver = "LD_LIBRARY_PATH=" + Beside("../sim").string();
    field.memory = TryPeer("copy", {"env", driver, cuda, "copy"}, report);
  } else {
    field.memory = TryPeer("copy", {cuda, "copy"}, report);
    invite("torch", {flags.python, script, "torch-cuda"});
    invite("jax", {flags.python, script, "jax-cuda"});
    invite("cupy", {flags.python, script, "cupy"});
    invite("cub", {cuda, "cub"});
  }
  return field;
}

// Keeps what was measured, or notes why nothing was.
template <typename T>
bool Record(const std::string& name, const absl::StatusOr<T>& measured, std::vector<T>& list,
            Report& report) {
  if (measured.ok()) {
    list.push_back(*measured);
  } else {
    report.failures.push_back(absl::StrCat(name, ": ", measured.status().message()));
  }
  return measured.ok();
}

absl::Status WriteFiles(const Report& report, const fs::path& folder) {
  std::string table = TableHead(report);
  for (const Row& row : report.rows) table += TableRow(report, row);
  for (const auto& [name, text] : {std::pair("bench.txt", table + TableFoot(report)),
                                   {"bench.json", Json(report)},
                                   {"bench.svg", Chart(report)}}) {
    if (std::ofstream(folder / name) << text << std::flush) continue;
    return absl::ErrnoToStatus(errno, (folder / name).string());
  }
  return absl::OkStatus();
}

// Writes the files after each heat, so that a run that is killed leaves its results so far.
absl::Status RunHeats(const std::vector<Heat>& heats, const Flags& flags, Buffers& buffers,
                      Report& report) {
  const double deadline = Now() + flags.seconds;
  test::ServerSetup setup = {.simulator = flags.device == "simulator"};
  if (flags.device == "cuda") setup.flags = {"--device=cuda:0"};
  WF_ASSIGN_OR_RETURN(const auto served, Served::Start(setup));
  report.device = served->device();
  Field field = heats.empty() ? Field{*served} : Assemble(*served, flags, report);
  if (!flags.baseline.empty()) {
    setup.program = report.baseline = flags.baseline;
    WF_ASSIGN_OR_RETURN(field.baseline, Within("baseline", Served::Start(setup)));
  }

  std::cout << TableHead(report) << std::flush;
  std::vector<std::string> left_out;
  for (const Heat& heat : heats) {
    if (Now() >= deadline) {
      left_out.push_back(heat.c.name);
      continue;
    }
    Provide(heat.c, buffers);
    if (Record(heat.c.name, Race(heat, field, buffers, report), report.rows, report)) {
      std::cout << TableRow(report, report.rows.back()) << std::flush;
    }
    if (!flags.out.empty()) WF_RETURN_IF_ERROR(WriteFiles(report, flags.out));
  }
  if (!left_out.empty()) {
    report.failures.push_back("no time was left for " + absl::StrJoin(left_out, ", "));
  }
  report.compile_seconds = served->compile_seconds();
  return absl::OkStatus();
}

absl::Status Run(const Programme& programme, const Flags& flags) {
  if (std::error_code error;
      !flags.out.empty() && (fs::create_directories(flags.out, error), error)) {
    return absl::ErrnoToStatus(error.value(), flags.out);
  }
  Report report = {.bytes = flags.bytes, .rounds = flags.rounds};
  Buffers buffers;
  WF_RETURN_IF_ERROR(RunHeats(programme.heats, flags, buffers, report));
  for (const Heat& heat : programme.scratch) {
    Record("scratch/" + heat.rivals.front().name, MeasureScratch(heat, buffers), report.scratch,
           report);
  }
  buffers.clear();
  for (const std::string& op : programme.random_shapes) {
    Record("shapes/" + op, CountKernels(op, flags.bytes / 16, buffers), report.kernel_counts,
           report);
  }

  std::cout << TableFoot(report);
  if (!flags.out.empty()) {
    WF_RETURN_IF_ERROR(WriteFiles(report, flags.out));
    std::cout << "\nWrote " << (fs::path(flags.out) / "bench.{txt,json,svg}").string() << "\n";
  }
  if (report.failures.empty()) return absl::OkStatus();
  return absl::InternalError("some results were wrong or missing");
}

int Main(int argc, char** argv) {
  CLI::App app("Checks and times the suite. Fails on a wrong result, not on a missed target.",
               "warpfold-bench");
  Flags flags;
  DeclareFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  const auto fail = [](int code, const auto& message) {
    std::cerr << "warpfold-bench: " << message << "\n";
    return code;
  };

  if (flags.bytes == 0) flags.bytes = flags.device == "cuda" ? kGpuBytes : kCpuBytes;
  if (flags.device == "simulator" && app.count("--size") == 0) flags.bytes = 64 << 10;
  if (!std::has_single_bit<uint64_t>(flags.bytes))
    return fail(kExitUsage, "--size must be a power of two");
  const Programme programme = Select(flags);
  if (programme.names.empty()) return fail(kExitUsage, "nothing matches; --list shows the names");
  if (flags.list) {
    for (const std::string& name : programme.names) std::cout << name << "\n";
    return 0;
  }
  const absl::Status status = Run(programme, flags);
  return status.ok() ? 0 : fail(kExitFailure, status.message());
}

}  // namespace
}  // namespace warpfold::bench

int main(int argc, char** argv) { return warpfold::bench::Main(argc, argv); }
