#include "server/fold/fused_reductions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/status.h"
#include "server/fold/fusion.h"

namespace warpfold::fold {
namespace {

// Together these bound the book's memory.
constexpr size_t kMostRecipes = 256;
constexpr size_t kMostNodes = 32768;
constexpr size_t kLongestKey = 4096;

// The length keeps any two lists of texts apart, whatever is in them.
void Append(std::string& out, const char* name, const std::string& text) {
  if (!text.empty()) absl::StrAppend(&out, name, text.size(), ":", text, " ");
}

void Append(std::string& out, const char* name, const std::optional<Scalar>& number) {
  constexpr std::array kKinds = {"i", "u", "f"};
  if (number) absl::StrAppend(&out, name, kKinds[number->index()], ToString(*number), " ");
}

// Every member is named, so a new one does not compile until it has a place here or in KeyOf.
// Left out of both, it would make requests that differ share a recipe and merge their states.
void AppendMeaning(std::string& out, const Reduction& reduction) {
  const auto& [op, fold, label, map, where, skip_nan, params, initial, out_dtype, ddof, p, eps,
               ties, reproducible, k, smallest, edges, bins, range] = reduction;
  Append(out, "op=", op);
  if (fold) {
    const auto& [state, finish] = *fold;
    out += "fold ";
    for (const auto& [name, type, identity, take, combine] : state) {
      absl::StrAppend(&out, Name(type), " ");
      Append(out, "name=", name);
      Append(out, "identity=", identity);
      Append(out, "take=", take);
      Append(out, "combine=", combine);
    }
    Append(out, "finish=", finish);
  }
  Append(out, "map=", map);
  Append(out, "where=", where);
  if (skip_nan) out += "skip_nan ";
  for (const auto& [name, value] : params) {
    Append(out, "param=", name);
    Append(out, "=", value);
  }
  Append(out, "p=", p);
  Append(out, "eps=", eps);
  if (ties == Ties::kLast) out += "last ";
  if (reproducible) out += "reproducible ";
  Append(out, "k=", k);
  if (smallest) out += "smallest ";
  for (const double edge : edges) Append(out, "edge=", Scalar(edge));
  Append(out, "bins=", bins);
  for (const double end : range) Append(out, "range=", Scalar(end));
  out += ';';
}

std::string KeyOf(std::span<const Reduction> reductions, std::span<const DType> inputs) {
  std::string key;
  for (const DType type : inputs) absl::StrAppend(&key, Name(type), " ");
  for (const Reduction& reduction : reductions) {
    AppendMeaning(key, reduction);
    Append(key, "label=", reduction.label);
    Append(key, "initial=", reduction.initial);
    Append(key, "ddof=", reduction.ddof);
    if (reduction.out_dtype) absl::StrAppend(&key, "out=", Name(*reduction.out_dtype), " ");
    if (reduction.ties) key += "ties ";
    key += ';';
  }
  return key;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const FusedReductions>> FusedReductions::Make(
    std::span<const Reduction> reductions, std::span<const DType> inputs, bool empty_axis,
    bool grouped) {
  WF_ASSIGN_OR_RETURN(Fold whole, Fuse(reductions, inputs, empty_axis, grouped));
  std::shared_ptr<FusedReductions> recipe(
      new FusedReductions(std::move(whole), reductions, grouped));
  if (recipe->has_tables_) {
    WF_ASSIGN_OR_RETURN(recipe->parts_, Part::Split(reductions, inputs, grouped));
  }
  return recipe;
}

FusedReductions::FusedReductions(Fold whole, std::span<const Reduction> reductions, bool grouped)
    : whole_(std::move(whole)),
      signature_(grouped ? kGrouped : ""),
      reductions_(reductions.begin(), reductions.end()),
      has_tables_(std::ranges::any_of(
          reductions, [](const Reduction& r) { return AddedExtent(r).has_value(); })) {
  for (const Reduction& reduction : reductions) {
    labels_.push_back(LabelOf(reduction));
    AppendMeaning(signature_, reduction);
  }
}

const std::vector<Part>& FusedReductions::parts() const {
  if (!has_tables_) std::call_once(split_, [this] { parts_.push_back(Part::Plain(whole_)); });
  return parts_;
}

Layout FusedReductions::LayoutOf(size_t result, Shape outputs, Order order) const {
  Layout layout = {std::move(outputs)};
  if (const std::optional<int64_t> extent = AddedExtent(reductions_[result]))
    layout.shape.push_back(*extent);
  if (order == Order::kColumnMajor) layout.strides = DenseStrides(layout.shape, order);
  return layout;
}

absl::StatusOr<std::shared_ptr<const FusedReductions>> FusionCache::Get(
    std::span<const Reduction> reductions, std::span<const DType> inputs, bool grouped) {
  std::string key = KeyOf(reductions, inputs);
  if (grouped) key += FusedReductions::kGrouped;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = recipes_.find(key); found != recipes_.end()) return found->second;
  }
  WF_ASSIGN_OR_RETURN(auto recipe,
                      FusedReductions::Make(reductions, inputs, /*empty_axis=*/false, grouped));
  if (key.size() <= kLongestKey) {
    const std::lock_guard lock(mutex_);
    // A recipe that is in demand is soon back, and costs far less than its kernel.
    if (recipes_.size() == kMostRecipes || nodes_ > kMostNodes) {
      recipes_.clear();
      nodes_ = 0;
    }
    nodes_ += recipe->whole().size();
    for (const Reduction& reduction : reductions)
      nodes_ += reduction.bins.value_or(0);  // As edges.
    recipes_.emplace(std::move(key), recipe);
  }
  return recipe;
}

}  // namespace warpfold::fold
