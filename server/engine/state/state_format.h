// The bytes of a partial state. Users store them, so every later release must read version 1.
//
// All numbers are little-endian i64:
//
//   "WARPFOLD", version, size of the header, count of elements taken for each output,
//   number of inputs and the name of each one's type in 8 bytes padded with zeros,
//   rank and extents of the results, length and text of the reductions' signature.
//
// Then comes each field of each Part's state, as a dense row-major array with one element for each
// output, or for a table one row. The header and each field are padded with zeros to a multiple of
// 16 bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "server/fold/part.h"

namespace warpfold {

struct StateHeader {
  // Enough of a state's start to tell how long its header is.
  static constexpr int64_t kPrefixBytes = 24;
  static absl::StatusOr<int64_t> SizeFromPrefix(std::string_view prefix);

  static absl::StatusOr<StateHeader> Parse(std::string_view header);
  std::string Serialize() const;

  int64_t count = 0;
  std::vector<DType> inputs;
  Shape shape;
  std::string signature;
};

// Where each field starts, and then where the state ends.
absl::StatusOr<std::vector<int64_t>> FieldOffsets(int64_t header_bytes, const Shape& shape,
                                                  std::span<const fold::Part> parts);

// Refuses a state of other reductions, input types or shape than `wanted`, or of the wrong size.
absl::Status CheckState(const StateHeader& header, int64_t header_bytes, int64_t bytes,
                        const StateHeader& wanted, std::span<const fold::Part> parts);

absl::Status CutShort(int64_t bytes, int64_t needed);

}  // namespace warpfold
