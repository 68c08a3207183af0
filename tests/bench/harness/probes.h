// Measurements that are not times. Each checks its results, and starts a CPU server of its own.
#pragma once

#include <cstdint>
#include <string>

#include "tests/bench/harness/data.h"
#include "tests/bench/harness/report.h"

namespace warpfold::bench {

// `tenfold` is a heat of that kind.
absl::StatusOr<Scratch> MeasureScratch(const Heat& tenfold, Buffers& buffers);

// Runs `op` on f32 tensors of 1 to 5 random extents and at most `bytes`, over random axes.
absl::StatusOr<KernelCount> CountKernels(const std::string& op, int64_t bytes, Buffers& buffers);

}  // namespace warpfold::bench
