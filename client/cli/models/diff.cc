#include "client/cli/models/diff.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <variant>

#include "client/cli/files/file_system.h"
#include "client/cli/models/sweep.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

// The order of DifferenceSpec's reductions.
enum Position : size_t {
  kChanged,
  kChangedFinite,
  kMaxDifference,
  kCosine,
  kDistance,
  kNorm,
  kScaledDistance,  // These two are there only if an input is f64.
  kScaledNorm,
};

// An expression for x - y in f64, which is 0 only if they are equal. A 64-bit integer may not fit
// f64, but its low 11 bits do, and so does the rest.
std::string Subtraction(DType x, DType y) {
  const auto split = [](const char* name, DType dtype) -> std::array<std::string, 2> {
    if (!IsInteger(dtype) || SizeOf(dtype) < 8) return {absl::StrCat("f64(", name, ")"), ""};
    return {absl::StrCat("f64(", name, " - ", name, " % 2048)"),
            absl::StrCat("f64(", name, " % 2048)")};
  };
  const auto [x_high, x_low] = split("x", x);
  const auto [y_high, y_low] = split("y", y);
  return absl::StrCat(x_high, " - ", y_high, x_low.empty() ? "" : " + ", x_low,
                      y_low.empty() ? "" : " - ", y_low);
}

// A map that widens x makes an operation on both inputs widen y too.
ReduceSpec DifferenceSpec(DType x, DType y) {
  const std::string finite = "isfinite(x) && isfinite(y)";
  const std::string difference = Subtraction(x, y);
  ReduceSpec spec = {.reductions = {
                         {.op = "count", .where = "x != y && !(isnan(x) && isnan(y))"},
                         {.op = "count", .where = finite + " && x != y"},
                         {.op = "max_abs", .map = difference, .where = finite, .initial = 0.0},
                         {.op = "cosine_similarity", .map = "f64(x)", .where = finite},
                         {.op = "norm2", .map = difference, .where = finite},
                         {.op = "norm2", .map = "f64(x)", .where = finite},
                     }};
  if (x == DType::kF64 || y == DType::kF64) {
    // Either norm can overflow where their ratio does not.
    for (const char* scaled : {"f64(x) * 0x1p-64 - f64(y) * 0x1p-64", "f64(x) * 0x1p-64"}) {
      spec.reductions.push_back({.op = "norm2", .map = scaled, .where = finite});
    }
  }
  return spec;
}

void Fill(const Reply& reply, TensorDifference& difference) {
  const auto at = [&](Position position) { return ScalarOf(reply.results[position]); };
  difference.changed = std::get<int64_t>(at(kChanged));
  difference.non_finite = difference.changed - std::get<int64_t>(at(kChangedFinite));
  difference.max_difference = ToDouble(at(kMaxDifference));
  const double distance = ToDouble(at(kDistance));
  const double norm = ToDouble(at(kNorm));
  if (std::isinf(distance) || std::isinf(norm)) {
    difference.relative_error = ToDouble(at(kScaledDistance)) / ToDouble(at(kScaledNorm));
  } else if (distance != 0) {
    difference.relative_error = distance / norm;
  }
  const double cosine = ToDouble(at(kCosine));
  if (!std::isnan(cosine)) difference.cosine = std::clamp(cosine, -1.0, 1.0);
}

bool SameBytes(const SharedBytes& a, const SharedBytes& b) {
  bool same = a.data.size() == b.data.size();
  for (size_t at = 0; same && at < a.data.size(); at += kHeldBytes) {
    const std::array pieces = {a.Slice(at, kHeldBytes), b.Slice(at, kHeldBytes)};
    same = pieces[0].data == pieces[1].data;
    std::ranges::for_each(pieces, ReleasePages);
  }
  return same;
}

struct Unread {
  Skipped skipped;
  bool same_bytes = false;
};

using Outcome = std::variant<TensorDifference, Reshaped, Unread>;

