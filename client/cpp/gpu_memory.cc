#include "client/cpp/gpu_memory.h"

#include "client/cpp/internal/gpu_allocation.h"
#include "client/cpp/internal/gpu_mapping.h"
#include "common/status.h"

namespace warpfold {

struct GpuMemory::Held {
  Client client;
  std::unique_ptr<internal::GpuMapping> mapping;
};

absl::StatusOr<GpuMemory> GpuMemory::Map(const Client& client, const void* pointer,
                                         const GpuMemoryOptions& options, CallOptions call) {
  WF_ASSIGN_OR_RETURN(const internal::GpuAllocation allocation,
                      internal::ExportAllocation(pointer, options.stream));
  WF_ASSIGN_OR_RETURN(auto mapping, client.MapGpuMemory(allocation, std::move(call)));
  return GpuMemory(client, std::move(mapping), allocation.byte_offset);
}

GpuMemory::GpuMemory(Client client, std::unique_ptr<internal::GpuMapping> mapping,
                     int64_t byte_offset)
    : region_(mapping->region()),
      byte_offset_(byte_offset),
      held_(std::make_unique<Held>(Held{std::move(client), std::move(mapping)})) {}

GpuMemory::GpuMemory(GpuMemory&& other) noexcept = default;
GpuMemory& GpuMemory::operator=(GpuMemory&& other) noexcept = default;
GpuMemory::~GpuMemory() = default;

absl::Status GpuMemory::Release() {
  const std::unique_ptr<Held> held = std::move(held_);
  return held == nullptr ? absl::OkStatus() : held->mapping->Close();
}

}  // namespace warpfold
