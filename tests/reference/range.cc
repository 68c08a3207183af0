#include "tests/reference/range.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace warpfold::reference {
namespace {

bool AtMost(Real a, Real b) { return a == b ? std::signbit(a) || !std::signbit(b) : a < b; }

}  // namespace

Range Range::Exactly(Real value) { return {value, value, std::isnan(value)}; }

Range Range::Around(Real value, Real error) {
  if (!std::isfinite(value)) return Exactly(value);
  return {-(error - value), value + error, false};
}

Range Range::Anything() { return {-kInf, kInf, true}; }

bool Range::Contains(Real value) const {
  return std::isnan(value) ? nan_ : AtMost(low_, value) && AtMost(value, high_);
}

Range Range::Times(Real factor) const {
  const Real a = low_ * factor;
  const Real b = high_ * factor;
  if (std::isnan(a) || std::isnan(b)) {
    const bool partly_infinite = factor == 0 && low_ < high_;
    return partly_infinite ? Range(-0.0L, 0, true) : Exactly(kNaN);
  }
  return {std::signbit(factor) ? b : a, std::signbit(factor) ? a : b, nan_};
}

Range Range::DividedBy(Real positive) const { return {low_ / positive, high_ / positive, nan_}; }

Range Range::Sqrt() const { return {std::sqrt(low_), std::sqrt(high_), nan_}; }

Range Range::Log() const {
  if (std::isnan(high_) || high_ < 0) return Exactly(kNaN);
  const auto log = [](Real value) {
    const Real exact = std::log(std::max(value, 0.0L));
    return Around(exact, std::abs(exact) * 0x1p-50L);  // 4 units in the last place of f64.
  };
  return {log(low_).low_, log(high_).high_, nan_ || low_ < 0};
}

Range Range::ConvertedTo(DType type) const {
  if (IsFloat(type)) return {Convert(type, low_), Convert(type, high_), nan_};
  if (type == DType::kBool) {
    const bool may_be_false = low_ <= 0 && high_ >= 0;
    const bool may_be_true = nan_ || low_ != 0 || high_ != 0;
    return {may_be_false ? 0.0L : 1.0L, may_be_true ? 1.0L : 0.0L, false};
  }
  const Real low = Convert(type, low_);
  const Real high = Convert(type, high_);
  return nan_ ? Range(std::min(low, 0.0L), std::max(high, 0.0L), false) : Range(low, high, false);
}

Range Range::WrappedTo(DType type) const {
  return IsInteger(type) ? Exactly(Wrap(type, BitsOf(low_))) : ConvertedTo(type);
}

std::string Range::ToString() const {
  if (std::isnan(low_)) return "nan";
  return absl::StrCat(ToText(low_), low_ == high_ ? "" : " to " + ToText(high_),
                      nan_ ? " or nan" : "");
}

}  // namespace warpfold::reference
