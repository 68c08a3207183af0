#include "server/engine/engine.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <thread>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "server/device/kernel_cache.h"
#include "server/device/worker_pool.h"
#include "server/engine/explain.h"
#include "server/engine/request.h"
#include "server/fold/catalogue.h"

namespace warpfold {
namespace {

// Several even on a small machine, so that one long compilation does not hold up the others.
int64_t CompilerThreads() { return std::clamp(std::thread::hardware_concurrency() / 2, 4U, 16U); }

// A device, with a thread for each of its streams.
struct Station {
  Station(std::unique_ptr<Device> owned, Metrics& metrics)
      : device(std::move(owned)),
        watch(metrics.WatchDevice(device->info(), [this] { return device->usage(); })),
        workers(device->usage().streams) {}

  std::unique_ptr<Device> device;
  std::shared_ptr<void> watch;
  std::atomic<int64_t> requests = 0;  // Taken and not yet answered.
  WorkerPool workers;
};

// A reduction that has been accepted.
struct Call {
  Request request;
  std::vector<std::span<const std::byte>> inputs;
  int64_t bytes = 0;
  std::stop_token stop;
  Engine::Callback<Reply> done;
  Execution execution;
  Stopwatch stopwatch;
};

// An explanation on its way through the caches of several devices.
struct Warming {
  Request request;
  Explanation explanation;
  std::vector<Station*> stations;
  Engine::Callback<Explanation> done;
};

template <typename T, typename Start>
absl::StatusOr<T> Await(Start start) {
  const auto promise = std::make_shared<std::promise<absl::StatusOr<T>>>();
  std::future<absl::StatusOr<T>> future = promise->get_future();
  start([promise](absl::StatusOr<T> answer) { promise->set_value(std::move(answer)); });
  return future.get();
}

}  // namespace

class Engine::Impl {
 public:
  Impl(std::vector<std::unique_ptr<Device>> devices, Metrics& metrics, EngineOptions options)
      : metrics_(metrics), options_(std::move(options)) {
    for (std::unique_ptr<Device>& device : devices)
      stations_.emplace_back(std::move(device), metrics);
  }

  // Work flows from the compilers to the workers, and kernels must go before their devices.
  ~Impl() {
    compilers_.Close();
    for (Station& station : stations_) station.workers.Close();
  }

  absl::StatusOr<std::shared_ptr<Call>> Accept(std::span<const TensorView> inputs,
                                               const ReduceSpec& spec) const {
    std::vector<TensorType> types;
    for (const TensorView& input : inputs) types.push_back({input.dtype, input.layout});
    WF_ASSIGN_OR_RETURN(Request request, Prepare(types, spec, options_));
    WF_ASSIGN_OR_RETURN(auto footprints, Footprints(inputs));
    WF_RETURN_IF_ERROR(CheckResultSize(request, options_));
    int64_t bytes = 0;
    for (const TensorView& input : inputs)
      bytes += *ElementCount(input.layout.shape) * SizeOf(input.dtype);
    if (request.problem.length == 0) bytes = 0;
    return std::make_shared<Call>(Call{std::move(request), std::move(footprints), bytes});
  }

  void Start(const std::shared_ptr<Call>& call) {
    Station& station = *std::ranges::min_element(
        stations_, {}, [](const Station& s) { return s.requests.load(); });
    call->execution = {.device = station.device->info().name, .strategy = "none"};
    if (call->request.problem.outputs == 0) {
      call->done(Reply{BlankResults(call->request), call->execution});
      return;
    }
    ++station.requests;
    const Outline outline = station.device->compiler().Describe(call->request.task);
    call->execution.strategy = outline.strategy;
    call->execution.kernel = outline.KernelName();
    Fetch(station, outline, {call, &call->request.task},
          [this, call, &station](const KernelCache::Outcome& kernel, bool cached) {
            call->execution.kernel_cached = cached;
            if (!cached) call->execution.seconds.compile = call->stopwatch.Lap();
            station.workers.Post([this, call, &station, kernel] {
              absl::StatusOr<Reply> reply = Execute(*station.device, kernel, *call);
              --station.requests;
              call->done(std::move(reply));
            });
          });
  }

  void Explain(const ExplainSpec& spec, Callback<Explanation> done) {
    auto explain = [this, spec, done = std::move(done)] {
      absl::StatusOr<std::shared_ptr<Warming>> warming = Describe(spec);
      if (!warming.ok()) return done(warming.status());
      (*warming)->done = done;
      Warm(*warming);
    };
    // Only a listing, or opening a compiler, is slow.
    if (spec.listing == Listing::kNone && spec.arch.empty()) return explain();
    compilers_.Post(std::move(explain));
  }

