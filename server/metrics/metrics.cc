#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <exception>
#include <iterator>
#include <list>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "server/metrics/process_memory.h"

namespace warpfold {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using Families = std::vector<prometheus::MetricFamily>;

constexpr std::array kMethods = {"Reduce",
                                 "ReduceStream",
                                 "Batch",
                                 "Explain",
                                 "GetInfo",
                                 "Put",
                                 "Get",
                                 "Stat",
                                 "List",
                                 "Drop",
                                 "Reshape",
                                 "RegisterRegion",
                                 "UnregisterRegion",
                                 "ListRegions",
                                 "MapGpuMemory"};
static_assert(kMethods.size() == static_cast<size_t>(Method::kMapGpuMemory) + 1);
constexpr int kStatusCodes = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

Histogram::BucketBoundaries LatencyBuckets() {
  return {1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
          0.05, 0.1,    0.25, 0.5,  1,      2.5,  5,    10,     30,   120,  600};
}

void Set(Gauge* gauge, int64_t value) { gauge->Set(static_cast<double>(value)); }

// The gauge that shows each field of a `Usage`.
template <typename Usage>
using Dials = std::vector<std::pair<int64_t Usage::*, Gauge*>>;

// Runs before a scrape. It brings some gauges up to date, or adds series of its own.
using Watch = std::function<void(Families& added)>;

template <typename Usage>
Watch Reading(std::function<Usage()> read, Dials<Usage> dials) {
  return [read = std::move(read), dials = std::move(dials)](Families& /*added*/) {
    const Usage usage = read();
    for (const auto& [field, gauge] : dials) Set(gauge, usage.*field);
  };
}

// These are made anew for each scrape, since namespaces come and go with the token file.
void AddNamespaces(const std::vector<NamespaceUsage>& namespaces, Families& families) {
  constexpr auto kGauge = prometheus::MetricType::Gauge;
  constexpr auto kCounter = prometheus::MetricType::Counter;
  const auto add = [&](const char* name, prometheus::MetricType type, const char* help, auto read) {
    prometheus::MetricFamily family = {absl::StrCat("warpfold_namespace_", name), help, type};
    for (const NamespaceUsage& usage : namespaces) {
      const std::optional<double> value = read(usage);
      if (!value) continue;
      prometheus::ClientMetric& series = family.metric.emplace_back();
      // In Kubernetes, Prometheus gives every series a label `namespace`, which is the pod's.
      series.label = {{"warpfold_namespace", usage.info.name}};
      (type == kCounter ? series.counter.value : series.gauge.value) = *value;
    }
    families.push_back(std::move(family));
  };
  add("resident_bytes", kGauge, "Memory that a namespace's tensors hold, over all devices.",
      [](const NamespaceUsage& usage) { return usage.info.resident_bytes; });
  add("resident_limit_bytes", kGauge, "A namespace's quota for that, if it has one.",
      [](const NamespaceUsage& usage) { return usage.info.resident_limit_bytes; });
  add("calls_in_flight", kGauge, "A namespace's calls that are admitted and not yet answered.",
      std::mem_fn(&NamespaceUsage::calls));
  add("requests_total", kCounter, "A namespace's calls that have finished.",
      std::mem_fn(&NamespaceUsage::finished_calls));
  add("refusals_total", kCounter, "Those that ended as RESOURCE_EXHAUSTED.",
      std::mem_fn(&NamespaceUsage::refused_calls));
  add("request_seconds_total", kCounter, "Time taken to answer a namespace's calls.",
      std::mem_fn(&NamespaceUsage::call_seconds));
}

}  // namespace

const char* Name(Method method) { return kMethods.at(static_cast<size_t>(method)); }

// All series exist from the start, so that rates and alerts see their first increment.
class Metrics::Series : public prometheus::Collectable {
 public:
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

    const auto gauge = [&](const char* name, const char* help) {
      return &Gauges(name, help).Add({});
    };
    compiles = gauge("compiles_in_flight", "Kernels that are compiling or waiting to.");
    regions = gauge("shared_regions", "Regions of shared memory that are registered.");
    gpu_regions = gauge("gpu_regions", "Allocations of callers' GPU memory that are mapped.");
    persistent_tensors = gauge("persistent_tensors", "Resident tensors that are also on disk.");
    state_bytes = gauge("state_dir_bytes", "The size of their files in the state folder.");
    damaged_files = gauge("state_damaged_files", "Files of the state folder that were set aside.");
    saves = &Histograms("state_save_seconds", "Time to put a call's changes on disk.")
                 .Add({}, LatencyBuckets());
    failed_saves =
        &Counters("state_save_failures_total", "Calls whose changes could not be put on disk.")
             .Add({});
    credentials_stale =
        gauge("credentials_stale", "1 while a changed token or TLS file cannot be used.");
    gpu_fallback =
        gauge("gpu_fallback", "1 if the server left out a GPU, or a driver, that failed.");
    ready = gauge("ready", "1 while the server takes calls, and otherwise 0.");
    calls = {
        {&CallUsage::calls, gauge("calls_in_flight", "Calls admitted and not yet answered.")},
        {&CallUsage::calls_limit, gauge("calls_limit", "The most calls in flight.")},
        {&CallUsage::message_bytes, gauge("message_bytes", "Use of the budget for messages.")},
        {&CallUsage::message_limit_bytes,
         gauge("message_limit_bytes", "The budget for messages in flight.")},
    };
    memory_limit_ =
        gauge("memory_limit_bytes", "The container's memory limit, or else the host's memory.");

