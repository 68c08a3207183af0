// Readiness and liveness, as every port and the metrics report them.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace warpfold {

class Listener;
class Metrics;

// Safe to share between threads.
class ServerHealth {
 public:
  // In their order. It is ready only while serving, and live until it has failed.
  enum class Phase { kStarting, kServing, kDraining, kFailed };

  // `metrics` must outlive this.
  explicit ServerHealth(Metrics& metrics) : metrics_(metrics) {}

  // Never goes back.
  void Advance(Phase phase);

  // Reports through `listener` for as long as the returned handle lives.
  [[nodiscard]] std::shared_ptr<void> ReportOn(const Listener& listener);

  // Opens a plaintext port with health alone, until destruction, and returns its address.
  absl::StatusOr<std::string> Serve(const std::string& address);

 private:
  void Publish(const Listener& listener) const;

  Metrics& metrics_;
  std::mutex mutex_;  // Guards the next two.
  Phase phase_ = Phase::kStarting;
  std::list<const Listener*> listeners_;
  std::shared_ptr<Listener> own_listener_;
  std::shared_ptr<void> own_report_;
};

}  // namespace warpfold
