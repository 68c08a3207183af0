// The set of answers that count as right.
#pragma once

#include <string>

#include "common/dtype.h"
#include "tests/reference/numbers.h"

namespace warpfold::reference {

// A closed interval, in which -0 comes before +0, and perhaps NaN as well.
class Range {
 public:
  static Range Exactly(Real value);

  // Zero may have either sign. An infinity or a NaN has no error.
  static Range Around(Real value, Real error);

  // For the few results that hang on the order of evaluation.
  static Range Anything();

  bool Contains(Real value) const;

  // What the members become. Each of these functions is monotonic, so the ends decide.
  Range Times(Real factor) const;
  Range DividedBy(Real positive) const;
  Range Sqrt() const;
  Range Log() const;
  Range ConvertedTo(DType type) const;

  // The same for a range of one integer, which wraps in an integer type.
  Range WrappedTo(DType type) const;

  std::string ToString() const;

 private:
  Range(Real low, Real high, bool nan) : low_(low), high_(high), nan_(nan) {}

  Real low_;  // Both ends are NaN when nothing else is right.
  Real high_;
  bool nan_;
};

struct ComplexRange {
  Range real;
  Range imag = Range::Exactly(0);
};

}  // namespace warpfold::reference