// All that can be said of a pair without the server.
Outcome Classify(const std::string& name, const Contents& a, const Contents& b) {
  const absl::Status& why = a.unreadable.ok() ? b.unreadable : a.unreadable;
  // The status of an unreadable tensor has its type's name.
  if (a.unreadable != b.unreadable) {
    return Unread{{name, absl::StrCat("different types; ", why.message())}};
  }
  const Shape& shape = a.array.layout.shape;
  if (shape != b.array.layout.shape) return Reshaped{name, {shape, b.array.layout.shape}};
  if (!why.ok()) {
    const bool same = SameBytes(a.array.bytes, b.array.bytes);
    return Unread{
        {name, absl::StrCat(same ? "the same bytes; " : "different bytes; ", why.message())}, same};
  }
  if (IsComplex(a.array.dtype) != IsComplex(b.array.dtype)) {
    return Unread{{name, "one is complex, and the other is real"}};
  }
  const int64_t values = Flatten(AsReal(a.array)).layout.shape.front();
  return TensorDifference{name, {a.array.dtype, b.array.dtype}, shape, values};
}

std::vector<Array> InputsOf(const Array& a, const Array& b) {
  // One may be in Fortran order.
  if (StridesOf(a.layout) != StridesOf(b.layout)) return {AsReal(a), AsReal(b)};
  return {Flatten(AsReal(a)), Flatten(AsReal(b))};
}

// Pairs the tensors by name, and lists the others in `comparison`.
std::vector<Item> Match(const Model& first, const Model& second, Comparison& comparison) {
  std::map<std::string_view, const StoredTensor*> unmatched;
  for (const StoredTensor& tensor : second.tensors) unmatched[tensor.key] = &tensor;
  std::vector<Item> pairs;
  for (const StoredTensor& tensor : first.tensors) {
    if (const auto match = unmatched.extract(tensor.key)) {
      pairs.push_back({&tensor, match.mapped()});
    } else {
      comparison.only_in[0].push_back(tensor.key);
    }
  }
  for (const auto& [name, tensor] : unmatched) comparison.only_in[1].emplace_back(name);
  for (auto& names : comparison.only_in) std::ranges::sort(names, ComesBefore);
  return pairs;
}

struct Collect {
  void operator()(TensorDifference& tensor) const { into.tensors.push_back(std::move(tensor)); }
  void operator()(Reshaped& tensor) const { into.reshaped.push_back(std::move(tensor)); }
  void operator()(Unread& tensor) const {
    into.skipped.push_back(std::move(tensor.skipped));
    if (!tensor.same_bytes) ++into.skipped_unequal;
  }

  Comparison& into;
};

}  // namespace

bool Comparison::Equal() const {
  return only_in[0].empty() && only_in[1].empty() && reshaped.empty() && skipped_unequal == 0 &&
         std::ranges::count(tensors, 0, &TensorDifference::changed) == std::ssize(tensors);
}

std::vector<SortColumn<TensorDifference>> ComparisonColumns() {
  using Row = TensorDifference;
  return {{"size", &Row::values},
          {"changed", [](const Row& row) { return Share(row.changed, row.values); }},
          {"max_difference", &Row::max_difference},
          {"relative_error", &Row::relative_error},
          {"cosine", [](const Row& row) { return -row.cosine.value_or(row.changed > 0 ? 0 : 1); }}};
}

absl::StatusOr<Comparison> Compare(const Client& client, const Model& first, const Model& second,
                                   const CallOptions& call) {
  Comparison comparison;
  const std::vector<Item> pairs = Match(first, second, comparison);
  std::vector<Outcome> outcomes(pairs.size());
  const auto handle = [&](size_t begin, size_t end, const CallOptions& watched) -> absl::Status {
    std::vector<Job> jobs;
    for (size_t k = begin; k < end; ++k) {
      const std::string& name = pairs[k][0]->key;
      WF_ASSIGN_OR_RETURN(const Contents a, pairs[k][0]->read());
      WF_ASSIGN_OR_RETURN(const Contents b, pairs[k][1]->read());
      outcomes[k] = Classify(name, a, b);
      if (!std::holds_alternative<TensorDifference>(outcomes[k])) continue;
      jobs.push_back({k, name, InputsOf(a.array, b.array),
                      DifferenceSpec(PartOf(a.array.dtype), PartOf(b.array.dtype))});
    }
    WF_ASSIGN_OR_RETURN(const std::vector<Reply> replies, RunJobs(client, jobs, watched));
    for (size_t k = 0; k < jobs.size(); ++k) {
      Fill(replies[k], std::get<TensorDifference>(outcomes[jobs[k].item]));
    }
    return absl::OkStatus();
  };
  WF_RETURN_IF_ERROR(Sweep(pairs, call, handle));

  for (Outcome& outcome : outcomes) std::visit(Collect{comparison}, outcome);
  SortByName(comparison.reshaped);
  SortByName(comparison.skipped);
  return comparison;
}

}  // namespace warpfold::cli
