// What a server answers, as plain data.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/dtype.h"
#include "common/spec.h"
#include "common/tensor.h"

namespace warpfold {

// A resident tensor, which is dense and row-major.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  std::string device;
  uint64_t version = 0;  // New after every write.
  uint64_t id = 0;       // The version at which it was stored.
  int64_t capacity_rows = 0;
  int64_t bytes = 0;                  // With its spare capacity.
  std::optional<double> ttl_seconds;  // The time that it has left.
  bool persistent = false;
  uint64_t server = 0;                              // Random, and new after every restart.
  std::shared_ptr<const RunningSpec> running_spec;  // Only from Stat, for a running state.
};

// A region of shared memory that a server has mapped.
struct RegionInfo {
  std::string name;
  int64_t bytes = 0;
  bool owned = false;  // Whether it goes when the process that registered it does.
};

struct Result {
  std::string label;
  Tensor tensor;         // Dense. Its strides are empty unless column-major order was asked for.
  bool returned = true;  // If not, it went elsewhere and `tensor` means nothing.
  std::optional<TensorInfo> resident;  // The tensor that it went to.
};

// Seconds that a request spent in each stage.
struct StageTimes {
  double queue = 0;
  double compile = 0;
  double upload = 0;
  double kernel = 0;
  double download = 0;
};

struct Stage {
  const char* name;
  double StageTimes::* seconds;
};

inline constexpr std::array<Stage, 5> kStages = {{
    {"queue", &StageTimes::queue},
    {"compile", &StageTimes::compile},
    {"upload", &StageTimes::upload},
    {"kernel", &StageTimes::kernel},
    {"download", &StageTimes::download},
}};

// How a request ran.
struct Execution {
  std::string device;    // "cpu" or "cuda:0".
  std::string strategy;  // "none" when the results are empty and no kernel ran.
  std::string kernel;    // The kernel's stable name.
  bool kernel_cached = false;
  StageTimes seconds;
};

struct Reply {
  std::vector<Result> results;
  Execution execution;
  std::optional<TensorInfo> running;  // The running state after the call.
  std::vector<std::string> warnings;  // About a request that is valid but probably a mistake.
};

// How a request would run.
struct Explanation {
  struct ResultType {
    std::string label;
    TensorType type;
  };
  struct Loop {
    int64_t extent = 1;
    bool reduced = false;
    std::vector<int64_t> input_strides;  // One for each input, in elements.
    int64_t result_stride = 0;
  };
  struct Argument {
    std::string name;
    std::string type;
  };

  // A copy, or one task for the device.
  struct Step {
    std::string kind;  // "copy", "fold", "selection", "histogram", "key check" or "grouped fold".
    std::string description;           // What it does, and to which buffers.
    int64_t repeats = 1;               // For a step of each block or each state, their number.
    std::string strategy;              // Of its main kernel. Empty if it has none.
    std::vector<std::string> kernels;  // Their stable names.
  };

  std::string equation;  // As in einsum: "ij,j->i".
  std::vector<ResultType> results;
  std::vector<Loop> loops;  // Of the main kernel: kept loops, then reduced ones, outermost first.
  std::string arch;
  std::string strategy;
  int64_t blocks = 0;             // CUDA blocks, or tasks on the CPU.
  int64_t threads_per_block = 0;  // Vector lanes on the CPU.
  int64_t blocks_per_output = 0;  // How many blocks or tasks share each output.
  std::string kernel;
  std::vector<Argument> arguments;
  std::string listing;
  bool compiled = false;  // Whether this call left every step's kernels in the cache.

  std::string mode;           // "direct", "accumulated" or "streamed".
  std::vector<Step> steps;    // In the order that they run.
  int64_t working_bytes = 0;  // What its buffers and scratch take from --working-bytes.
  double least_seconds = 0;   // Its time on the device at the peak rate, which admission goes by.
  std::vector<std::string> warnings;
};

struct DeviceInfo {
  std::string name;          // "cpu" or "cuda:0".
  std::string model;         // What the hardware calls itself.
  std::string arch;          // "cpu" or "sm_90".
  int64_t memory_bytes = 0;  // All that the device has.
  int64_t processors = 0;    // Threads in use on the CPU, multiprocessors on a GPU.
  int64_t resident_limit_bytes = 0;
  int64_t resident_bytes = 0;
  int64_t working_limit_bytes = 0;
};

struct OperationInfo {
  std::string name;
  std::string summary;
  int inputs = 1;
  std::vector<std::string> options;  // Those that only some operations take, such as "ddof".
  std::vector<DType> dtypes;         // The input types that it accepts.
};

struct NamespaceInfo {
  std::string name;
  int64_t resident_bytes = 0;                   // Over all devices.
  std::optional<int64_t> resident_limit_bytes;  // Its quota, if it has one.
};

struct ServerInfo {
  std::string version;
  std::vector<DeviceInfo> devices;
  std::vector<OperationInfo> operations;
  int64_t max_message_bytes = 0;
  std::string shared_memory_prefix;  // Empty if shared memory is not allowed.
  bool persistence = false;
  bool cuda_ipc = false;  // Whether this caller may have its GPU memory mapped.
  NamespaceInfo caller_namespace;
};

}  // namespace warpfold
