// Warpfold as a contestant: a real server on loopback, called through the C++ client.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "tests/bench/harness/contestant.h"
#include "tests/e2e/server_process.h"

namespace warpfold::bench {

class Served : public Contestant {
 public:
  static absl::StatusOr<std::unique_ptr<Served>> Start(const test::ServerSetup& setup);

  Served(std::unique_ptr<test::ServerProcess> server, Client client, DeviceInfo device);

  std::string name() const override { return "warpfold"; }
  pid_t pid() const override { return server_->pid(); }
  const DeviceInfo& device() const { return device_; }

  // Makes the inputs resident and compiles the kernel, but does not run it. Not for a cut.
  absl::Status Prepare(const Case& c, const Buffers& buffers);

  // Results over 1 MiB stay resident. Entries that share their buffers can be timed in any order.
  absl::StatusOr<Entry> Enter(const Case& c, const Buffers& buffers) override;

  // For each kernel that Enter has found missing from the server's cache.
  const std::vector<double>& compile_seconds() const { return compile_seconds_; }

 private:
  absl::Status Upload(const Case& c, const Buffers& buffers);
  absl::StatusOr<Answers> AnswersIn(const Reply& reply, const std::vector<int64_t>& picks) const;

  std::unique_ptr<test::ServerProcess> server_;
  Client client_;
  DeviceInfo device_;
  Copies copies_;
  std::vector<double> compile_seconds_;
};

}  // namespace warpfold::bench
