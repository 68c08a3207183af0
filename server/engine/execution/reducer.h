// Takes a ReduceRequest through its stages:
//
//   claim -> resolve operands -> plan -> admit -> execute -> publish
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/engine/execution/results.h"
#include "server/engine/streaming/chunk_source.h"

namespace warpfold {

// A request that has its operands and its plan. It borrows the request.
struct PlannedRequest {
  const ReduceRequest& request;
  Operands operands;
  RequestPlan plan;
  std::shared_ptr<Execution> report;                   // From the dispatcher that executes it.
  std::vector<std::shared_ptr<const Kernel>> kernels;  // Those that FindKernels found.
};

// A plan that was made from predicted facts. It holds if those turn out to be right.
struct PlanAhead {
  RequestFacts facts;
  const ManagedDevice* device = nullptr;
  RequestPlan plan;
};

// One for each call, made when the call arrives. The arguments must outlive it.
class Reducer {
 public:
  Reducer(ManagedDevices& devices, Store& store, const Regions& regions, fold::FusionCache& folds,
          const EngineOptions& options, Metrics& metrics)
      : devices_(devices),
        store_(store),
        regions_(regions),
        folds_(folds),
        options_(options),
        metrics_(metrics) {}

  Store& store() const { return store_; }

  // Checks the request, and gives the names that it must claim.
  absl::StatusOr<Store::Needs> Check(const ReduceRequest& request, bool may_stream = false) const;

  // Uses the dispatcher only to read the headers of states, and to count groups. The last three are
  // for batches.
  absl::StatusOr<PlannedRequest> Plan(const ReduceRequest& request, Store::Claim claim,
                                      Dispatcher& dispatcher, const EarlierSteps* steps = nullptr,
                                      bool keep_results = false, PlanAhead* ahead = nullptr) const;

  // Plans a batch's step before its operands exist, from the types that they seem likely to have.
  // Gives nothing if it is too small to matter to admission, or if it will fail.
  std::optional<PlanAhead> PlanIfLarge(const ReduceRequest& request, bool keep_results) const;

  // Looks up the kernels of a brief plan, without waiting. False if one has to be compiled.
  static bool FindKernels(PlannedRequest& planned);

  // Admits the request, and enqueues all its steps. Nothing is left in flight after an error.
  absl::StatusOr<Results> Execute(PlannedRequest& planned, Dispatcher& dispatcher,
                                  const ReplyRoom* room) const;

  // Waits for the results and makes the writes. The reply is then complete.
  absl::Status Publish(PlannedRequest& planned, Results& results, Dispatcher& dispatcher) const;

  // All the stages, for a request whose operands may be streamed. Its results stay on the device.
  absl::StatusOr<Results> ReduceStream(const ReduceRequest& request, ChunkSource& source,
                                       Dispatcher& dispatcher) const;

 private:
  absl::Status CheckLastUse(const RunningState& running) const;
  // PlanRequest, which for a request that CountsGroups first reads their number from the ids.
  absl::StatusOr<RequestPlan> PlanFor(const ReduceRequest& request, Operands& operands,
                                      Dispatcher& dispatcher, RequestFacts& facts) const;
  // Reads the call's chunks, and reduces the blocks of a streamed plan as they come.
  absl::Status Receive(PlannedRequest& planned, SectionRunner& runner, ChunkSource& source,
                       Dispatcher& dispatcher) const;
  absl::Status Reserve(const PlannedRequest& planned, SectionRunner& runner, const ReplyRoom* room,
                       std::optional<Results>& results) const;
  // If the plan stores sketches, this reserves the results once their size is known.
  absl::Status RunSections(PlannedRequest& planned, SectionRunner& runner, const ReplyRoom* room,
                           std::optional<Results>& results) const;
  absl::Status RunSharedBlocks(const PlannedRequest& planned, SectionRunner& runner,
                               Dispatcher& dispatcher) const;
  // Enqueues one block of a streamed plan, once the block before has ended.
  absl::Status RunBlock(const PlannedRequest& planned, std::span<const int64_t> origin,
                        const Shape& shape, SectionRunner& runner, Dispatcher& dispatcher) const;
  absl::StatusOr<Results> ExecuteStream(PlannedRequest& planned, ChunkSource& source,
                                        Dispatcher& dispatcher) const;

  ManagedDevices& devices_;
  Store& store_;
  const Regions& regions_;
  fold::FusionCache& folds_;
  const EngineOptions& options_;
  Metrics& metrics_;
  const ResidentTensor::Clock::time_point arrival_ = ResidentTensor::Clock::now();
};

}  // namespace warpfold
