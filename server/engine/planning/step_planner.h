// Chooses the steps of one section of a plan.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "server/engine/planning/request_plan.h"

namespace warpfold {

// Each method appends steps. All of `plan` but its sections must be filled in, and outlive this.
class StepPlanner {
 public:
  // With `in_place`, kernels read host memory where it is. Otherwise it is copied first.
  StepPlanner(const RequestPlan& plan, const ReduceRequest& request, const Compiler& compiler,
              bool in_place)
      : plan_(plan), request_(request), compiler_(compiler), in_place_(in_place) {}

  // Makes an operand readable by the device's kernels. Only the span that it touches is copied.
  PlannedInput Bring(const OperandType& operand, BufferId buffer) {
    return Bring(operand, buffer, in_place_);
  }

  // For inputs in shared memory that are split. The first uploads the block at `origin` of each,
  // beside the section's other steps. The second is where a later section finds that of one input.
  void PrefetchBlock(std::span<const int64_t> origin);
  PlannedInput PrefetchedBlock(size_t input, std::span<const int64_t> origin);

  void UploadEdges();
  // The last two arguments are as in Step::CheckKeys.
  absl::Status CheckKeys(GroupKeys keys, Location location, int64_t extent,
                         std::optional<int64_t> digest = std::nullopt);

  // Takes the block at `origin` to its results, or into the state if the plan keeps one.
  void Reduce(std::span<const PlannedInput> inputs, const Problem& block,
              std::span<const int64_t> origin);

  // Writes the result of `take`. It is defined in take.cc.
  void TakeRows(const OperandType& x, const OperandType& indices);

  // Gives every output the state of no elements.
  void ResetState();

  // Fills kFaults, once the state has all the elements. It is defined in weight_checks.cc.
  void CheckWeights();

  // Joins kMergedState into the state. If `first`, the state is still unset, and gets a copy.
  void Merge(const StateType& state, bool first);

  // Writes the results and the running state from the state, if the plan keeps one. With
  // `inline_results`, it then copies those that are returned to the reply, unless they are there.
  void Deliver(bool inline_results);

  Section Take() { return std::exchange(section_, {}); }

 private:
  using Ranges = std::vector<BufferRange>;

  const std::vector<fold::Part>& parts() const { return plan_.fused->parts(); }
  int64_t outputs() const { return *ElementCount(plan_.header.shape); }

  PlannedInput Bring(const OperandType& operand, BufferId buffer, bool leave_on_host);
  PlannedInput SharedBlock(size_t input, std::span<const int64_t> origin);
  BufferRange Allocate(BufferId buffer, int64_t bytes);
  Ranges Fields(size_t part, int64_t outputs, BufferId::Role role = BufferId::kState);
  Ranges WithEdges(size_t part, Ranges fields) const;
  BufferRange Result(size_t result) const;

  void Copy(const char* purpose, const BufferRange& from, const BufferRange& to);
  void Write(const char* purpose, std::string bytes, const BufferRange& to);
  void Launch(const char* purpose, Task task, Ranges inputs, Ranges outputs);
  void Add(Step step, Grouper::Forecast forecast);

  void Reset(size_t part, int64_t first, int64_t end);
  void Join(size_t part, const Layout& ours, const Ranges& fields, const Ranges& others);
  bool SelectsByFold(size_t part, std::span<const TensorType> types) const;
  void SelectByFold(size_t part, std::span<const TensorType> types, const Ranges& inputs);
  std::optional<size_t> SharePass(std::span<const TensorType> types, const Ranges& inputs,
                                  const std::vector<bool>& by_fold);
  void MergeReducedAxes(GroupedFold& fold, Ranges& inputs, std::vector<int64_t>& origin);
  void ReduceGroups(std::vector<TensorType> types, Ranges inputs, const Problem& block,
                    std::vector<int64_t> origin, int64_t outputs_so_far);

  void Finish();
  void FinishSketch(size_t part);
  void MergeSketches();
  void DownloadResults();

  Ranges DenseFields(const StateType& state);
  Ranges Upgrade(size_t part, int revision, Ranges fields);
  void PackResult();
  void PackRunningState();
  void Pack(Step::Pack pack, const BufferRange& to);

  const RequestPlan& plan_;
  const ReduceRequest& request_;
  const Compiler& compiler_;
  const bool in_place_;
  Section section_;
};

}  // namespace warpfold
