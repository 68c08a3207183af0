// Runs requests: checks them, places them on a device, gets their kernel, and moves their data.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "common/spec.h"
#include "common/tensor.h"

namespace warpfold {

class Compiler;
class Device;
class Metrics;

struct EngineOptions {
  int64_t kernel_cache_entries = 1024;           // --kernel-cache
  int64_t max_elements = int64_t{1} << 40;       // --max-elements
  int64_t max_result_bytes = int64_t{64} << 20;  // --max-message-bytes

  // Makes a compiler for an architecture that none of the devices has, for Explain.
  std::function<absl::StatusOr<std::unique_ptr<Compiler>>(const std::string& arch)> make_compiler;
};

// Safe to share between threads. The calls that take a callback never wait for a compiler or a
// device: they call it exactly once, on the caller's thread or on one of the engine's.
class Engine {
 public:
  template <typename T>
  using Callback = std::function<void(absl::StatusOr<T>)>;

  // `devices` must not be empty. `metrics` must outlive the engine.
  Engine(std::vector<std::unique_ptr<Device>> devices, Metrics& metrics,
         EngineOptions options = {});

  // Finishes the requests that it has taken.
  ~Engine();

  // The bytes of `inputs` must stay valid until `done` is called. After a stop is requested the
  // request ends with CANCELLED, unless it is already on a GPU or about to finish.
  void Reduce(const std::vector<TensorView>& inputs, const ReduceSpec& spec, std::stop_token stop,
              Callback<Reply> done);
  void Explain(const ExplainSpec& spec, Callback<Explanation> done);

  // The same, waiting for the answer.
  absl::StatusOr<Reply> Reduce(const std::vector<TensorView>& inputs, const ReduceSpec& spec);
  absl::StatusOr<Explanation> Explain(const ExplainSpec& spec);

  std::vector<DeviceInfo> Devices() const;
  static std::vector<OperationInfo> Operations();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace warpfold
