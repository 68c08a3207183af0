// A call of MapGpuMemory, which keeps a caller's GPU memory mapped for as long as it lasts.
//
// It takes a thread only to map the memory. Then it stands, until the caller closes its side or
// goes, or the gate dismisses it. It ends only when the memory has been unmapped, since its end
// tells the caller that the memory may be freed.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "server/rpc/service/handlers.h"
#include "server/rpc/service/server_call.h"

namespace warpfold {

class MappingCall final
    : public ReactorCall<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  // `handlers` must outlive it.
  MappingCall(CallGate& gate, const Handlers& handlers, grpc::CallbackServerContext& context)
      : ReactorCall(gate, Method::kMapGpuMemory, context), handlers_(handlers) {}

  void Start();

 private:
  void OnReadDone(bool ok) override;

  absl::Status Map(const Caller& caller);
  void Keep(const absl::Status& mapped);
  void Release(const absl::Status& outcome);
  void OnUnmapped();

  const Handlers& handlers_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer reply_;
  bool has_request_ = false;
  std::shared_ptr<const GpuRegion> new_region_;  // From Map to Keep.

  std::mutex mutex_;  // Guards the next two.
  std::shared_ptr<const GpuRegion> region_;
  std::optional<absl::Status> outcome_;  // What the first Release gave.

  // It comes last, since it may run at once.
  const std::stop_callback<std::function<void()>> on_dismissal_{
      dismissal(), [this] { Release(ShuttingDown()); }};
};

}  // namespace warpfold
