// Cuts streamed inputs into slabs: blocks small enough to reduce while the next one arrives.
//
// A slab has one position on each axis before the cut axis, a run of positions on that axis, and
// all of those after it. So its bytes are the next ones in each stream, and its outputs are
// neighbours. The cut follows from the shapes alone, and the chunks never show in the results.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/request.h"
#include "server/engine/budget.h"

namespace warpfold {

struct Slab {
  std::vector<int64_t> origin;
  Shape shape;
  std::array<std::span<const std::byte>, kMaxInputs> bytes;  // Of each input that flows.
};

class Slabs {
 public:
  // `shape` is what the inputs broadcast to, with 0 for an unknown extent. Gives nothing if the
  // inputs are small, or are all read more than once. Bytes that must wait for a slab count against
  // `budget`, and two slabs' worth of each input does from the start.
  static absl::StatusOr<std::optional<Slabs>> Cut(std::span<const Operand> inputs, Shape shape,
                                                  int64_t slab_bytes, Budget& budget);

  // Whether a tensor comes in slabs. Other streamed ones are needed whole.
  bool Flows(int tensor) const {
    return tensor >= 0 && tensor < kMaxInputs && flows_[tensor].unit > 0;
  }
  size_t axis() const { return axis_; }

  // `bytes` must stay valid until Keep.
  absl::Status Add(int input, std::span<const std::byte> bytes);

  // The next slab if all its bytes are here. They stay valid until the next call.
  std::optional<Slab> Next();

  // Copies what is left of the bytes that were added.
  absl::Status Keep();

  // Checks that the inputs are complete. Next then gives the last slab, if that is still to come.
  absl::Status End();

  // Known after End.
  const Shape& shape() const { return shape_; }

 private:
  // One input's bytes that no slab has taken: some kept, and then some borrowed.
  struct Flow {
    int64_t size() const { return std::ssize(kept) - head + std::ssize(borrowed); }
    std::span<const std::byte> Take(int64_t bytes);

    int64_t unit = 0;       // Bytes for each position on the cut axis.
    int64_t row_bytes = 0;  // And for each on the first.
    int64_t received = 0;
    std::vector<std::byte> kept;
    int64_t head = 0;
    std::span<const std::byte> borrowed;
  };

  explicit Slabs(Budget& budget) : charge_(budget) {}

  absl::Status MakeRoom(Flow& flow, int64_t bytes);

  Charge charge_;  // For the capacity of all that is kept.
  Shape shape_;
  bool open_ended_ = false;
  size_t axis_ = 0;
  int64_t run_ = 0;
  std::vector<int64_t> origin_;
  std::array<Flow, kMaxInputs> flows_;
};

}  // namespace warpfold
