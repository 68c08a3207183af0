#include "client/cli/output/text_output.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/bench/bench.h"
#include "client/cli/files/result_file.h"
#include "client/cli/output/array_text.h"
#include "client/cli/output/table.h"

namespace warpfold::cli {
namespace {

std::string Milliseconds(double seconds) { return absl::StrFormat("%.3f ms", seconds * 1e3); }

std::string DescribeLoop(const Explanation::Loop& loop) {
  std::string text = absl::StrCat(loop.reduced ? "reduce " : "keep ", loop.extent, ", strides ",
                                  ShapeToString(loop.input_strides));
  if (!loop.reduced) absl::StrAppend(&text, " -> ", loop.result_stride);
  return text;
}

std::string DescribeLaunch(const Explanation& explanation) {
  const bool cpu = explanation.arch == "cpu";
  return absl::StrCat(cpu ? "tasks " : "blocks ", explanation.blocks,
                      cpu ? ", vector lanes " : ", threads per block ",
                      explanation.threads_per_block, cpu ? ", tasks" : ", blocks", " per output ",
                      explanation.blocks_per_output);
}

// A numbered line for each step, and under it a line for its kernels.
std::vector<std::string> DescribeSteps(const std::vector<Explanation::Step>& steps) {
  std::vector<std::string> lines;
  for (size_t k = 0; k < steps.size(); ++k) {
    const Explanation::Step& step = steps[k];
    const std::string number = absl::StrCat(k + 1, ". ");
    const std::string repeats = step.repeats == 1 ? "" : absl::StrCat(", ", step.repeats, " times");
    lines.push_back(absl::StrCat(number, step.kind, repeats, ": ", step.description));
    if (step.kernels.empty()) continue;
    lines.push_back(absl::StrCat(std::string(number.size(), ' '), "runs ",
                                 absl::StrJoin(step.kernels, ", "),
                                 step.strategy.empty() ? "" : " with strategy ", step.strategy));
  }
  return lines;
}

// Most operations take nearly every type, so the shorter of the two lists is given.
std::string DescribeTypes(const std::vector<DType>& types) {
  std::vector<const char*> taken;
  std::vector<const char*> refused;
  for (const DType type : kAllDTypes) {
    (std::ranges::count(types, type) > 0 ? taken : refused).push_back(Name(type));
  }
  if (refused.empty()) return "all";
  if (refused.size() < taken.size()) return "all but " + absl::StrJoin(refused, ",");
  return absl::StrJoin(taken, ",");
}

std::string DescribeLife(const TensorInfo& tensor) {
  return tensor.ttl_seconds ? absl::StrFormat("%.0f s", std::ceil(*tensor.ttl_seconds)) : "-";
}

std::string DescribeCapacity(const TensorInfo& tensor) {
  const bool spare = !tensor.shape.empty() && tensor.capacity_rows > tensor.shape.front();
  return spare ? absl::StrCat(tensor.capacity_rows) : "-";
}

// "large: count of abs(x) where x > 1".
std::string DescribeReduction(const Reduction& reduction) {
  const auto part = [](const char* before, const std::string& text) {
    return text.empty() ? "" : before + text;
  };
  return absl::StrCat(reduction.label, reduction.label.empty() ? "" : ": ",
                      reduction.fold ? "fold" : reduction.op, part(" of ", reduction.map),
                      part(" where ", reduction.where));
}

void AddSpec(const char* heading, const ReduceSpec& spec, Table& table) {
  table.AddList(heading, spec.reductions, DescribeReduction);
  const std::string listed = spec.axes ? absl::StrJoin(*spec.axes, ",") : "all";
  table.Add({"axes", listed.empty() ? "none" : listed});
}

std::string DescribeNamespace(const NamespaceInfo& space) {
  const auto& quota = space.resident_limit_bytes;
  return absl::StrCat(space.name, ", with ", FormatBytes(space.resident_bytes),
                      quota ? " of " + FormatBytes(*quota) : "", " resident");
}

}  // namespace

std::string ResultsToText(std::span<const Result> results) {
  std::string text;
  for (const Result& result : results) {
    const std::string prefix = results.size() > 1 ? OneLine(result.label) + ": " : "";
    absl::StrAppend(&text, prefix,
                    result.resident ? ToText(*result.resident)
                                    : FormatArray(result.tensor.view(), prefix.size()) + "\n");
  }
  return text;
}

std::string SavedResultsToText(std::span<const Result> results) {
  const std::vector<std::string> keys = ResultKeys(results);
  std::string text;
  for (size_t k = 0; k < results.size(); ++k) {
    const Tensor& tensor = results[k].tensor;
    absl::StrAppend(&text, keys[k], ": ", FormatType(tensor.dtype, tensor.layout.shape), "\n");
  }
  return text;
}

std::string ToText(const Execution& execution) {
  Table table;
  table.Add({"device", execution.device});
  table.Add({"strategy", execution.strategy});
  table.Add({"kernel", execution.kernel});
  table.Add({"cached", execution.kernel_cached ? "yes" : "no"});
  table.Add({"queue", Milliseconds(execution.seconds.queue)});
  table.Add({"compile", Milliseconds(execution.seconds.compile)});
  table.Add({"upload", Milliseconds(execution.seconds.upload)});
  table.Add({"run", Milliseconds(execution.seconds.kernel)});
  table.Add({"download", Milliseconds(execution.seconds.download)});
  return table.ToString();
}

std::string ToText(const Explanation& explanation) {
  Table table;
  table.Add({"equation", explanation.equation});
  table.AddList("results", explanation.results, [](const Explanation::ResultType& result) {
    return result.label + ": " + FormatType(result.type.dtype, result.type.layout.shape);
  });
  // An older server gives none of these.
  if (!explanation.mode.empty()) {
    table.Add({"mode", explanation.mode});
    table.AddList("steps", DescribeSteps(explanation.steps), std::identity());
    table.Add({"memory", FormatBytes(explanation.working_bytes)});
    table.Add({"time", "at least " + Milliseconds(explanation.least_seconds)});
  }
  table.AddList("loops", explanation.loops, DescribeLoop);
  table.Add({"arch", explanation.arch});
  table.Add({"strategy", explanation.strategy});
  table.Add({"launch", DescribeLaunch(explanation)});
  table.Add({"kernel", explanation.kernel});
  table.AddList("arguments", explanation.arguments, [](const Explanation::Argument& argument) {
    return argument.name + ": " + argument.type;
  });
  table.Add({"compiled", explanation.compiled ? "yes" : "no"});
  if (explanation.listing.empty()) return table.ToString();
  return absl::StrCat(table.ToString(), "\n",
                      absl::StripTrailingAsciiWhitespace(explanation.listing), "\n");
}

std::string ToText(const ServerInfo& info) {
  Table server;
  server.Add({"version", info.version});
  server.Add({"largest message", absl::StrCat(info.max_message_bytes, " bytes")});
  server.Add({"shared memory", info.shared_memory_prefix.empty()
                                   ? "not allowed"
                                   : "names that start with " + info.shared_memory_prefix});
  server.Add({"GPU memory", info.cuda_ipc ? "allowed" : "not allowed"});
  server.Add({"persistence", info.persistence ? "yes" : "no"});
  // An older server has none.
  if (!info.caller_namespace.name.empty()) {
    server.Add({"namespace", DescribeNamespace(info.caller_namespace)});
  }

  Table devices;
  devices.Add({"DEVICE", "ARCH", "PROCESSORS", "MEMORY", "RESIDENT", "WORKING", "MODEL"});
  for (const DeviceInfo& device : info.devices) {
    devices.Add(
        {device.name, device.arch, absl::StrCat(device.processors),
         FormatBytes(device.memory_bytes),
         FormatBytes(device.resident_bytes) + " of " + FormatBytes(device.resident_limit_bytes),
         FormatBytes(device.working_limit_bytes), device.model});
  }

  Table operations;
  operations.Add({"OPERATION", "INPUTS", "OPTIONS", "TYPES", "SUMMARY"});
  for (const OperationInfo& operation : info.operations) {
    operations.Add({operation.name, absl::StrCat(operation.inputs),
                    operation.options.empty() ? "-" : absl::StrJoin(operation.options, ","),
                    DescribeTypes(operation.dtypes), operation.summary});
  }
  return absl::StrCat(server.ToString(), "\n", devices.ToString(), "\n", operations.ToString());
}

std::string ToText(const BenchReport& report) {
  const LoadReport& load = report.load;
  Table summary;
  summary.Add({"device", absl::StrCat(report.execution.device, ", ", report.execution.strategy)});
  summary.Add({"calls", absl::StrFormat("%d in %.2f s, up to %d at once", load.latency.count(),
                                        load.seconds, report.plan.concurrency)});
  summary.Add({"throughput",
               absl::StrFormat(
                   "%.1f calls/s%s, %.3f GB/s", load.CallsPerSecond(),
                   report.plan.rate ? absl::StrCat(" of ", *report.plan.rate, " asked for") : "",
                   load.CallsPerSecond() * static_cast<double>(report.input_bytes) / 1e9)});
  for (const auto& [code, failures] : load.failures) {
    summary.Add(
        {"failed", absl::StrCat(failures.count, " with ", OneLine(failures.first.ToString()))});
  }

  Table times;
  times.Add({"time", "p50", "p90", "p99", "max"});
  const auto add = [&](const std::string& name, const Histogram& seconds) {
    const auto at = [&](double share) { return Milliseconds(seconds.Quantile(share)); };
    times.Add({name, at(0.5), at(0.9), at(0.99), at(1)});
  };
  add("whole call", load.latency);
  for (size_t k = 0; k < kStages.size(); ++k) add(kStages[k].name, load.stages[k]);
  return absl::StrCat(summary.ToString(), "\n", times.ToString());
}

std::string ToText(const TensorInfo& tensor) {
  return absl::StrCat("@", OneLine(tensor.name), ": ", FormatType(tensor.dtype, tensor.shape),
                      " on ", OneLine(tensor.device), ", version ", tensor.version,
                      tensor.persistent ? ", persistent\n" : "\n");
}

std::string DetailsToText(const TensorInfo& tensor) {
  Table table;
  table.Add({"name", tensor.name});
  table.Add({"type", FormatType(tensor.dtype, tensor.shape)});
  table.Add({"device", tensor.device});
  table.Add({"size", FormatBytes(tensor.bytes)});
  table.Add({"capacity", DescribeCapacity(tensor)});
  table.Add({"ttl", DescribeLife(tensor)});
  table.Add({"version", absl::StrCat(tensor.version)});
  table.Add({"id", absl::StrCat(tensor.id)});
  table.Add({"persistent", tensor.persistent ? "yes" : "no"});
  if (const auto& running = tensor.running_spec) {
    AddSpec("running", running->spec, table);
    if (running->then) AddSpec("then", running->then->spec, table);
    if (running->num_groups != 0) table.Add({"groups", absl::StrCat(running->num_groups)});
  }
  return table.ToString();
}

std::string ToText(const std::vector<TensorInfo>& tensors) {
  if (tensors.empty()) return "";
  Table table;
  table.Add({"NAME", "TYPE", "DEVICE", "SIZE", "CAPACITY", "TTL", "VERSION", ""});
  for (const TensorInfo& tensor : tensors) {
    table.Add({tensor.name, FormatType(tensor.dtype, tensor.shape), tensor.device,
               FormatBytes(tensor.bytes), DescribeCapacity(tensor), DescribeLife(tensor),
               absl::StrCat(tensor.version), tensor.persistent ? "persistent" : ""});
  }
  return table.ToString();
}

std::string ToText(const std::vector<RegionInfo>& regions) {
  if (regions.empty()) return "";
  Table table;
  table.Add({"NAME", "SIZE", "OWNED"});
  for (const RegionInfo& region : regions) {
    table.Add({region.name, FormatBytes(region.bytes), region.owned ? "yes" : "no"});
  }
  return table.ToString();
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const int power = (static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes))) - 1) / 10;
  return absl::StrFormat("%.1f %ciB", std::ldexp(bytes, -10 * power), " KMGTPE"[power]);
}

void PrintWarnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    std::fprintf(stderr, "warpfold: warning: %s\n", OneLine(warning).c_str());
  }
}

}  // namespace warpfold::cli
