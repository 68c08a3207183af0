// One request on its way through a device: checked and planned, then run.
#pragma once

#include <cstddef>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "server/device/device.h"
#include "server/engine/engine.h"

namespace warpfold {

struct Request {
  Task task;
  Problem problem;
  std::vector<std::string> labels;
};

// Checks everything that does not depend on the data, including `max_elements`. The plan counts
// each input's positions from the start of its footprint, since only that part is uploaded.
absl::StatusOr<Request> Prepare(std::span<const TensorType> inputs, const ReduceSpec& spec,
                                const EngineOptions& limits);

// The bytes of each input's footprint, once they are known to lie in its buffer.
absl::StatusOr<std::vector<std::span<const std::byte>>> Footprints(
    std::span<const TensorView> inputs);

absl::Status CheckResultSize(const Request& request, const EngineOptions& limits);

// Zeroed results of the right types and shapes.
std::vector<Result> BlankResults(const Request& request);

// Uploads, runs and downloads. Fills the reply's results and the times of those stages.
absl::StatusOr<Reply> Run(Device& device, const Kernel& kernel, const Request& request,
                          std::span<const std::span<const std::byte>> inputs, std::stop_token stop);

}  // namespace warpfold
