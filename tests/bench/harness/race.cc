#include "tests/bench/harness/race.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

namespace warpfold::bench {
namespace {

// A peer that has taken this long in a heat, and has run the fewest rounds, runs no more.
constexpr double kPeerSeconds = 0.6;
constexpr int kFewestRounds = 3;

// Whether any thread of `process` but this one is running or ready to run.
bool Busy(pid_t process) {
  std::error_code ended;
  for (const auto& thread :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", process, "/task"), ended)) {
    if (thread.path().filename() == std::to_string(syscall(SYS_gettid))) continue;
    std::string stat;
    std::getline(std::ifstream(thread.path() / "stat"), stat);
    if (stat.find(") R ") != std::string::npos) return true;
  }
  return false;
}

// Thread pools spin for a while after their work, some for 100 ms, and would slow the next to run.
void WaitUntilQuiet(pid_t process) {
  const double give_up = Now() + 1;
  while (Busy(process) && Now() < give_up) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// A short call is repeated, so that its figure is not that of waking up.
int Repeats(const Case& c, const Report& report) {
  if (report.simulated()) return 1;
  const int64_t enough_bytes = report.on_gpu() ? 5 * kGpuBytes : kCpuBytes / 4;
  return static_cast<int>(std::clamp<int64_t>(enough_bytes / InputBytes(c), 1, 25));
}

// An entry that has been checked, and its times so far.
struct Lane {
  absl::Status Run(int repeats) {
    WF_ASSIGN_OR_RETURN(const Timing timing, entry.time(repeats));
    WaitUntilQuiet(contestant->pid());
    laps.push_back(timing);
    seconds += timing.call * repeats;
    return absl::OkStatus();
  }

  const Contestant* contestant;
  Entry entry;
  std::vector<Timing> laps;
  double seconds = 0;
};

// `key` is null for one that gives no answers.
absl::StatusOr<Lane> Enter(Contestant& contestant, const Case& c, const Buffers& buffers,
                           const AnswerKey* key, Accuracy accuracy) {
  WF_ASSIGN_OR_RETURN(Entry entry, contestant.Enter(c, buffers));
  WaitUntilQuiet(contestant.pid());
  if (key != nullptr) WF_RETURN_IF_ERROR(key->Check(entry.answers, accuracy));
  return Lane{&contestant, std::move(entry)};
}

Score ScoreOf(const Lane& lane, const Lane& own, const Report& report) {
  std::vector<double> ratios(lane.laps.size());
  for (size_t round = 0; round < ratios.size(); ++round) {
    ratios[round] = report.Seconds(lane.laps[round]) / report.Seconds(own.laps[round]);
  }
  return {lane.contestant->name(), lane.entry.method, Median(lane.laps), Median(ratios)};
}

}  // namespace

absl::StatusOr<Row> Race(const Heat& heat, const Field& field, const Buffers& buffers,
                         Report& report) {
  const Case& c = heat.c;
  const AnswerKey key(c, buffers);
  WF_ASSIGN_OR_RETURN(Lane own, Enter(field.warpfold, c, buffers, &key, Accuracy::kDocumented));
  std::vector<Lane> rivals;
  for (const Case& rival : heat.rivals) {
    const AnswerKey rival_key(rival, buffers);
    WF_ASSIGN_OR_RETURN(rivals.emplace_back(),
                        Enter(field.warpfold, rival, buffers, &rival_key, Accuracy::kDocumented));
  }

  std::optional<Lane> baseline;
  if (field.baseline != nullptr) {
    absl::StatusOr<Lane> lane = Enter(*field.baseline, c, buffers, &key, Accuracy::kDocumented);
    if (!absl::IsInvalidArgument(lane.status()) && !absl::IsUnimplemented(lane.status())) {
      WF_ASSIGN_OR_RETURN(baseline, Within("baseline", std::move(lane)));
    }
  }

  const auto note = [&](const Contestant& contestant, const absl::Status& status) {
    if (absl::IsUnimplemented(status)) return;
    report.failures.push_back(
        absl::StrCat(c.name, ": ", contestant.name(), ": ", status.message()));
  };
  std::vector<Lane> others;
  const auto invite = [&](Contestant& contestant, const AnswerKey* its_key) {
    absl::StatusOr<Lane> lane = Enter(contestant, c, buffers, its_key, Accuracy::kLoose);
    if (!lane.ok()) return note(contestant, lane.status());
    others.push_back(*std::move(lane));
  };
  if (field.memory != nullptr) invite(*field.memory, nullptr);
  if (heat.kind != Heat::kTenfold && heat.kind != Heat::kReproducible &&
      heat.kind != Heat::kSketch) {
    for (const auto& peer : field.peers) invite(*peer, &key);
  }
  const auto is_peer = [&](const Lane& lane) { return lane.contestant != field.memory.get(); };

  const int repeats = Repeats(c, report);
  for (int round = 0; round < report.rounds; ++round) {
    for (Lane& rival : rivals) WF_RETURN_IF_ERROR(rival.Run(repeats));
    // The second server to run finds the client's code in the caches, so they take turns at that.
    if (baseline && round % 2 == 1) WF_RETURN_IF_ERROR(baseline->Run(repeats));
    WF_RETURN_IF_ERROR(own.Run(repeats));
    if (baseline && round % 2 == 0) WF_RETURN_IF_ERROR(baseline->Run(repeats));
    for (auto lane = others.begin(); lane != others.end();) {
      const bool done = is_peer(*lane) && round >= kFewestRounds && lane->seconds > kPeerSeconds;
      const absl::Status status = done ? absl::OkStatus() : lane->Run(repeats);
      if (!status.ok()) note(*lane->contestant, status);
      lane = status.ok() ? lane + 1 : others.erase(lane);
    }
  }

  Row row = {heat, ScoreOf(own, own, report)};
  if (baseline) row.baseline = ScoreOf(*baseline, own, report);
  for (const Lane& lane : others) {
    (is_peer(lane) ? row.peers.emplace_back() : row.memory.emplace()) = ScoreOf(lane, own, report);
  }
  for (size_t k = 0; k < rivals.size(); ++k) {
    const double share_of_bytes =
        static_cast<double>(InputBytes(heat.rivals[k])) / static_cast<double>(InputBytes(c));
    const double ratio = share_of_bytes / ScoreOf(rivals[k], own, report).speedup;
    row.time_over_rivals = std::min(ratio, row.time_over_rivals.value_or(ratio));
  }
  return row;
}

}  // namespace warpfold::bench
