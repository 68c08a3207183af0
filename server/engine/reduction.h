// Runs one ReduceRequest, from finding its inputs to writing its results.
#pragma once

#include <cstdint>
#include <vector>

#include "common/request.h"
#include "server/engine/operand.h"
#include "server/engine/resources.h"
#include "server/engine/runner.h"
#include "server/engine/transfer.h"

namespace warpfold {

// What a request may do, which depends on the call that brought it.
struct Setting {
  int64_t returnable_bytes = INT64_MAX;
  ReserveReply reserve_reply;  // May be empty.
  Inflow* inflow = nullptr;
  const EarlierSteps* steps = nullptr;
  bool keep_results = false;  // For later steps, even if they are discarded or stored.
};

struct Outcome {
  Reply reply;                 // Its tensors have no bytes, and the runner has its execution.
  std::vector<Array> results;  // All those that are returned or kept.
  int64_t reduced_bytes = 0;
};

absl::StatusOr<Outcome> RunReduction(Resources& resources, Runner& runner,
                                     const ReduceRequest& request, const Setting& setting);

}  // namespace warpfold
