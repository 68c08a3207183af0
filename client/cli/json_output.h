// The server's answers as one line of JSON each. docs/cli.md lists the keys.
#pragma once

#include <string>

#include "common/reply.h"

namespace warpfold::cli {

enum class Values { kInclude, kOmit };

// Numbers are exact. JSON has no NaN or infinity, so those are the strings "NaN", "Infinity" and
// "-Infinity". A complex number is a pair.
std::string ToJson(const Reply& reply, Values values);

std::string ToJson(const Explanation& explanation);
std::string ToJson(const ServerInfo& info);

}  // namespace warpfold::cli
