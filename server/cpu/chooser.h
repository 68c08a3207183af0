// Picks the two loops that a task's blocks are cut from, and the variant of its kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "server/cpu/schedule.h"

namespace warpfold::cpu {

inline constexpr int64_t kBlockElements = 1 << 16;  // Enough to hide the cost of a call or a task.
inline constexpr size_t kLightFold = 28;            // Nodes.

struct Choice {
  Form form = Form::kColumns;
  size_t across = 0;
  size_t along = 0;
  double cost = std::numeric_limits<double>::infinity();
};

int LanesFor(const fold::Fold& fold);

// The task must outlive it.
class Chooser {
 public:
  explicit Chooser(const Task& task);

  int lanes() const { return lanes_; }

  // Tries each form on each pair of the few innermost loops. The first of equals wins.
  Choice Cheapest() const;

  Variant VariantOf(Form form, const Loop& across, const Loop& along) const;

 private:
  bool IsWorthFitting() const;
  void FitNarrowColumns(Variant& variant, const Loop& across, const Loop& along) const;
  void ShapeRows(Variant& variant, const Loop& across, const Loop& along, bool may_spread) const;
  bool Applies(Form form, const Loop& across, const Loop& along) const;
  std::optional<double> Cost(Form form, const Loop& across, const Loop& along) const;

  const Plan& plan_;
  const fold::Fold& fold_;
  const int lanes_;
  const int tile_;
};

}  // namespace warpfold::cpu
