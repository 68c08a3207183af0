#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cstdint>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>

#include "tests/bench/harness/cub_calls.h"

namespace warpfold::bench {
namespace {

using Pair = cub::KeyValuePair<int, float>;

struct IsPositive {
  __host__ __device__ int operator()(float x) const { return x > 0; }
};

struct Product {
  __host__ __device__ float operator()(int k) const { return x[k] * y[k]; }
  const float* x;
  const float* y;
};

struct RowStart {
  __host__ __device__ int operator()(int row) const { return row * length; }
  int length;
};

auto Tabulate(auto function) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int>(0), function);
}

template <typename T>
const T* X(const CubArguments& a) {
  return static_cast<const T*>(a.x);
}

template <typename Result>
int SumOf(CubArguments& a, auto terms) {
  return cub::DeviceReduce::Sum(a.scratch, a.scratch_bytes, terms, static_cast<Result*>(a.result),
                                a.length, a.stream);
}

template <typename T, typename Result>
int Sum(CubArguments& a) {
  return SumOf<Result>(a, X<T>(a));
}

int CountPositive(CubArguments& a) {
  return SumOf<int>(a, thrust::make_transform_iterator(X<float>(a), IsPositive()));
}

int Dot(CubArguments& a) {
  return SumOf<float>(a, Tabulate(Product{X<float>(a), static_cast<const float*>(a.y)}));
}

template <typename T>
int RowSums(CubArguments& a) {
  const auto starts = Tabulate(RowStart{a.length});
  return cub::DeviceSegmentedReduce::Sum(a.scratch, a.scratch_bytes, X<T>(a),
                                         static_cast<T*>(a.result), a.rows, starts, starts + 1,
                                         a.stream);
}

int RowMaxima(CubArguments& a) {
  const auto starts = Tabulate(RowStart{a.length});
  return cub::DeviceSegmentedReduce::Max(a.scratch, a.scratch_bytes, X<float>(a),
                                         static_cast<float*>(a.result), a.rows, starts, starts + 1,
                                         a.stream);
}

int RowArgMaxima(CubArguments& a) {
  const auto starts = Tabulate(RowStart{a.length});
  return cub::DeviceSegmentedReduce::ArgMax(a.scratch, a.scratch_bytes, X<float>(a),
                                            static_cast<Pair*>(a.result), a.rows, starts,
                                            starts + 1, a.stream);
}

}  // namespace

std::vector<CubCall> CubCalls() {
  return {
      {"sum", "f32", true, "f32", sizeof(float), Sum<float, float>},
      {"sum", "i8", true, "i64", sizeof(int64_t), Sum<int8_t, int64_t>},
      {"count_positive", "f32", true, "i32", sizeof(int), CountPositive},
      {"dot", "f32", true, "f32", sizeof(float), Dot},
      {"sum", "f32", false, "f32", sizeof(float), RowSums<float>},
      {"sum", "f64", false, "f64", sizeof(double), RowSums<double>},
      {"max", "f32", false, "f32", sizeof(float), RowMaxima},
      {"argmax", "f32", false, "i32", sizeof(Pair), RowArgMaxima},
  };
}

int CubVersion() { return CUB_VERSION; }

}  // namespace warpfold::bench
