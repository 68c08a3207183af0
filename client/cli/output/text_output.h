// The server's answers as lines of text for people.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/reply.h"

namespace warpfold::cli {

struct BenchReport;

// A single result stands alone; several follow their labels.
std::string ResultsToText(std::span<const Result> results);

// The key and type of each result that went to a file.
std::string SavedResultsToText(std::span<const Result> results);

std::string ToText(const Execution& execution);
std::string ToText(const Explanation& explanation);
std::string ToText(const ServerInfo& info);
std::string ToText(const BenchReport& report);

// One line, or a table that is empty if the list is.
std::string ToText(const TensorInfo& tensor);
std::string ToText(const std::vector<TensorInfo>& tensors);
std::string ToText(const std::vector<RegionInfo>& regions);

// All that is known of a tensor, a line for each fact.
std::string DetailsToText(const TensorInfo& tensor);

// "12 B" or "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Each is a line on standard error.
void PrintWarnings(const std::vector<std::string>& warnings);

}  // namespace warpfold::cli
