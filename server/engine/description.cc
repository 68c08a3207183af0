#include "server/engine/description.h"

#include <algorithm>
#include <string>

#include "common/status.h"
#include "common/text.h"
#include "server/engine/destination.h"
#include "server/engine/request.h"

namespace warpfold {
namespace {

// bool, integer, float, complex.
int KindOf(DType type) { return IsComplex(type) ? 3 : IsFloat(type) ? 2 : IsInteger(type) ? 1 : 0; }

}  // namespace

absl::Status Description::Update() {
  header_.count = 0;
  if (!sources_.inputs.empty()) WF_RETURN_IF_ERROR(DescribeInputs());
  states_.clear();
  for (size_t k = 0; k < sources_.states.size(); ++k) {
    if (sources_.awaiting() && IsStreamed(request_.states[k])) continue;
    WF_RETURN_IF_ERROR(
        Within(OperandName(request_, kMaxInputs + static_cast<int>(k)), Adopt(sources_.states[k])));
  }
  if (request_.running) WF_RETURN_IF_ERROR(DescribeRunningState());
  return complete() ? CheckResultShapes(header_.shape, request_.spec.reductions) : absl::OkStatus();
}

absl::Status Description::DescribeInputs() {
  std::vector<TensorType> types;
  header_.inputs.clear();
  for (const Array& input : sources_.inputs) {
    types.push_back({input.dtype, input.layout});
    header_.inputs.push_back(input.dtype);
  }
  if (open_ended()) WF_RETURN_IF_ERROR(CheckOpenEnded(request_.inputs, types));
  WF_ASSIGN_OR_RETURN(problem_, MakeProblem(types, request_.spec, request_.shard));
  WF_RETURN_IF_ERROR(CheckLimits(problem_, request_.spec.tuning, resources_.options));
  header_.shape = problem_.result.shape;
  header_.count = problem_.length;
  if (sources_.keys) WF_RETURN_IF_ERROR(DescribeGroups(*sources_.keys));
  return ChooseRecipe(sources_.keys.has_value());
}

absl::Status Description::DescribeGroups(const Array& keys) {
  if (const int64_t axes = std::ranges::count(problem_.reduced, true); axes != 1) {
    return Invalid("segments and groups need one reduced axis, and the request has ", axes);
  }
  header_.shape = problem_.shape;
  WF_ASSIGN_OR_RETURN(header_.shape[first_reduced()],
                      GroupCount(request_, {keys.dtype, keys.layout}));
  return Within("the results", ElementCount(header_.shape).status());
}

size_t Description::first_reduced() const {
  return std::ranges::find(problem_.reduced, true) - problem_.reduced.begin();
}

absl::Status Description::DescribeRunningState() {
  const std::string& name = request_.running->name;
  const Resident* running = sources_.running();
  if (running == nullptr) {
    const bool has_data = !request_.inputs.empty() || !request_.states.empty();
    return has_data ? absl::OkStatus() : sources_.claim().Find({name}).status();
  }
  const int64_t others = header_.count;
  WF_RETURN_IF_ERROR(Within(absl::StrCat("running state ", Quoted(name)), Adopt(running->array)));
  if (!request_.shard && recipe_->whole().uses_index())
    problem_.first_index = header_.count - others;
  return absl::OkStatus();
}

// Without inputs, the first state says what the others must be.
absl::Status Description::Adopt(const Array& bytes) {
  WF_ASSIGN_OR_RETURN(const OpenedState state,
                      OpenedState::Open(runner_, sources_.station(), bytes));
  if (recipe_ == nullptr) {
    header_.inputs = state.header.inputs;
    header_.shape = state.header.shape;
    WF_RETURN_IF_ERROR(
        ChooseRecipe(state.header.signature.starts_with(fold::FusedReductions::kGrouped)));
  }
  // Only the rows are unknown. Slabs are written by this shape, so the rest must stay the
  // request's.
  if (!shape_known() && !state.header.shape.empty()) header_.shape[0] = state.header.shape[0];
  WF_ASSIGN_OR_RETURN(PackedState packed, state.Check(header_, *recipe_));
  header_.count += state.header.count;
  if (header_.count > kMaxElements) return Invalid("the states have over 2^58 elements in all");
  states_.push_back(std::move(packed));
  return absl::OkStatus();
}

// A result takes the type of the tensor that it goes into, straight from the wide state.
absl::Status Description::ChooseRecipe(bool grouped) {
  if (recipe_ != nullptr) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(recipe_,
                      resources_.recipes.Get(request_.spec.reductions, header_.inputs, grouped));
  if (HasStates(request_)) header_.signature = recipe_->signature();

  std::vector<Reduction> converted;
  for (size_t k = 0; k < request_.destinations.size() && !request_.partial; ++k) {
    WF_ASSIGN_OR_RETURN(const Resident* target,
                        TargetOf(request_.destinations[k], sources_.claim()));
    if (target == nullptr || request_.spec.reductions[k].out_dtype) continue;
    const DType own = recipe_->whole().outputs()[k].dtype;
    const DType wanted = target->array.dtype;
    if (own == wanted || KindOf(wanted) < KindOf(own) || IsFloat8(wanted)) continue;
    if (converted.empty()) converted = request_.spec.reductions;
    converted[k].out_dtype = wanted;
  }
  if (!converted.empty()) {
    WF_ASSIGN_OR_RETURN(recipe_, resources_.recipes.Get(converted, header_.inputs, grouped));
  }
  return absl::OkStatus();
}

bool Description::open_ended() const {
  return sources_.awaiting() && std::ranges::any_of(request_.inputs, IsOpenEnded);
}

}  // namespace warpfold
