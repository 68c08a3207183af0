#include "server/fold/fused_reductions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/status.h"
#include "server/fold/catalogue/catalogue.h"
#include "server/fold/fusion.h"
#include "server/fold/warnings.h"

namespace warpfold::fold {
namespace {

constexpr size_t kLongestKey = 4096;  // A request with a longer key is not cached.

// Writes the length too, so that no text can be mistaken for several items.
void Append(std::string& out, const char* name, const std::string& text) {
  if (!text.empty()) absl::StrAppend(&out, name, text.size(), ":", text, " ");
}

void Append(std::string& out, const char* name, const std::optional<Scalar>& number) {
  constexpr std::array kKinds = {"i", "u", "f"};
  if (number) absl::StrAppend(&out, name, kKinds[number->index()], ToString(*number), " ");
}

// Writes a reduction's part of the signature. It names every member, so that a new one is a compile
// error here. Write that one here or in KeyOf, or requests that differ in it will share a fold.
void AppendMeaning(std::string& out, const Reduction& reduction, bool grouped, bool with_values) {
  const auto& [op, fold, label, map, where, skip_nan, params, initial, out_dtype, ddof, p, eps,
               ties, reproducible, k, smallest, edges, bins, range, exact_edges, weights, if_empty,
               q, q_list, method, relative_error, fast] = reduction;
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
    if (with_values) Append(out, "=", value);
  }
  Append(out, "p=", p);
  Append(out, "eps=", eps);
  if (ties == Ties::kLast) out += "last ";
  if (reproducible) out += "reproducible ";
  Append(out, "k=", k);
  if (smallest) out += "smallest ";
  for (const double edge : edges) Append(out, "edge=", Scalar(edge));
  for (const Scalar& edge : exact_edges) Append(out, "edge=", edge);
  Append(out, "bins=", bins);
  for (const double end : range) Append(out, "range=", Scalar(end));
  Append(out, "weights=", weights);
  // Where outputs can differ in their numbers of elements, `if_empty` makes the state count them.
  if (if_empty && (grouped || !where.empty() || skip_nan || !weights.empty())) out += "if_empty ";
  Append(out, "relative_error=", relative_error);
  if (fast) out += "fast ";
  out += ';';
}

std::string KeyOf(std::span<const Reduction> reductions, std::span<const DType> inputs,
                  bool grouped, bool with_values) {
  std::string key(grouped ? FusedReductions::kGrouped : "");
  for (const DType type : inputs) key.append(Name(type)).push_back(' ');
  for (const Reduction& reduction : reductions) {
    AppendMeaning(key, reduction, grouped, with_values);
    Append(key, "label=", reduction.label);
    Append(key, "initial=", reduction.initial);
    Append(key, "ddof=", reduction.ddof);
    if (reduction.out_dtype) absl::StrAppend(&key, "out=", Name(*reduction.out_dtype), " ");
    if (reduction.ties) key += "ties ";
    Append(key, "if_empty=", reduction.if_empty);
    Append(key, "q=", reduction.q);
    for (const double q : reduction.q_list) Append(key, "q_list=", Scalar(q));
    if (reduction.method) absl::StrAppend(&key, "method=", Name(*reduction.method), " ");
    key += ';';
  }
  return key;
}

}  // namespace

std::string FusedReductions::SignatureOf(std::span<const Reduction> reductions, bool grouped) {
  std::string signature(grouped ? kGrouped : "");
  for (const Reduction& r : reductions) AppendMeaning(signature, r, grouped, /*with_values=*/true);
  return signature;
}

FusedReductions::FusedReductions(Fold whole, std::span<const Reduction> reductions, bool grouped)
    : whole_(std::move(whole)), signature_(SignatureOf(reductions, grouped)) {
  for (const Reduction& reduction : reductions) {
    labels_.push_back(LabelOf(reduction));
    added_extents_.push_back(AddedExtent(reduction));
    const std::optional<Table> table = TableOf(reduction);
    has_tables_ |= table.has_value();
    needs_whole_slices_ |= table && table->kind == Table::kQuantiles;
  }
}

const std::vector<Part>& FusedReductions::parts() const {
  std::call_once(make_parts_, [this] {
    if (!original_ && !has_tables_) {
      parts_.emplace_back(Part::Plain(whole_)).FindUpgrades(reductions_, inputs_, grouped());
    }
    if (!original_) return;
    parts_ = original_->parts();
    for (Part& part : parts_) {
      for (Fold* fold : {&part.accumulate, &part.join, &part.merge, &part.finish})
        *fold = fold->WithParams(param_values_);
      if (part.as_fold) part.as_fold = part.as_fold->WithParams(param_values_);
      for (auto& [revision, fold] : part.upgrades) fold = fold.WithParams(param_values_);
    }
  });
  return parts_;
}

bool FusedReductions::has_sketches() const {
  return has_tables_ &&
         std::ranges::any_of(parts(), [](const Part& p) { return p.sketch.has_value(); });
}

Layout FusedReductions::LayoutOf(size_t result, Shape outputs, Order order) const {
  Layout layout = {std::move(outputs)};
  if (added_extents_[result]) layout.shape.push_back(*added_extents_[result]);
  if (order == Order::kColumnMajor) layout.strides = DenseStrides(layout.shape, order);
  return layout;
}

absl::StatusOr<std::shared_ptr<const FusedReductions>> FusionCache::Get(
    std::span<const Reduction> reductions, std::span<const DType> inputs, bool grouped) {
  std::string exact = KeyOf(reductions, inputs, grouped, /*with_values=*/true);
  if (auto found = recent_.Find(exact)) return *std::move(found);

  const bool cacheable = exact.size() <= kLongestKey;
  std::string general;  // Stays empty, which matches no entry, if the request is not cacheable.
  if (cacheable)
    general = KeyOf(reductions, inputs, grouped, /*with_values=*/false) + ParamPattern(reductions);
  const auto original = fused_.Find(general).value_or(nullptr);
  std::vector<Constant> values = ParamValues(reductions);
  WF_ASSIGN_OR_RETURN(Fold whole, original
                                      ? original->whole().WithParams(values)
                                      : Fuse(reductions, inputs, /*empty_axis=*/false, grouped));
  std::shared_ptr<FusedReductions> made(new FusedReductions(std::move(whole), reductions, grouped));
  made->original_ = original;
  made->param_values_ = std::move(values);
  made->warnings_ = original ? original->warnings_ : WarningsFor(reductions, inputs.size());
  if (!original && made->has_tables_) {  // Not left to parts(), because it can fail.
    WF_ASSIGN_OR_RETURN(made->parts_, Part::Split(reductions, inputs, grouped));
  } else if (!original) {
    made->reductions_.assign(reductions.begin(), reductions.end());
    made->inputs_.assign(inputs.begin(), inputs.end());
  }
  if (!cacheable) return made;

  auto nodes = static_cast<int64_t>(made->whole().size() + made->whole().host_size());
  for (const Reduction& r : reductions) nodes += r.bins.value_or(0) / 4;  // An edge is 1/4 node.
  if (!original) fused_.Insert(std::move(general), made, std::min(nodes, kMostNodes));
  recent_.Insert(std::move(exact), made, std::min(nodes, kMostNodes));
  return made;
}

}  // namespace warpfold::fold
