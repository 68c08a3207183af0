// From flags to what the server is asked. Mistakes in the flags are marked with Usage.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "common/reply.h"
#include "common/spec.h"

namespace warpfold::cli {

// Reads any fold files. `edges` is what --edges holds. The server refuses an option that an
// operation does not take, so --ddof, --k and the like each go only to the operations that list
// them, and must suit at least one. `get_info` is called only if one of those flags is given, and
// only after every flag has been parsed.
absl::StatusOr<ReduceSpec> BuildReduceSpec(
    const RequestFlags& flags, const std::function<absl::StatusOr<ServerInfo>()>& get_info,
    const std::vector<Scalar>& edges = {});

absl::StatusOr<Listing> ParseListing(const FlagText& text);

}  // namespace warpfold::cli
