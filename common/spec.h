// What a caller asks for, as plain data. The proto's comments define each field for callers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/dtype.h"
#include "common/element.h"
#include "common/layout.h"
#include "common/tensor.h"

namespace warpfold {

inline constexpr int kMaxInputs = 3;

// "x", "y" or "z".
const char* InputName(size_t position);

// One field of the state of a caller's fold.
struct FieldSpec {
  std::string name;
  DType type = DType::kF64;
  std::string identity;
  std::string map;
  std::string combine;
};

struct FoldSpec {
  std::vector<FieldSpec> state;
  std::string finish;
};

enum class Ties { kFirst, kLast };

// What a quantile is when its rank falls between two elements. The names are NumPy's.
enum class QuantileMethod { kLinear, kLower, kHigher, kNearest, kMidpoint };

const char* Name(QuantileMethod method);
absl::StatusOr<QuantileMethod> ParseQuantileMethod(std::string_view name);

// One result of a request. An option that the operation does not take is refused.
struct Reduction {
  std::string op;  // A name from the catalogue; empty when `fold` is given.
  std::optional<FoldSpec> fold;
  std::string label;  // Defaults to `op`, or to "fold".

  std::string map;
  std::string where;
  bool skip_nan = false;
  std::map<std::string, Scalar> params;
  std::optional<Scalar> initial;
  std::optional<DType> out_dtype;

  std::optional<double> ddof;
  std::optional<double> p;
  std::optional<double> eps;
  std::optional<Ties> ties;
  bool reproducible = false;

  std::optional<int64_t> k;
  bool smallest = false;

  // A histogram has `edges` or `exact_edges`, or so many even `bins` from range[0] to range[1].
  std::vector<double> edges;
  std::optional<int64_t> bins;
  std::vector<double> range;
  std::vector<Scalar> exact_edges;  // For integers past 2^53, which a double would round.

  std::string weights;
  std::optional<Scalar> if_empty;

  // A quantile has one `q`, or a `q_list` that adds a last axis to its result.
  std::optional<double> q;
  std::vector<double> q_list;
  std::optional<QuantileMethod> method;
  std::optional<double> relative_error;

  bool fast = false;
};

inline constexpr int kMaxBins = 65536;  // In all the histograms of a request.

// The counts that follow a histogram's bins: of elements below them, above them, and NaN.
inline constexpr int64_t kOutsideBins = 3;

// The extent of the last axis that the reduction adds to its result, if it adds one. Nothing is
// checked, and a result that no server would give may be any number.
std::optional<int64_t> AddedExtent(const Reduction& reduction);

// How a CUDA device spreads a reduction over threads. The CPU has the last one too.
enum class Strategy { kAuto, kThread, kWarp, kBlock, kColumn, kSplit, kPairs };

const char* Name(Strategy strategy);
absl::StatusOr<Strategy> ParseStrategy(std::string_view name);

// Overrides a CUDA device's own choices. The CPU checks the values, and heeds only kPairs.
struct Tuning {
  Strategy strategy = Strategy::kAuto;
  int threads_per_block = 0;  // A power of two from 32 to 1,024, or 0 for the device's choice.
  int split_blocks = 0;       // Blocks for each output of kSplit, up to 65,535, or 0 likewise.
};

struct ReduceSpec {
  std::vector<Reduction> reductions;
  std::optional<std::vector<int64_t>> axes;  // Absent means all; empty means none.
  bool keepdims = false;
  Order order = Order::kRowMajor;
  Tuning tuning;
};

// A second reduction. Its inputs x, y and z are the results of the first, in order.
struct Then {
  ReduceSpec spec;
  bool grouped = false;  // Whether the request's segments or groups are for it, and not the first.
};

// What a running state computes, from the last request that gave it data.
struct RunningSpec {
  ReduceSpec spec;
  std::optional<Then> then;
  int64_t num_groups = 0;
};

// The generated code that an explanation should include.
enum class Listing {
  kNone,
  kSource,    // CUDA C++, or LLVM IR on the CPU.
  kPtx,       // CUDA only.
  kAssembly,  // CPU only.
};

struct ExplainSpec {
  std::vector<TensorType> inputs;
  ReduceSpec reduce;
  std::string arch;  // "cpu" or "sm_90" and the like; empty means the server's own device.
  Listing listing = Listing::kNone;
  bool compile = false;  // Leaves the kernels in the cache of every device of that architecture.

  // As in ReduceRequest.
  std::optional<TensorType> segments;
  std::optional<TensorType> groups;
  int64_t num_groups = 0;
  bool partial = false;

  int states = 0;         // How many partial states are merged with the inputs.
  bool running = false;   // Whether it adds to a running state that exists.
  bool streamed = false;  // Whether the inputs follow in chunks, and so are dense.

  std::optional<Then> then;
};

}  // namespace warpfold
