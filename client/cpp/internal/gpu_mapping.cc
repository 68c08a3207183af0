#include "client/cpp/internal/gpu_mapping.h"

#include <utility>

#include "client/cpp/internal/messages.h"

namespace warpfold::internal {

TaskOr<std::unique_ptr<GpuMapping>> GpuMapping::Open(Call& opening, Server& server,
                                                     GpuRegions& regions,
                                                     const GpuAllocation& allocation) {
  WF_CO_RETURN_IF_ERROR(opening.Check(server));
  auto mapping = std::make_unique<GpuMapping>(server, regions);
  const auto cancel = [&mapping] { mapping->cancel_.request_stop(); };
  absl::Status status;
  {
    const std::stop_callback on_stop(opening.stop(), cancel);
    status = mapping->Request(allocation).Run([&] {
      if (mapping->queue_.AdvanceBefore(opening.deadline())) return;
      cancel();
      mapping->queue_.Advance();
    });
  }
  if (mapping->cancel_.stop_requested()) WF_CO_RETURN_IF_ERROR(opening.Check(server));
  if (absl::IsUnimplemented(status)) {
    co_return absl::UnimplementedError("this server is too old to map GPU memory");
  }
  if (!status.ok()) co_return status;
  regions.Add(mapping->region_, allocation.synchronize);
  co_return std::move(mapping);
}

GpuMapping::GpuMapping(Server& server, GpuRegions& regions)
    : regions_(regions), call_(queue_, {.stop = cancel_.get_token()}), stream_(call_, server) {}

Task<absl::Status> GpuMapping::Request(const GpuAllocation& allocation) {
  v1::MapGpuMemoryRequest request;
  request.set_device_uuid(allocation.device.data(), allocation.device.size());
  request.set_handle(allocation.handle.data(), allocation.handle.size());
  WF_CO_RETURN_IF_ERROR(
      co_await stream_.Open(WF_METHOD(MapGpuMemory), request, Stream::kMoreFollow));
  v1::MapGpuMemoryResponse response;
  WF_CO_RETURN_IF_ERROR(co_await stream_.Read(response));
  region_ = response.region();
  open_ = true;
  co_return absl::OkStatus();
}

absl::Status GpuMapping::Close() {
  if (!std::exchange(open_, false)) return absl::OkStatus();
  regions_.Remove(region_);
  return stream_.Close().Run([this] { queue_.Advance(); });
}

}  // namespace warpfold::internal
