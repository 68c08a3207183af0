#include "tests/concurrency/fake_device.h"

#include <algorithm>
#include <bit>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "server/device/grouping/host_grouper.h"
#include "server/device/synchronous_queue.h"
#include "tests/fold/interpreter.h"

namespace warpfold::test {
namespace {

std::byte* At(Address base, int64_t position = 0, DType type = DType::kU8) {
  return std::bit_cast<std::byte*>(base) + position * SizeOf(type);
}

struct FakeBuffer : Buffer {
  FakeBuffer(Gauge& gauge, int64_t bytes) : gauge(gauge), memory(bytes) { gauge.Add(bytes); }
  ~FakeBuffer() override { gauge.Add(-std::ssize(memory)); }
  Address address() const override { return std::bit_cast<Address>(memory.data()); }

  Gauge& gauge;
  std::vector<std::byte> memory;
};

struct FakeKernel : Kernel {
  FakeKernel(Gauge& gauge, std::string key) : gauge(gauge), key(std::move(key)) { gauge.Add(1); }
  ~FakeKernel() override { gauge.Add(-1); }

  Gauge& gauge;
  std::string key;
};

// The elements of one output, made dense.
Tensor Gather(const Plan& plan, const Positions& first, const fold::Input& input, Address base) {
  Tensor dense = {input.dtype};
  for (int64_t k = 0; k < plan.length; ++k) {
    Positions at = first;
    Advance(plan.reduced, k, at);
    dense.bytes.append(reinterpret_cast<char*>(At(base, at[input.operand], input.dtype)),
                       SizeOf(input.dtype));
  }
  return dense;
}

class FakeQueue : public SynchronousQueue {
 public:
  explicit FakeQueue(DeviceState& state) : state_(state) {}

 private:
  absl::Status Run(const Kernel& kernel, const Task& task, std::span<const Address> inputs,
                   std::span<const Address> outputs, const std::stop_token& stop) override {
    if (static_cast<const FakeKernel&>(kernel).key != task.fold.key()) {
      return absl::InternalError("the kernel is another fold's");
    }
    if (state_.ruined.value() > 0) return absl::UnavailableError("the fake device is ruined");
    state_.running.Add(1);
    const absl::Cleanup leave = [this] { state_.running.Add(-1); };
    while (task.plan.length >= kEndless && !stop.stop_requested()) std::this_thread::yield();
    for (int64_t output = 0; output < task.plan.outputs; ++output) {
      if (stop.stop_requested()) return absl::CancelledError("the call ended while it ran");
      WF_RETURN_IF_ERROR(Compute(task, output, inputs, outputs));
      if (output == 0) std::this_thread::yield();  // Lets others in while a write is half done.
    }
    return absl::OkStatus();
  }

  static absl::Status Compute(const Task& task, int64_t output, std::span<const Address> inputs,
                              std::span<const Address> outputs) {
    Positions first = task.plan.origin;
    Advance(task.plan.kept, output, first);
    std::vector<Tensor> dense(inputs.size());
    std::vector<TensorView> views(inputs.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      dense[k] = Gather(task.plan, first, task.fold.inputs()[k], inputs[k]);
      views[k] = dense[k].view();
    }
    const std::vector<Scalar> values = Interpret(task.fold, views, 0, task.plan.length);
    for (size_t k = 0; k < outputs.size(); ++k) {
      const DType type = task.fold.outputs()[k].dtype;
      WF_RETURN_IF_ERROR(
          WriteElement(type, values[k], At(outputs[k], first[kResultOperand], type)));
    }
    return absl::OkStatus();
  }

  DeviceState& state_;
};

class FakeDevice : public Device, public Compiler {
 public:
  FakeDevice(DeviceState& state, bool host) : state_(state), host_(host) {}

  std::string arch() const override { return info_.arch; }
  Outline Describe(const Task& task) const override { return {"fake", 1, 1, 1, task.fold.key()}; }
  std::vector<Explanation::Argument> Arguments(const Task& task) const override {
    return FoldArguments(task.fold);
  }
  absl::StatusOr<std::string> List(const Task& /*task*/, Listing /*listing*/) const override {
    return "";
  }

  const DeviceInfo& info() const override { return info_; }
  const Compiler& compiler() const override { return *this; }
  DeviceUsage usage() const override { return {kFakeStreams, 0, state_.bytes.value()}; }
  UsableMemory usable_memory() const override { return {.own_bytes = info_.memory_bytes}; }
  HostAccess host_access() const override { return {host_ ? INT64_MAX : 0, host_}; }
  const Grouper& grouper() const override { return grouper_; }

  // Writes are short work, and reductions long.
  Cost Estimate(const Task& task) const override {
    if (host_ && task.brief()) return {.immediate = true};
    return {task.plan.length > 1 ? 0.001 : 0};
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    std::this_thread::yield();  // Lets others ask for the same kernel meanwhile.
    return std::make_shared<FakeKernel>(state_.kernels, task.fold.key());
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return std::make_unique<FakeBuffer>(state_.bytes, bytes);
  }

  std::unique_ptr<Queue> LeaseQueue() override { return std::make_unique<FakeQueue>(state_); }

 private:
  const HostGrouper grouper_{HostGrouper::Options()};
  DeviceState& state_;
  const bool host_;
  const DeviceInfo info_ = {"fake", "interpreter", "fake", int64_t{1} << 20, 1};
};

}  // namespace

std::unique_ptr<Device> MakeFakeDevice(DeviceState& state, bool reads_host_memory) {
  return std::make_unique<FakeDevice>(state, reads_host_memory);
}

}  // namespace warpfold::test
