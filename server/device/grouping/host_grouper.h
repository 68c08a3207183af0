// Grouping in which the host prepares the keys: it clips segments to each block, and sorts ids.
// Any device that can run a task with Runs can use it.
#pragma once

#include "server/device/grouping/grouping.h"

namespace warpfold {

class HostGrouper : public Grouper {
 public:
  struct Options {
    bool shared_with_host = false;  // As in KeyWorkspace.
    bool scatters = false;          // Whether the device has kernels for Runs::kScattered.
  };

  explicit HostGrouper(Options options) : options_(options) {}

  absl::StatusOr<Forecast> Predict(const GroupKeys& keys) const override;
  Forecast Predict(const GroupedFold& fold) const override;
  absl::StatusOr<std::unique_ptr<Grouping>> Open(const GroupKeys& keys, Memory memory,
                                                 Workspace& workspace) const override;

 private:
  Options options_;
};

}  // namespace warpfold
