#include "server/engine/engine.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "server/engine/execution/batch.h"
#include "server/engine/execution/reducer.h"
#include "server/engine/persistence/persister.h"
#include "server/engine/planning/explain.h"
#include "server/engine/planning/validation.h"
#include "server/engine/store/namespaces.h"
#include "server/engine/store/tensor_calls.h"
#include "server/engine/store/view_reader.h"
#include "server/fold/catalogue/catalogue.h"

namespace warpfold {

// Kernels and tensors come after the devices, since they must be destroyed first.
struct Engine::Components {
  ~Components() {
    namespaces.StopReaping();
    // A compilation may outlast the call that started it, and ends in the cache.
    compilers.Close();
  }

  Store& StoreOf(const Namespace& space) { return namespaces.StoreOf(space.name); }
  Reducer ReducerFor(Store& store) { return {devices, store, regions, folds, options, metrics}; }
  Dispatcher DispatcherFor(const Store& store, std::stop_token stop) const {
    return {options.max_compute_seconds, store.name(), std::move(stop)};
  }

  const EngineOptions options;
  Metrics& metrics;
  HostBudgets host{HostFacts::Now(), options};
  DeviceHealth health{options.on_fatal};
  ManagedDevices devices;

  CompileQueue compilers{host.compiler_threads(), options.max_compiles, metrics};
  KernelCache kernels{options.kernel_cache_entries, compilers, metrics, host.kernel_bytes()};
  fold::FusionCache folds;
  Namespaces namespaces{devices, metrics};
  Regions regions{options, host, devices, metrics};
  std::optional<Persister> persister;
};

namespace {

absl::StatusOr<Reply> Complete(const Reducer& reducer, PlannedRequest& planned,
                               Dispatcher& dispatcher, const ReplyRoom& room) {
  WF_ASSIGN_OR_RETURN(Results results, reducer.Execute(planned, dispatcher, &room));
  WF_RETURN_IF_ERROR(reducer.Publish(planned, results, dispatcher));
  return std::move(results.reply);
}

// A listing can take as long as a compilation, so it goes through the same bounded queue.
absl::StatusOr<std::string> ListCode(CompileQueue& compilers,
                                     const std::shared_ptr<const Compiler>& compiler,
                                     const PlannedTask& task, Listing listing,
                                     const std::stop_token& stop) {
  const std::string key = absl::StrCat("listing ", static_cast<int>(listing), " ", compiler->arch(),
                                       " ", task.outline.key);
  const auto make_job = [&] {
    return [compiler, task = task.task, listing]() -> CompileQueue::Product {
      WF_ASSIGN_OR_RETURN(std::string text, compiler->List(task, listing));
      return std::make_shared<const std::string>(std::move(text));
    };
  };
  WF_ASSIGN_OR_RETURN(const auto text, compilers.Await(key, make_job, stop));
  return *static_cast<const std::string*>(text.get());
}

}  // namespace

Engine::Engine(std::vector<std::unique_ptr<Device>> devices, Metrics& metrics,
               EngineOptions options)
    : components_(new Components{std::move(options), metrics}) {
  for (std::unique_ptr<Device>& device : devices) {
    components_->devices.emplace_back(std::move(device), components_->host, components_->health,
                                      components_->kernels, components_->options, metrics);
  }
}

Engine::~Engine() = default;

absl::Status Engine::LoadPersistent(std::stop_token stop) {
  if (options().state_dir.empty()) return absl::OkStatus();
  std::vector<disk::Entry> entries;
  WF_ASSIGN_OR_RETURN(std::unique_ptr<disk::StateFolder> folder,
                      disk::StateFolder::Open(options().state_dir, entries));
  Persister& persister = components_->persister.emplace(std::move(folder), components_->metrics);
  components_->namespaces.Attach(persister);
  return persister.Load(std::move(entries), components_->namespaces, components_->devices, stop);
}

void Engine::SetQuotas(const std::map<std::string, int64_t>& bytes_by_namespace) {
  components_->namespaces.SetQuotas(bytes_by_namespace);
}

absl::StatusOr<Reply> Engine::Reduce(const ReduceRequest& request, std::stop_token stop,
                                     const ReserveReply& reserve_reply, const Namespace& space) {
  Store& store = components_->StoreOf(space);
  const Reducer reducer = components_->ReducerFor(store);
  Dispatcher dispatcher = components_->DispatcherFor(store, std::move(stop));
  WF_ASSIGN_OR_RETURN(Store::Needs needs, reducer.Check(request));
  WF_ASSIGN_OR_RETURN(Store::Claim claim, store.Acquire(std::move(needs), dispatcher.stop()));
  WF_ASSIGN_OR_RETURN(PlannedRequest planned, reducer.Plan(request, std::move(claim), dispatcher));
  return Complete(reducer, planned, dispatcher, {options().max_result_bytes, reserve_reply});
}

absl::StatusOr<Reply> Engine::Reduce(const std::vector<TensorView>& inputs,
                                     const ReduceSpec& spec) {
  return Reduce(ReduceRequest{.inputs = {inputs.begin(), inputs.end()}, .spec = spec});
}

std::optional<absl::StatusOr<Reply>> Engine::ReduceIfBrief(const ReduceRequest& request,
                                                           std::shared_ptr<PlannedRequest>* planned,
                                                           const Namespace& space) {
  // Reading a state's header, counting groups or making a write may have to wait.
  if (HasStates(request) || CountsGroups(request) || !request.destinations.empty())
    return std::nullopt;
  Store& store = components_->StoreOf(space);
  const Reducer reducer = components_->ReducerFor(store);
  WF_ASSIGN_OR_RETURN(const Store::Needs needs, reducer.Check(request));
  std::optional<Store::Claim> claim = store.TryAcquire(needs);
  if (!claim) return std::nullopt;
  Dispatcher dispatcher = components_->DispatcherFor(store, {});
  WF_ASSIGN_OR_RETURN(PlannedRequest ours, reducer.Plan(request, *std::move(claim), dispatcher));
  if (IsBrief(ours.plan) && Reducer::FindKernels(ours)) {
    return Complete(reducer, ours, dispatcher, {options().max_result_bytes});
  }
  if (planned != nullptr) *planned = std::make_shared<PlannedRequest>(std::move(ours));
  return std::nullopt;
}

absl::StatusOr<Reply> Engine::Reduce(PlannedRequest& planned, std::stop_token stop,
                                     const ReserveReply& reserve_reply) {
  Store& store = planned.operands.claim.store();
  Dispatcher dispatcher = components_->DispatcherFor(store, std::move(stop));
  planned.report = dispatcher.BeginReport();
  return Complete(components_->ReducerFor(store), planned, dispatcher,
                  {options().max_result_bytes, reserve_reply});
}

absl::StatusOr<StreamedReply> Engine::ReduceStream(const ReduceRequest& request,
                                                   ChunkSource& source, std::stop_token stop,
                                                   const Namespace& space) {
  Store& store = components_->StoreOf(space);
  const auto dispatcher =
      std::make_shared<Dispatcher>(components_->DispatcherFor(store, std::move(stop)));
  WF_ASSIGN_OR_RETURN(Results results,
                      components_->ReducerFor(store).ReduceStream(request, source, *dispatcher));
  StreamedReply streamed = {std::move(results.reply)};
  streamed.results.resize(streamed.reply.results.size());
  for (size_t k = 0; k < streamed.results.size(); ++k) {
    if (!streamed.reply.results[k].returned) continue;
    // A column-major result is sent as it lies.
    DeviceTensor& value = results.placements[k].value;
    value.layout.strides.clear();
    WF_ASSIGN_OR_RETURN(streamed.results[k], ReadLater(dispatcher, std::move(value)));
  }
  return streamed;
}

absl::StatusOr<std::vector<absl::StatusOr<Reply>>> Engine::Batch(
    std::span<const absl::StatusOr<ReduceRequest>> steps, std::stop_token stop,
    const ReserveReply& reserve_reply, const Namespace& space) {
  Store& store = components_->StoreOf(space);
  Dispatcher dispatcher = components_->DispatcherFor(store, std::move(stop));
  return RunBatch(steps, components_->ReducerFor(store), components_->host, dispatcher,
                  {options().max_result_bytes, reserve_reply});
}

absl::StatusOr<Explanation> Engine::Explain(const ExplainSpec& spec, std::stop_token stop) {
  const std::string arch =
      spec.arch.empty() ? components_->devices.front().compiler().arch() : spec.arch;
  const auto has_arch = [&](const ManagedDevice& device) {
    return device.compiler().arch() == arch;
  };
  std::shared_ptr<const Compiler> compiler;
  if (const auto own = std::ranges::find_if(components_->devices, has_arch);
      own != components_->devices.end()) {
    compiler = {&own->compiler(), [](const Compiler*) {}};
  } else if (spec.compile || !options().make_compiler) {
    return Invalid("arch is ", Quoted(arch), " but this server has no such device to compile for");
  } else {
    WF_ASSIGN_OR_RETURN(compiler, options().make_compiler(arch));
  }

  WF_ASSIGN_OR_RETURN(const RequestPlan plan,
                      PlanExplained(spec, *compiler, components_->folds, options()));
  Explanation explanation = warpfold::Explain(plan, spec, *compiler);
  const PlannedTask* main = MainTask(plan);
  if (main == nullptr) return explanation;
  if (spec.listing != Listing::kNone) {
    WF_ASSIGN_OR_RETURN(explanation.listing,
                        ListCode(components_->compilers, compiler, *main, spec.listing, stop));
  }
  for (const ManagedDevice& device : components_->devices) {
    if (!spec.compile || !has_arch(device)) continue;
    // Devices of one architecture may differ in size, and so in their kernels.
    for (const PlannedTask* task : TasksOf(plan)) {
      WF_RETURN_IF_ERROR(device.GetKernel(device.compiler().PlanTask(task->task), stop).status());
    }
  }
  explanation.compiled = spec.compile;
  return explanation;
}

absl::StatusOr<TensorInfo> Engine::Put(const Operand& tensor, const Destination& destination,
                                       ChunkSource& source, std::stop_token stop,
                                       const Namespace& space) {
  Store& store = components_->StoreOf(space);
  Dispatcher dispatcher = components_->DispatcherFor(store, std::move(stop));
  return PutTensor(store, components_->regions, components_->devices, dispatcher, tensor,
                   destination, source);
}

absl::StatusOr<Download> Engine::Get(const ResidentView& tensor, std::stop_token stop,
                                     const Namespace& space) {
  Store& store = components_->StoreOf(space);
  return GetTensor(store,
                   std::make_shared<Dispatcher>(components_->DispatcherFor(store, std::move(stop))),
                   tensor);
}

absl::Status Engine::Drop(const ResidentView& tensor, std::optional<uint64_t> if_version,
                          std::stop_token stop, const Namespace& space) {
  return DropTensor(components_->StoreOf(space), tensor, if_version, stop);
}

absl::StatusOr<TensorInfo> Engine::Reshape(const ResidentView& tensor, const Shape& shape,
                                           std::optional<uint64_t> if_version, std::stop_token stop,
                                           const Namespace& space) {
  Store& store = components_->StoreOf(space);
  Dispatcher dispatcher = components_->DispatcherFor(store, std::move(stop));
  return ReshapeTensor(store, dispatcher, tensor, shape, if_version);
}

absl::StatusOr<TensorInfo> Engine::Stat(const std::string& name, const Namespace& space) const {
  WF_RETURN_IF_ERROR(CheckTensorName(name));
  return components_->StoreOf(space).Stat(name);
}

std::vector<TensorInfo> Engine::List(const std::string& prefix, const std::string& after,
                                     size_t most, const Namespace& space) const {
  return components_->StoreOf(space).List(prefix, after, most);
}

absl::StatusOr<int64_t> Engine::RegisterRegion(const std::string& name, bool owned,
                                               const Namespace& space) {
  return components_->regions.Register(space.name, name, owned);
}

absl::Status Engine::UnregisterRegion(const std::string& name, const Namespace& space) {
  return components_->regions.Unregister(space.name, name);
}

std::vector<RegionInfo> Engine::ListRegions(const Namespace& space) const {
  return components_->regions.List(space.name);
}

void Engine::DivideRegionsAmong(int64_t namespaces) {
  components_->regions.DivideAmong(namespaces);
}

std::string Engine::SharedMemoryPrefix(const Namespace& space) const {
  return options().allow_shared_memory ? components_->regions.PrefixOf(space.name) : "";
}

absl::StatusOr<std::shared_ptr<const GpuRegion>> Engine::MapGpuMemory(
    const std::string& device_uuid, const std::string& handle, std::function<void()> on_unmapped,
    const Namespace& space) {
  return components_->regions.on_gpus().Map(space.name, device_uuid, handle,
                                            std::move(on_unmapped));
}

NamespaceInfo Engine::DescribeNamespace(const Namespace& space) const {
  const Quota& quota = components_->StoreOf(space).quota();
  return {space.name, quota.used(), quota.limit()};
}

std::vector<DeviceInfo> Engine::Devices(const Namespace& space) const {
  const Quota& quota = components_->StoreOf(space).quota();
  std::vector<DeviceInfo> devices;
  for (const ManagedDevice& device : components_->devices) {
    devices.push_back(device.Describe());
    devices.back().resident_bytes = quota.used_on(device);
  }
  return devices;
}

std::vector<OperationInfo> Engine::Operations() { return fold::DescribeOperations(); }

const EngineOptions& Engine::options() const { return components_->options; }

}  // namespace warpfold
