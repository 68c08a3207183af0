// The server's answers as one line of JSON each. docs/cli.md lists the keys.
#pragma once

#include <string>
#include <vector>

#include "common/reply.h"

namespace warpfold::cli {

struct BenchReport;
struct Comparison;
struct Inspection;
struct Upload;

enum class Values { kInclude, kOmit };

// Numbers are exact. JSON has no NaN or infinity, so those are the strings "NaN", "Infinity" and
// "-Infinity". A complex number is a pair.
std::string ToJson(const Reply& reply, Values values);

std::string ToJson(const Explanation& explanation);
std::string ToJson(const ServerInfo& info);
std::string ToJson(const BenchReport& report);
std::string ToJson(const Inspection& inspection);
std::string ToJson(const Comparison& comparison);
std::string ToJson(const Upload& upload);

// Versions and ids are strings, since they may be beyond what a double holds exactly.
std::string ToJson(const TensorInfo& tensor);
std::string ToJson(const std::vector<TensorInfo>& tensors);

std::string ToJson(const std::vector<RegionInfo>& regions);

// A download of a view of `tensor` that has `shape`, as `dtype`. `values` is null if they went to a
// file.
std::string ToJson(const TensorInfo& tensor, DType dtype, const Shape& shape,
                   const TensorView* values);

}  // namespace warpfold::cli
