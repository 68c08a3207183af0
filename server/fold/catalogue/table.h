// Operations whose state is an array for each output. Their fold only describes an element, and
// a kernel of another family collects those.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"

namespace warpfold::fold {

inline constexpr int64_t kMaxSelected = 65536;
inline constexpr int64_t kMaxShares = 4096;  // The numbers in one `q_list`.

class Fold;

// A sum of weights, held exactly: an unsigned integer of so many 64-bit words, the least first,
// times 2^lowest. It is infinite if the last word is not 0, and an infinite weight adds 1 there.
struct FixedPoint {
  int words = 0;
  int lowest = 0;
};

struct Table {
  enum Kind {
    // The fields are a u64 key and a u64 tag. The state is the `width` greatest such pairs, in
    // falling order, in an array for each field. No two tags are equal, and a pair of zeros stands
    // for none. The state of a tile is its greatest pair.
    kSelection,

    // The fields are a value and a u8 that is 0 if it was filtered out. The state is `width` i64
    // counts, as in the result. The value is an f64, unless that could put an integer in the wrong
    // bin. It is then the integer's rank, a u64 that is 0 for the lowest value of its type.
    //
    // With weights, the second field is a u64: the bits of the weight as an f64, or 0 likewise. The
    // state then has an array for each word of the `sums`, and one of u8, in which a negative or
    // NaN weight makes some entry 1.
    kHistogram,

    // The fields are those of QuantileField, and the state has an entry for each q. One task must
    // see all the elements of an output, since two such states cannot be joined. It leaves the
    // entries of an empty slice as they are.
    kQuantiles,

    // The one field is the u32 key of the element's bucket (see sketch/buckets.h). The buckets of
    // all outputs share one hash table, so `width` only says how many are likely to be busy.
    kSketch,
  };

  Kind kind = kSelection;
  int64_t width = 0;
  FixedPoint sums;  // It has no words without weights. Only a Part knows their type, and sets this.

  bool fits_f32 = false;  // Of a histogram: see HistogramFitsF32. A Part sets this too.

  // Of a sketch: the bits of its buckets, and a number that no other sketch of the request has.
  int fraction_bits = 0;
  size_t sketch = 0;

  bool weighted() const { return sums.words > 0; }
  // Whether its kernel can also run a plain fold. The others are bound by their own work.
  bool takes_companion() const { return kind == kSelection || (kind == kHistogram && !weighted()); }
  int64_t bins() const { return width - kOutsideBins; }
};

// The fields of a Table::kQuantiles. Each element has a key: an i32, or for 64-bit types an i64,
// which is in the order of the values. One that is filtered out has the highest key.
enum QuantileField {
  kLowKey,   // Of the element whose rank is the place rounded down. For one element, its key.
  kHighKey,  // The same, rounded up.
  kPlace,    // The f64 q * (n - 1).
  kKept,     // A u8: whether any element passed the filters.
  kHasNan,   // A u8: whether any of those is NaN. The keys then mean nothing.
};

// No element at `index` or later has a greater tag.
constexpr uint64_t HighestTag(int64_t index) { return ((uint64_t{1} << 61) - index) * 2 + 1; }

absl::Status CheckSelection(const Reduction& reduction);
absl::Status CheckHistogram(const Reduction& reduction);
absl::Status CheckShares(const Reduction& quantile);  // Its `q` or `q_list`.

// The q of each result of a median or a quantile, in the caller's order.
std::vector<double> SharesOf(const Reduction& quantile);

// The same as a kernel reads them: in rising order, two words for each. Those are the bits of its
// f64 and the number of its entry in the table.
std::vector<uint64_t> ShareWords(const Reduction& quantile);

Table SketchTableFor(double relative_error);

// Whether an edge lies where f64 no longer tells neighbouring integers apart.
bool HasLargeEdges(const Reduction& histogram);

// The words that a kernel compares values with, for a histogram that has passed that check and
// whose elements have the type `values`.
//
// For f64 values they are the bits of the edges. As in NumPy, even edges are rounded to `values` if
// that is f32 or f16, and are refused if two then fall together.
//
// For ranks they are a count, and then that many starts: the least rank that is in or past each bin
// in turn, and last the least that is above them all. Starts that no rank reaches are left out.
absl::StatusOr<std::vector<uint64_t>> EdgesOf(const Reduction& histogram, DType values);

// Whether f32 holds every value exactly, and has the range to scale them to these edges' bins.
bool HistogramFitsF32(DType values, std::span<const uint64_t> edges);

// These two are in weighted_counts.cc. The fold joins and finishes the entries of a weighted
// histogram, whose position in its request is `reduction`.
FixedPoint FixedPointFor(DType weights);
Fold WeightedCounts(const FixedPoint& sums, DType result, size_t reduction);

}  // namespace warpfold::fold
