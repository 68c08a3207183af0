// One MapGpuMemory call, which stays open for as long as the server is to have the memory mapped.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "client/cpp/internal/gpu_allocation.h"
#include "client/cpp/internal/gpu_regions.h"
#include "client/cpp/internal/transport.h"

namespace warpfold::internal {

class GpuMapping {
 public:
  // One attempt, which ends with `opening`'s timeout or stop. The mapping itself has neither.
  // `server` and `regions` must outlive it.
  static TaskOr<std::unique_ptr<GpuMapping>> Open(Call& opening, Server& server,
                                                  GpuRegions& regions,
                                                  const GpuAllocation& allocation);

  GpuMapping(Server& server, GpuRegions& regions);
  ~GpuMapping() { Close().IgnoreError(); }

  const std::string& region() const { return region_; }

  // Blocks until the server has ended the call, and gives its status.
  absl::Status Close();

 private:
  Task<absl::Status> Request(const GpuAllocation& allocation);

  GpuRegions& regions_;
  std::stop_source cancel_;
  EventQueue queue_;  // Its own, since the call outlasts the lease of any other.
  Call call_;
  Stream stream_;
  std::string region_;
  bool open_ = false;
};

}  // namespace warpfold::internal
