#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/bench/harness/heats.h"
#include "tests/bench/harness/output.h"
#include "tests/bench/harness/verdicts.h"

namespace warpfold::bench {
namespace {

std::string Line(const std::string& name, const std::string& strategy,
                 const std::vector<std::string>& cells) {
  std::string line = absl::StrFormat("%-27s %-13s", name, strategy);
  for (const std::string& cell : cells) absl::StrAppendFormat(&line, " %9s", cell);
  return line;
}

std::string Cell(std::optional<double> value, int decimals = 2) {
  return value ? absl::StrFormat("%.*f", decimals, *value) : "-";
}

std::string VerdictLines(const Verdict& verdict) {
  std::string text = absl::StrFormat(
      "%-12s %-57s %7s %s %-4g", verdict.outcome, verdict.target, Cell(verdict.figure),
      verdict.bound == Verdict::kAtLeast ? ">=" : "<=", verdict.limit);
  if (verdict.figure) {
    absl::StrAppend(&text, "  ", verdict.worst, verdict.worst.empty() ? "" : ", the worst ", "of ",
                    verdict.cases);
  }
  if (verdict.outcome == "MISSED" && verdict.misses.size() > 1) {
    absl::StrAppend(&text, "\n             by ", absl::StrJoin(verdict.misses, ", "));
  }
  return text + "\n";
}

}  // namespace

std::string TableHead(const Report& report) {
  const DeviceInfo& device = report.device;
  std::string text = absl::StrFormat("device: %s %s, %d %s\n", device.name, device.model,
                                     device.processors, report.on_gpu() ? "SMs" : "threads");
  if (report.simulated()) absl::StrAppend(&text, kSimulatedNotice, "\n");

  const std::string memory = report.on_gpu() ? "copy" : "read";
  std::vector<std::string> titles = {"call ms", "kernel ms", "warpfold", memory};
  text += report.peers.empty() ? "peers: none" : "peers:";
  for (const auto& [name, version] : report.peers) {
    absl::StrAppend(&text, titles.size() == 4 ? " " : ", ", name, " ", version);
    titles.push_back(name);
  }
  titles.insert(titles.end(), {"x " + memory, "x peer", "t/rival"});
  if (!report.baseline.empty()) {
    absl::StrAppend(&text, "\nbaseline: ", report.baseline);
    titles.emplace_back("x base");
  }

  absl::StrAppend(&text, "\nsize: ", SizeText(report.bytes));
  if (const int64_t proper = report.on_gpu() ? kGpuBytes : kCpuBytes; report.bytes != proper) {
    absl::StrAppend(&text, ", but the targets are for ", SizeText(proper));
  }
  return absl::StrCat(
      text, "; medians of ", report.rounds, " rounds\n\nContestants are in GB/s of input, by ",
      report.on_gpu() ? "kernel time. The copy counts bytes read and bytes written."
                      : "the time of the whole call.",
      "\nx: Warpfold's speed over that of the ", memory, ", and of the best peer",
      ".\nt/rival: its time per byte over that of the slowest built-in alone, or of the case "
      "before the @.\n\n",
      Line("case", "strategy", titles), "\n");
}

std::string TableRow(const Report& report, const Row& row) {
  const auto speed = [&](const Score& score) {
    return Cell(report.GigabytesPerSecond(row, score));
  };
  std::vector<std::string> cells = {Cell(row.own.seconds.call * 1e3, 3),
                                    Cell(row.own.seconds.kernel * 1e3, 3), speed(row.own),
                                    row.memory ? speed(*row.memory) : "-"};
  for (const PeerInfo& peer : report.peers) {
    const auto score = std::ranges::find(row.peers, peer.name, &Score::name);
    cells.push_back(score == row.peers.end() ? "-" : speed(*score));
  }
  cells.insert(cells.end(), {row.memory ? Cell(row.memory->speedup) : "-", Cell(OverBestPeer(row)),
                             Cell(row.time_over_rivals)});
  if (!report.baseline.empty()) cells.push_back(row.baseline ? Cell(row.baseline->speedup) : "-");
  return absl::StrCat(Line(row.heat.c.name, row.own.method, cells),
                      report.simulated() ? "  simulated\n" : "\n");
}

std::string TableFoot(const Report& report) {
  std::string text = "\n";
  for (const auto& [name, bytes, tenfold_bytes] : report.scratch) {
    absl::StrAppendFormat(&text, "scratch/%s: %d KiB, and %d KiB at ten times the length\n", name,
                          bytes >> 10, tenfold_bytes >> 10);
  }
  for (const auto& [name, kernels] : report.kernel_counts) {
    absl::StrAppendFormat(&text, "shapes/%s: %d kernels\n", name, kernels);
  }
  if (text.size() > 1) text += "\n";
  for (const Verdict& verdict : Judge(report)) text += VerdictLines(verdict);
  for (const std::string& failure : report.failures)
    absl::StrAppend(&text, "FAILED ", failure, "\n");
  return text;
}

}  // namespace warpfold::bench
