#include "tests/devices/routes.h"

#include <utility>

#include "tests/devices/fixture.h"

namespace warpfold::test {
namespace {

using enum Route::Storage;

Route Forced(Strategy strategy, Route::Storage storage, int64_t outputs, int64_t length) {
  return {Name(strategy),
          storage,
          outputs,
          length,
          {.strategy = strategy, .split_blocks = strategy == Strategy::kSplit ? 3 : 0}};
}

}  // namespace

Tensor Route::Fill(DType type, const Values& value) const {
  Layout layout{{outputs, length}, {length, 1}, offset};
  if (storage == kColumns) layout.strides = {1, outputs};
  if (storage == kStepped) layout.strides = {3 * length + 1, 3};
  return MakeTensor(type, std::move(layout),
                    [&](int64_t k) { return value(k / length, k % length); });
}

Request Route::Reduce(std::vector<Tensor> inputs, std::vector<Reduction> reductions) const {
  Request request = MakeRequest(std::move(inputs), std::move(reductions), Shape{1});
  request.spec.tuning = tuning;
  request.strategy = strategy;
  return request;
}

std::vector<Real> Route::Each(const std::function<Real(int64_t)>& value) const {
  std::vector<Real> values(outputs);
  for (int64_t output = 0; output < outputs; ++output) values[output] = value(output);
  return values;
}

std::vector<Route> Routes() {
  if (OnCuda()) {
    return {
        Forced(Strategy::kThread, kRows, 301, 13), Forced(Strategy::kWarp, kRows, 11, 333),
        Forced(Strategy::kBlock, kRows, 3, 4999),  Forced(Strategy::kColumn, kColumns, 37, 205),
        Forced(Strategy::kSplit, kRows, 2, 13001),
    };
  }
  return {
      {"rows", kRows, 5, 1229},       {"columns", kColumns, 141, 37},
      {"short_rows", kRows, 1031, 3}, {"thin_columns", kColumns, 3, 2053},
      {"strided", kStepped, 7, 333},
  };
}

std::vector<Route> LongRoutes() {
  if (OnCuda()) {
    return {
        Forced(Strategy::kThread, kRows, 3, 40001), Forced(Strategy::kWarp, kRows, 3, 40001),
        Forced(Strategy::kBlock, kRows, 2, 100003), Forced(Strategy::kColumn, kColumns, 5, 40001),
        Forced(Strategy::kSplit, kRows, 2, 100003),
    };
  }
  return {
      {"rows", kRows, 2, 140001},       {"columns", kColumns, 67, 8101},
      {"short_rows", kRows, 35001, 4},  {"thin_columns", kColumns, 3, 180001},
      {"strided", kStepped, 2, 140001},
  };
}

}  // namespace warpfold::test
