#include "server/cuda/runtime/allocator.h"

#include <algorithm>
#include <utility>

namespace warpfold::cuda {
namespace {

constexpr size_t kMostKept = 256;

int64_t SizeOf(const Context::OwnedMemory& memory) { return memory.get_deleter().bytes; }

}  // namespace

class Allocator::DeviceBuffer : public Buffer {
 public:
  DeviceBuffer(Allocator& allocator, Context::OwnedMemory memory)
      : allocator_(allocator), memory_(std::move(memory)) {}
  ~DeviceBuffer() override { allocator_.Release(std::move(memory_)); }

  Address address() const override { return AddressOf(memory_); }

 private:
  Allocator& allocator_;
  Context::OwnedMemory memory_;
};

Allocator::~Allocator() {
  context_.MakeCurrent().IgnoreError();
  kept_.clear();
  TheDriver().cuStreamSynchronize(stream());
}

absl::StatusOr<std::unique_ptr<Buffer>> Allocator::Allocate(int64_t bytes) {
  Context::OwnedMemory memory = TakeKept(bytes);
  if (memory == nullptr) {
    WF_RETURN_IF_ERROR(context_.MakeCurrent());
    WF_ASSIGN_OR_RETURN(memory, context_.Allocate(bytes, stream()));
    ++allocations_;
  }
  return std::make_unique<DeviceBuffer>(*this, std::move(memory));
}

Context::OwnedMemory Allocator::TakeKept(int64_t bytes) {
  Context::OwnedMemory memory(nullptr, {});
  if (bytes > largest_kept_) return memory;
  const std::lock_guard lock(mutex_);
  if (const auto found = std::ranges::find(kept_, bytes, SizeOf); found != kept_.end()) {
    memory = std::move(*found);
    kept_.erase(found);
    kept_bytes_ -= bytes;
  }
  return memory;
}

void Allocator::Release(Context::OwnedMemory memory) {
  if (SizeOf(memory) <= largest_kept_) {
    const std::lock_guard lock(mutex_);
    kept_bytes_ += SizeOf(memory);
    kept_.push_front(std::move(memory));
    if (kept_.size() <= kMostKept) return;
    memory = std::move(kept_.back());
    kept_.pop_back();
    kept_bytes_ -= SizeOf(memory);
  }
  context_.MakeCurrent().IgnoreError();
  memory.reset();
}

}  // namespace warpfold::cuda