  std::vector<DeviceInfo> Devices() const {
    std::vector<DeviceInfo> devices;
    devices.reserve(stations_.size());
    for (const Station& station : stations_) devices.push_back(station.device->info());
    return devices;
  }

 private:
  // A kernel is loaded on one device, so the device is part of its key.
  void Fetch(Station& station, const Outline& outline, std::shared_ptr<const Task> task,
             KernelCache::Callback done) {
    Device& device = *station.device;
    cache_.Get(
        absl::StrCat(device.info().name, " ", outline.key),
        [&device, task = std::move(task)] { return device.Load(*task); }, std::move(done));
  }

  absl::StatusOr<Reply> Execute(Device& device, const KernelCache::Outcome& kernel, Call& call) {
    const double queued = call.stopwatch.Lap();
    WF_RETURN_IF_ERROR(kernel.status());
    if (call.stop.stop_requested()) return absl::CancelledError("the call ended before it ran");
    WF_ASSIGN_OR_RETURN(Reply reply, Run(device, **kernel, call.request, call.inputs, call.stop));
    StageTimes seconds = reply.execution.seconds;
    seconds.queue = queued;
    seconds.compile = call.execution.seconds.compile;
    reply.execution = call.execution;
    reply.execution.seconds = seconds;
    metrics_.RecordReduction(seconds, call.bytes);
    return reply;
  }

  absl::StatusOr<std::shared_ptr<Warming>> Describe(const ExplainSpec& spec) {
    WF_ASSIGN_OR_RETURN(Request request, Prepare(spec.inputs, spec.reduce, options_));
    const std::string arch = spec.arch.empty() ? stations_.front().device->info().arch : spec.arch;
    std::vector<Station*> stations;
    for (Station& station : stations_) {
      if (station.device->info().arch == arch) stations.push_back(&station);
    }
    std::unique_ptr<Compiler> foreign;
    if (stations.empty()) {
      if (spec.compile || !options_.make_compiler) {
        return Invalid("arch is ", Quoted(arch),
                       " but this server has no such device to compile for");
      }
      WF_ASSIGN_OR_RETURN(foreign, options_.make_compiler(arch));
    }
    const Compiler& compiler = foreign ? *foreign : stations.front()->device->compiler();
    WF_ASSIGN_OR_RETURN(Explanation explanation, ExplainRequest(spec, request, compiler));
    explanation.compiled = spec.compile && request.problem.outputs > 0;
    if (!explanation.compiled) stations.clear();
    return std::make_shared<Warming>(
        Warming{std::move(request), std::move(explanation), std::move(stations)});
  }

  // Loads the kernel on each station in turn, then answers.
  void Warm(const std::shared_ptr<Warming>& warming) {
    if (warming->stations.empty()) return warming->done(std::move(warming->explanation));
    Station& station = *warming->stations.back();
    warming->stations.pop_back();
    const Task& task = warming->request.task;
    Fetch(station, station.device->compiler().Describe(task), {warming, &task},
          [this, warming](const KernelCache::Outcome& kernel, bool /*cached*/) {
            if (!kernel.ok()) return warming->done(kernel.status());
            Warm(warming);
          });
  }

  Metrics& metrics_;
  const EngineOptions options_;
  std::list<Station> stations_;
  WorkerPool compilers_{CompilerThreads()};
  KernelCache cache_{options_.kernel_cache_entries, compilers_, metrics_};
};

Engine::Engine(std::vector<std::unique_ptr<Device>> devices, Metrics& metrics,
               EngineOptions options)
    : impl_(std::make_unique<Impl>(std::move(devices), metrics, std::move(options))) {}

Engine::~Engine() = default;

void Engine::Reduce(const std::vector<TensorView>& inputs, const ReduceSpec& spec,
                    std::stop_token stop, Callback<Reply> done) {
  const absl::StatusOr<std::shared_ptr<Call>> call = impl_->Accept(inputs, spec);
  if (!call.ok()) return done(call.status());
  (*call)->stop = std::move(stop);
  (*call)->done = std::move(done);
  impl_->Start(*call);
}

void Engine::Explain(const ExplainSpec& spec, Callback<Explanation> done) {
  impl_->Explain(spec, std::move(done));
}

absl::StatusOr<Reply> Engine::Reduce(const std::vector<TensorView>& inputs,
                                     const ReduceSpec& spec) {
  return Await<Reply>([&](Callback<Reply> done) { Reduce(inputs, spec, {}, std::move(done)); });
}

absl::StatusOr<Explanation> Engine::Explain(const ExplainSpec& spec) {
  return Await<Explanation>([&](Callback<Explanation> done) { Explain(spec, std::move(done)); });
}

std::vector<DeviceInfo> Engine::Devices() const { return impl_->Devices(); }

std::vector<OperationInfo> Engine::Operations() { return fold::DescribeOperations(); }

}  // namespace warpfold