    // Every Prometheus client gives these two the same names.
    const auto standard = [&](const char* name, const char* help) {
      return &prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add({});
    };
    resident_memory_ = standard("process_resident_memory_bytes", "Resident memory size in bytes.");
    standard("process_start_time_seconds", "When the server started, in seconds since 1970.")
        ->SetToCurrentTime();
  }

  Watch WatchOf(const DeviceInfo& device, std::function<DeviceUsage()> usage) {
    const auto gauge = [&](const char* name, const char* help) {
      return &Gauges(name, help).Add({{"device", device.name}});
    };
    Set(gauge("device_memory_total_bytes", "Memory that the device has."), device.memory_bytes);
    Set(gauge("resident_limit_bytes", "The budget for resident tensors."),
        device.resident_limit_bytes);
    Set(gauge("working_limit_bytes", "The budget for calls' states, results and copies."),
        device.working_limit_bytes);
    return Reading<DeviceUsage>(
        std::move(usage),
        {{&DeviceUsage::streams, gauge("streams", "Streams in the device's pool.")},
         {&DeviceUsage::streams_in_use,
          gauge("streams_in_use", "Streams that copies and kernels hold.")},
         {&DeviceUsage::waiting,
          gauge("stream_waiters", "Copies and kernels waiting for a stream.")},
         {&DeviceUsage::memory_bytes,
          gauge("device_memory_used_bytes", "Device memory held in buffers.")},
         {&DeviceUsage::resident_bytes,
          gauge("resident_bytes", "Use of the budget for resident tensors.")},
         {&DeviceUsage::working_bytes,
          gauge("working_bytes", "Use of the budget for calls' states, results and copies.")}});
  }

  // Runs `watch` at each scrape, for as long as the returned handle lives.
  static std::shared_ptr<void> Keep(const std::shared_ptr<Series>& series, Watch watch) {
    const std::lock_guard lock(series->mutex_);
    const auto kept = series->watches_.insert(series->watches_.end(), std::move(watch));
    return {&*kept, [series, kept](void*) {
              const std::lock_guard lock(series->mutex_);
              series->watches_.erase(kept);
            }};
  }

  Families Collect() const override {
    const std::lock_guard lock(mutex_);
    Families families;
    for (const Watch& watch : watches_) watch(families);
    Set(memory_limit_, MemoryLimitBytes());
    Set(resident_memory_, ResidentMemoryBytes());
    std::ranges::move(registry_.Collect(), std::back_inserter(families));
    return families;
  }

  std::vector<Counter*> requests;  // By method, then status code.
  std::vector<Histogram*> latencies;
  std::vector<Histogram*> stages;
  Counter* bytes;
  std::vector<Counter*> cache_events;
  Gauge* cached_kernels;
  Gauge* compiles;
  Gauge* resident_tensors;
  Gauge* regions;
  Gauge* gpu_regions;
  Gauge* persistent_tensors;
  Gauge* state_bytes;
  Gauge* damaged_files;
  Histogram* saves;
  Counter* failed_saves;
  Gauge* credentials_stale;
  Gauge* gpu_fallback;
  Gauge* ready;
  Dials<CallUsage> calls;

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
  Gauge* memory_limit_;
  Gauge* resident_memory_;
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

void Metrics::SetCachedKernels(int64_t count) { Set(series_->cached_kernels, count); }

void Metrics::SetCompilesInFlight(int64_t count) { Set(series_->compiles, count); }

void Metrics::SetResidentTensors(int64_t count) { Set(series_->resident_tensors, count); }

void Metrics::SetRegions(int64_t count) { Set(series_->regions, count); }

void Metrics::SetGpuRegions(int64_t count) { Set(series_->gpu_regions, count); }

void Metrics::SetPersistentTensors(int64_t count, int64_t file_bytes) {
  Set(series_->persistent_tensors, count);
  Set(series_->state_bytes, file_bytes);
}

void Metrics::SetDamagedFiles(int64_t count) { Set(series_->damaged_files, count); }

void Metrics::RecordSave(bool ok, double seconds) {
  if (ok) {
    series_->saves->Observe(seconds);
  } else {
    series_->failed_saves->Increment();
  }
}

void Metrics::SetCredentialsStale(bool stale) { Set(series_->credentials_stale, stale ? 1 : 0); }

void Metrics::SetGpuFallback(bool fell_back) { Set(series_->gpu_fallback, fell_back ? 1 : 0); }

void Metrics::SetReady(bool ready) { Set(series_->ready, ready ? 1 : 0); }

std::shared_ptr<void> Metrics::WatchDevice(const DeviceInfo& device,
                                           std::function<DeviceUsage()> usage) {
  return Series::Keep(series_, series_->WatchOf(device, std::move(usage)));
}

std::shared_ptr<void> Metrics::WatchCalls(std::function<CallUsage()> usage) {
  return Series::Keep(series_, Reading(std::move(usage), series_->calls));
}

std::shared_ptr<void> Metrics::WatchNamespaces(std::function<std::vector<NamespaceUsage>()> usage) {
  return Series::Keep(
      series_, [usage = std::move(usage)](Families& added) { AddNamespaces(usage(), added); });
}

absl::StatusOr<int> Metrics::Serve(const std::string& address) {
  try {
    // A connection holds a thread until it has sent its request.
    const auto exposer = std::make_shared<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", address, "num_threads", "8", "request_timeout_ms", "2000"});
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
