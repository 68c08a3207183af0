// Shapes, layouts and tunings that between them reach every kernel strategy of the device.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tests/devices/request.h"

namespace warpfold::test {

// Reduces axis 1 of an (outputs, length) view that has poison all around it.
struct Route {
  enum class Storage { kRows, kColumns, kStepped };
  using Values = std::function<Complex(int64_t output, int64_t index)>;

  std::string strategy;
  Storage storage;
  int64_t outputs;
  int64_t length;
  Tuning tuning;
  int64_t offset = 16;

  Tensor Fill(DType type, const Values& value) const;

  // The request fails unless `strategy` runs it.
  Request Reduce(std::vector<Tensor> inputs, std::vector<Reduction> reductions) const;

  // value(output) for each output.
  std::vector<Real> Each(const std::function<Real(int64_t output)>& value) const;
};

// One for each strategy. Extents are odd, so that every loop has a tail. Short rows are very
// short, because the CPU unrolls fewer elements for a large fold.
std::vector<Route> Routes();

// The same with enough elements for several tasks on the CPU, and for long loops in a GPU's
// threads.
std::vector<Route> LongRoutes();

}  // namespace warpfold::test
