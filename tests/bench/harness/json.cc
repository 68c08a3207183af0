#include <nlohmann/json.hpp>

#include "tests/bench/harness/output.h"
#include "tests/bench/harness/verdicts.h"

namespace warpfold::bench {
namespace {

using Value = nlohmann::ordered_json;

Value OrNull(std::optional<double> number) { return number ? Value(*number) : Value(); }

Value ScoreValue(const Report& report, const Row& row, const Score& score) {
  return {{"name", score.name},
          {"method", score.method},
          {"call_seconds", score.seconds.call},
          {"kernel_seconds", score.seconds.kernel},
          {"gigabytes_per_second", report.GigabytesPerSecond(row, score)},
          {"speedup", score.speedup}};
}

Value RowValue(const Report& report, const Row& row) {
  const Case& c = row.heat.c;
  Value peers = Value::array();
  for (const Score& peer : row.peers) peers.push_back(ScoreValue(report, row, peer));
  return {{"name", c.name},
          {"simulated", report.simulated()},
          {"headline", c.headline && row.heat.kind == Heat::kSuite},
          {"family", row.heat.family},
          {"dtype", Name(c.inputs[0].dtype)},
          {"shape", c.inputs[0].layout.shape},
          {"axes", *c.spec.axes},
          {"bytes", InputBytes(c)},
          {"warpfold", ScoreValue(report, row, row.own)},
          {"memory", row.memory ? ScoreValue(report, row, *row.memory) : Value()},
          {"baseline", row.baseline ? ScoreValue(report, row, *row.baseline) : Value()},
          {"peers", peers},
          {"over_best_peer", OrNull(OverBestPeer(row))},
          {"time_over_rivals", OrNull(row.time_over_rivals)}};
}

Value VerdictValue(const Verdict& verdict) {
  return {{"target", verdict.target},
          {verdict.bound == Verdict::kAtLeast ? "at_least" : "at_most", verdict.limit},
          {"figure", OrNull(verdict.figure)},
          {"worst", verdict.worst},
          {"cases", verdict.cases},
          {"misses", verdict.misses},
          {"outcome", verdict.outcome}};
}

}  // namespace

std::string Json(const Report& report) {
  Value all = {{"simulated", report.simulated()},
               {"device",
                {{"name", report.device.name},
                 {"model", report.device.model},
                 {"processors", report.device.processors}}},
               {"bytes", report.bytes},
               {"rounds", report.rounds},
               {"peers", Value::object()},
               {"cases", Value::array()},
               {"compile_seconds", report.compile_seconds},
               {"scratch_bytes", Value::object()},
               {"kernels_for_random_shapes", Value::object()},
               {"verdicts", Value::array()},
               {"failures", report.failures}};
  for (const auto& [name, version] : report.peers) all["peers"][name] = version;
  for (const Row& row : report.rows) all["cases"].push_back(RowValue(report, row));
  for (const auto& [name, bytes, tenfold_bytes] : report.scratch) {
    all["scratch_bytes"][name] = {{"base", bytes}, {"tenfold", tenfold_bytes}};
  }
  for (const auto& [name, kernels] : report.kernel_counts) {
    all["kernels_for_random_shapes"][name] = kernels;
  }
  for (const Verdict& verdict : Judge(report)) all["verdicts"].push_back(VerdictValue(verdict));
  return all.dump(2, ' ', false, Value::error_handler_t::replace) + "\n";
}

}  // namespace warpfold::bench
