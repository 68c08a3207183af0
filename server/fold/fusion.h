// Turns the reductions of a request into one fold.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/spec.h"
#include "server/fold/fold.h"

namespace warpfold::fold {

inline constexpr int kMaxReductions = 32;
inline constexpr int kMaxExpressionNodes = 2048;  // In all the expressions of a request.
inline constexpr int kMaxFields = 16;             // In one caller's fold.
inline constexpr int kMaxParams = 256;            // Run-time values of a request.
inline constexpr int kMaxNameBytes = 256;         // Of a label, a param or a field.

// Past these NVRTC takes more than a few seconds. They count what is left after sharing and
// lowering, where a complex field is two and a complex division about a dozen.
inline constexpr int kMaxStateFields = 192;
inline constexpr int kMaxInstructions = 8192;

// The fold has one output for each reduction, reads each input once, and shares equal
// subexpressions and accumulators. `empty_axis` says that a reduced axis has no elements, for
// which some operations have no answer. `grouped` says that outputs differ in how many they have.
absl::StatusOr<Fold> Fuse(std::span<const Reduction> reductions, std::span<const DType> inputs,
                          bool empty_axis = false, bool grouped = false);

std::string LabelOf(const Reduction& reduction);

}  // namespace warpfold::fold
