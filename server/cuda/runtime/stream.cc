#include "server/cuda/runtime/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace warpfold::cuda {
namespace {

constexpr size_t kStagingBytes = size_t{2} << 20;

absl::StatusOr<OwnedEvent> MakeEvent(unsigned flags) {
  CUevent event = nullptr;
  WF_RETURN_IF_ERROR(WF_CUDA(cuEventCreate, &event, flags));
  return OwnedEvent(event);
}

size_t PieceAt(size_t start, size_t total) { return std::min(kStagingBytes, total - start); }

}  // namespace

absl::StatusOr<OwnedStream> MakeStream() {
  CUstream handle = nullptr;
  WF_RETURN_IF_ERROR(WF_CUDA(cuStreamCreate, &handle, CU_STREAM_NON_BLOCKING));
  return OwnedStream(handle);
}

absl::StatusOr<std::unique_ptr<Stream>> Stream::Create(Context& context) {
  WF_ASSIGN_OR_RETURN(OwnedStream stream, MakeStream());
  std::array<Staging, 2> staging;
  for (Staging& buffer : staging) {
    void* memory = nullptr;
    WF_RETURN_IF_ERROR(WF_CUDA(cuMemHostAlloc, &memory, kStagingBytes, 0));
    buffer.memory.reset(memory);
    WF_ASSIGN_OR_RETURN(buffer.copied, MakeEvent(CU_EVENT_DISABLE_TIMING));
  }
  std::array<OwnedEvent, 2> marks;
  for (OwnedEvent& mark : marks) {
    WF_ASSIGN_OR_RETURN(mark, MakeEvent(CU_EVENT_DEFAULT));
  }
  return std::unique_ptr<Stream>(
      new Stream(context, std::move(stream), std::move(staging), std::move(marks)));
}

Stream::Stream(Context& context, OwnedStream stream, std::array<Staging, 2> staging,
               std::array<OwnedEvent, 2> marks)
    : context_(context),
      stream_(std::move(stream)),
      staging_(std::move(staging)),
      marks_(std::move(marks)),
      tickets_(nullptr, {}) {}

Stream::~Stream() {
  tickets_.reset();
  TheDriver().cuStreamSynchronize(handle());
}

absl::Status Stream::Upload(std::span<const std::byte> host, Address destination) {
  for (size_t start = 0; start < host.size(); start += kStagingBytes) {
    const Staging& buffer = staging_[uploads_++ % 2];
    const size_t bytes = PieceAt(start, host.size());
    WF_RETURN_IF_ERROR(WF_CUDA(cuEventSynchronize, buffer.copied.get()));
    std::memcpy(buffer.memory.get(), &host[start], bytes);
    WF_RETURN_IF_ERROR(
        WF_CUDA(cuMemcpyHtoDAsync, destination + start, buffer.memory.get(), bytes, handle()));
    WF_RETURN_IF_ERROR(WF_CUDA(cuEventRecord, buffer.copied.get(), handle()));
  }
  return absl::OkStatus();
}

absl::Status Stream::Download(Address source, std::span<std::byte> host) {
  const auto buffer_at = [&](size_t start) -> const Staging& {
    return staging_[start / kStagingBytes % 2];
  };
  const auto request = [&](size_t start) {
    if (start >= host.size()) return absl::OkStatus();
    const Staging& buffer = buffer_at(start);
    WF_RETURN_IF_ERROR(WF_CUDA(cuMemcpyDtoHAsync, buffer.memory.get(), source + start,
                               PieceAt(start, host.size()), handle()));
    return WF_CUDA(cuEventRecord, buffer.copied.get(), handle());
  };
  WF_RETURN_IF_ERROR(request(0));
  for (size_t start = 0; start < host.size(); start += kStagingBytes) {
    WF_RETURN_IF_ERROR(request(start + kStagingBytes));
    WF_RETURN_IF_ERROR(WF_CUDA(cuEventSynchronize, buffer_at(start).copied.get()));
    std::memcpy(&host[start], buffer_at(start).memory.get(), PieceAt(start, host.size()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Address> Stream::Tickets(int64_t count) {
  if (count > ticket_count_) {
    const int64_t bytes = count * int64_t{sizeof(unsigned)};
    WF_ASSIGN_OR_RETURN(Context::Memory larger, context_.Allocate(bytes, handle()));
    WF_RETURN_IF_ERROR(WF_CUDA(cuMemsetD8Async, AddressOf(larger), 0, bytes, handle()));
    tickets_ = std::move(larger);
    ticket_count_ = count;
  }
  return AddressOf(tickets_);
}

absl::Status Stream::Record(Mark mark) {
  return WF_CUDA(cuEventRecord, marks_[mark].get(), handle());
}

absl::StatusOr<double> Stream::KernelSeconds() {
  WF_RETURN_IF_ERROR(WF_CUDA(cuEventSynchronize, marks_[kKernelEnd].get()));
  float milliseconds = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuEventElapsedTime, &milliseconds, marks_[kKernelStart].get(),
                             marks_[kKernelEnd].get()));
  return milliseconds / 1e3;
}

StreamPool::StreamPool(std::vector<std::unique_ptr<Stream>> streams)
    : streams_(std::move(streams)) {
  for (const std::unique_ptr<Stream>& stream : streams_) free_.push_back(stream.get());
}

StreamPool::Borrowed StreamPool::Borrow() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [this] { return !free_.empty(); });
  Stream* stream = free_.back();
  free_.pop_back();
  return {stream, [this](Stream* borrowed) {
            const std::lock_guard guard(mutex_);
            free_.push_back(borrowed);
            returned_.notify_one();
          }};
}

int64_t StreamPool::in_use() const {
  const std::lock_guard lock(mutex_);
  return size() - std::ssize(free_);
}

}  // namespace warpfold::cuda
