// A selection with a small k, as an ordinary fold.
//
// An element of up to 32 bits and its index fit one 64-bit word, which is greater for the better
// entry. The state is the k greatest words, and sorting networks keep it in order. That takes no
// branch, so the time is the same for any data, and a short row costs nothing to start or to end.
#pragma once

#include <cstdint>
#include <optional>

#include "server/fold/fold.h"

namespace warpfold::fold {

// The indices of the elements must be below this.
inline constexpr int64_t kSelectionFoldIndices = (int64_t{1} << 31) - 1;

// `selection` is the fold of a Table::kSelection of width `k`. The outputs are that table's k keys,
// and then its k tags. There is none if k, the elements or their map are too large.
std::optional<Fold> SelectionAsFold(const Fold& selection, int64_t k);

}  // namespace warpfold::fold
