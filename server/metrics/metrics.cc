#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <exception>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace warpfold {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;

constexpr std::array kMethods = {
    "Reduce", "ReduceStream", "Batch",   "Explain",        "GetInfo",         "Put", "Get", "Stat",
    "List",   "Drop",         "Reshape", "RegisterRegion", "UnregisterRegion"};
static_assert(kMethods.size() == static_cast<size_t>(Method::kUnregisterRegion) + 1);
constexpr int kStatusCodes = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

Histogram::BucketBoundaries LatencyBuckets() {
  return {1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
          0.05, 0.1,    0.25, 0.5,  1,      2.5,  5,    10,     30,   120,  600};
}

}  // namespace

const char* Name(Method method) { return kMethods.at(static_cast<size_t>(method)); }

// All series exist from the start, so that rates and alerts see their first increment.
class Metrics::Series : public prometheus::Collectable {
 public:
  struct Watch {
    std::function<DeviceUsage()> usage;
    Gauge* streams;
    Gauge* streams_in_use;
    Gauge* memory;
    Gauge* resident;
    Gauge* working;
  };

  Series() {
    auto& request_family = Counters("requests_total", "Calls finished, by method and status code.");
    auto& latency_family = Histograms("request_duration_seconds", "Time to answer a call.");
    for (const char* method : kMethods) {
      latencies.push_back(&latency_family.Add({{"method", method}}, LatencyBuckets()));
      for (int code = 0; code < kStatusCodes; ++code) {
        const std::string name = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
        requests.push_back(&request_family.Add({{"method", method}, {"code", name}}));
      }
    }
    auto& stage_family = Histograms("stage_duration_seconds", "Time a reduction spent in a stage.");
    for (const auto& [stage, member] : kStages) {
      stages.push_back(&stage_family.Add({{"stage", stage}}, LatencyBuckets()));
    }
    bytes = &Counters("reduced_bytes_total", "Bytes of input elements reduced.").Add({});
    cache_events = {
        &Counters("kernel_cache_hits_total", "Lookups that found a compiled kernel.").Add({}),
        &Counters("kernel_cache_misses_total", "Lookups that started a compilation.").Add({}),
        &Counters("kernel_cache_evictions_total", "Kernels dropped to make room.").Add({}),
    };
    cached_kernels = &Gauges("kernel_cache_entries", "Kernels in the cache.").Add({});
    resident_tensors = &Gauges("resident_tensors", "Tensors held under a name.").Add({});
  }

  std::list<Watch>::iterator Add(const DeviceInfo& device, std::function<DeviceUsage()> usage) {
    const auto gauge = [&](const char* name, const char* help) {
      return &Gauges(name, help).Add({{"device", device.name}});
    };
    gauge("device_memory_total_bytes", "Memory that the device has.")
        ->Set(static_cast<double>(device.memory_bytes));
    gauge("resident_limit_bytes", "The budget for resident tensors.")
        ->Set(static_cast<double>(device.resident_limit_bytes));
    gauge("working_limit_bytes", "The budget for calls' states, results and copies.")
        ->Set(static_cast<double>(device.working_limit_bytes));
    Watch watch = {
        std::move(usage),
        gauge("streams", "Streams in the device's pool."),
        gauge("streams_in_use", "Streams that copies and kernels hold."),
        gauge("device_memory_used_bytes", "Device memory held in buffers."),
        gauge("resident_bytes", "Use of the budget for resident tensors."),
        gauge("working_bytes", "Use of the budget for calls' states, results and copies.")};
    const std::lock_guard lock(mutex_);
    return watches_.insert(watches_.end(), std::move(watch));
  }

  void Remove(std::list<Watch>::iterator watch) {
    const std::lock_guard lock(mutex_);
    watches_.erase(watch);
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const std::lock_guard lock(mutex_);
    for (const Watch& watch : watches_) {
      const DeviceUsage usage = watch.usage();
      watch.streams->Set(static_cast<double>(usage.streams));
      watch.streams_in_use->Set(static_cast<double>(usage.streams_in_use));
      watch.memory->Set(static_cast<double>(usage.memory_bytes));
      watch.resident->Set(static_cast<double>(usage.resident_bytes));
      watch.working->Set(static_cast<double>(usage.working_bytes));
    }
    return registry_.Collect();
  }

  std::vector<Counter*> requests;  // By method, then status code.
  std::vector<Histogram*> latencies;
  std::vector<Histogram*> stages;
  Counter* bytes;
  std::vector<Counter*> cache_events;
  Gauge* cached_kernels;
  Gauge* resident_tensors;

 private:
  template <typename Builder>
  auto& Declare(Builder builder, const char* name, const char* help) {
    return builder.Name(absl::StrCat("warpfold_", name)).Help(help).Register(registry_);
  }
  Family<Counter>& Counters(const char* name, const char* help) {
    return Declare(prometheus::BuildCounter(), name, help);
  }
  Family<Gauge>& Gauges(const char* name, const char* help) {
    return Declare(prometheus::BuildGauge(), name, help);
  }
  Family<Histogram>& Histograms(const char* name, const char* help) {
    return Declare(prometheus::BuildHistogram(), name, help);
  }

  prometheus::Registry registry_;
  mutable std::mutex mutex_;
  std::list<Watch> watches_;  // Guarded by mutex_.
};

Metrics::Metrics() : series_(std::make_shared<Series>()) {}

Metrics::~Metrics() = default;

void Metrics::RecordRequest(Method method, absl::StatusCode code, double seconds) {
  const auto row = static_cast<size_t>(method);
  series_->requests.at(row * kStatusCodes + static_cast<size_t>(code))->Increment();
  series_->latencies[row]->Observe(seconds);
}

void Metrics::RecordReduction(const StageTimes& seconds, int64_t bytes) {
  for (size_t k = 0; k < kStages.size(); ++k) {
    // A cached kernel spends no time compiling, and would bury the compilations under zeros.
    const double spent = seconds.*kStages[k].seconds;
    if (kStages[k].seconds != &StageTimes::compile || spent > 0) series_->stages[k]->Observe(spent);
  }
  series_->bytes->Increment(static_cast<double>(bytes));
}

void Metrics::RecordCache(CacheEvent event) {
  series_->cache_events[static_cast<size_t>(event)]->Increment();
}

void Metrics::SetCachedKernels(int64_t count) {
  series_->cached_kernels->Set(static_cast<double>(count));
}

void Metrics::SetResidentTensors(int64_t count) {
  series_->resident_tensors->Set(static_cast<double>(count));
}

std::shared_ptr<void> Metrics::WatchDevice(const DeviceInfo& device,
                                           std::function<DeviceUsage()> usage) {
  const auto watch = series_->Add(device, std::move(usage));
  return {&*watch, [series = series_, watch](void*) { series->Remove(watch); }};
}

absl::StatusOr<int> Metrics::Serve(const std::string& address) {
  try {
    const auto exposer = std::make_shared<prometheus::Exposer>(address);
    exposer->RegisterCollectable(series_);
    exposer_ = exposer;
    return exposer->GetListeningPorts().at(0);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", Quoted(address),
                                               ": it must be a free host:port of this machine"));
  }
}

std::string Metrics::Text() const {
  return prometheus::TextSerializer().Serialize(series_->Collect());
}

}  // namespace warpfold
