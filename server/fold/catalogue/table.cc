#include "server/fold/catalogue/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "common/status.h"

namespace warpfold::fold {
namespace {

using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64, "it must hold every Scalar");

Exact ExactOf(const Scalar& number) {
  return std::visit([](auto value) { return static_cast<Exact>(value); }, number);
}

std::vector<Scalar> GivenEdges(const Reduction& histogram) {
  if (histogram.edges.empty()) return histogram.exact_edges;
  return {histogram.edges.begin(), histogram.edges.end()};
}

absl::Status CheckEdges(const std::vector<Scalar>& edges) {
  if (edges.size() < 2) return Invalid("edges has one number; a bin needs two");
  for (size_t k = 1; k < edges.size(); ++k) {
    if (ExactOf(edges[k - 1]) <= ExactOf(edges[k])) continue;
    return Invalid("edges must rise, but edges[", k - 1, "] is ", ToString(edges[k - 1]),
                   " and edges[", k, "] is ", ToString(edges[k]));
  }
  return absl::OkStatus();
}

absl::Status CheckEvenBins(int64_t bins, const std::vector<double>& range) {
  if (bins < 1) return Invalid("bins is ", bins, "; it must be 1 or more");
  if (range.size() != 2) {
    return Invalid("range has ", range.size(), " numbers; give the lowest and the highest edge");
  }
  if (range[0] <= range[1] && std::isfinite(range[1] - range[0])) return absl::OkStatus();
  return Invalid("range is ", range[0], " to ", range[1], "; it must rise, by a finite amount");
}

// A value beyond the type's range stays as it is.
double RoundedTo(DType type, double value) {
  std::array<std::byte, sizeof(double)> bytes;
  WriteElement(type, value, bytes.data()).IgnoreError();  // A float type takes any value.
  const double rounded = ToDouble(ReadElement(type, bytes.data()));
  return std::isinf(rounded) ? value : rounded;
}

absl::StatusOr<std::vector<Scalar>> EvenEdges(const Reduction& histogram, DType values) {
  const double margin = histogram.range[0] == histogram.range[1] ? 0.5 : 0;
  const double low = histogram.range[0] - margin;
  const double high = histogram.range[1] + margin;
  const double step = (high - low) / static_cast<double>(*histogram.bins);
  const DType type = values == DType::kF32 || values == DType::kF16 ? values : DType::kF64;

  std::vector<Scalar> edges(*histogram.bins + 1, RoundedTo(type, high));
  for (int64_t k = 0; k < *histogram.bins; ++k) {
    edges[k] = RoundedTo(type, std::min(static_cast<double>(k) * step + low, high));
  }
  if (std::ranges::adjacent_find(edges) == edges.end()) return edges;
  return Invalid(Name(type), " cannot tell ", *histogram.bins, " bins from ", low, " to ", high,
                 " apart; ask for fewer, or for a wider range or type");
}

// An edge that lies between two f64 moves to the one that leaves every f64 in its bin. That is the
// higher one, except for the last edge, which belongs to the bin below it.
std::vector<uint64_t> RealWords(const std::vector<Scalar>& edges) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<uint64_t> words;
  words.reserve(edges.size());
  for (const Scalar& edge : edges) {
    const bool last = &edge == &edges.back();
    double real = ToDouble(edge);
    if (last ? real > ExactOf(edge) : real < ExactOf(edge)) {
      real = std::nextafter(real, last ? -kInfinity : kInfinity);
    }
    words.push_back(std::bit_cast<uint64_t>(real));
  }
  return words;
}

std::vector<uint64_t> RankWords(const std::vector<Scalar>& edges, DType values) {
  const Exact lowest = IsSigned(values) ? -0x1p63L : 0;
  std::vector<uint64_t> words = {0};
  for (const Scalar& edge : edges) {
    const Exact start =
        &edge == &edges.back() ? std::floor(ExactOf(edge)) + 1 : std::ceil(ExactOf(edge));
    if (start >= lowest + 0x1p64L) break;
    words.push_back(static_cast<uint64_t>(std::max(start, lowest) - lowest));
  }
  words[0] = words.size() - 1;
  return words;
}

}  // namespace

absl::Status CheckSelection(const Reduction& reduction) {
  if (!reduction.k) return Invalid(reduction.op, " needs k, from 1 to ", kMaxSelected);
  if (*reduction.k >= 1 && *reduction.k <= kMaxSelected) return absl::OkStatus();
  return Invalid("k is ", *reduction.k, "; it must be from 1 to ", kMaxSelected);
}

absl::Status CheckHistogram(const Reduction& reduction) {
  const bool even = reduction.bins && !reduction.range.empty();
  if (!reduction.edges.empty() && !reduction.exact_edges.empty()) {
    return Invalid("histogram takes edges or exact_edges, and not both");
  }
  const std::vector<Scalar> edges = GivenEdges(reduction);
  if (edges.empty() ? !even : reduction.bins || !reduction.range.empty()) {
    return Invalid("histogram needs either edges, or bins and range");
  }
  return even ? CheckEvenBins(*reduction.bins, reduction.range) : CheckEdges(edges);
}

bool HasLargeEdges(const Reduction& histogram) {
  const auto large = [](const Scalar& edge) {
    return std::isfinite(ToDouble(edge)) && std::abs(ToDouble(edge)) >= 0x1p53;
  };
  return std::ranges::any_of(histogram.edges, large) ||
         std::ranges::any_of(histogram.exact_edges, large) ||
         std::ranges::any_of(histogram.range, large);
}

absl::StatusOr<std::vector<uint64_t>> EdgesOf(const Reduction& histogram, DType values) {
  WF_ASSIGN_OR_RETURN(const std::vector<Scalar> edges,
                      histogram.bins ? EvenEdges(histogram, values) : GivenEdges(histogram));
  const bool ranked = IsInteger(values) && SizeOf(values) == 8 && HasLargeEdges(histogram);
  return ranked ? RankWords(edges, values) : RealWords(edges);
}

bool HistogramFitsF32(DType values, std::span<const uint64_t> edges) {
  if (values != DType::kF32 && SizeOf(values) > 2) return false;
  const double range = std::bit_cast<double>(edges.back()) - std::bit_cast<double>(edges.front());
  return range > 0x1p-100 && range < 0x1p100;
}

}  // namespace warpfold::fold
