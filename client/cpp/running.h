// A handle for a running state. It knows the state's spec, and notices if the state is lost.
//
//   auto seen = warpfold::Running::Open(client, "seen", {{.reductions = {{.op = "max"}}}});
//   seen->Feed(warpfold::View(batch));
//   auto so_far = seen->Read();
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"

namespace warpfold {

// Each feed sends these.
struct RunningOptions {
  bool persist = false;               // The server needs --state-dir.
  std::optional<double> ttl_seconds;  // So the state ends this long after the last feed.
};

// Belongs to one state: the one that has the name when the handle is opened, or else the one that
// its first feed makes. Once that state is gone, every call is NOT_FOUND, even if another has taken
// the name.
//
// Safe to share between threads, and copies belong to the same state. Destroying a handle leaves
// the state on the server.
class Running {
 public:
  // Goes on with the state of that name, if there is one. The server refuses the first call if
  // `spec` does not suit it.
  static absl::StatusOr<Running> Open(const Client& client, std::string name, RunningSpec spec,
                                      RunningOptions options = {}, CallOptions call = {});

  // A state that exists, with the spec of the last request that gave it data.
  static absl::StatusOr<Running> Find(const Client& client, std::string name,
                                      RunningOptions options = {}, CallOptions call = {});

  // Each gives the results of all that the state has taken in. Reset then empties it.
  absl::StatusOr<Reply> Feed(Inputs inputs, CallOptions call = {}) const;
  absl::StatusOr<Reply> Read(CallOptions call = {}) const;
  absl::StatusOr<Reply> Reset(CallOptions call = {}) const;

  // For a request that also has segments or groups, states, destinations or streamed inputs. The
  // handle supplies its spec, `then` and `num_groups`, and all of `running` but `reset` and
  // `if_version`.
  absl::StatusOr<Reply> Reduce(ReduceRequest request, const std::vector<Source>& sources = {},
                               CallOptions call = {}) const;

  absl::Status Drop(CallOptions call = {}) const;

  const std::string& name() const { return name_; }
  const RunningSpec& spec() const { return spec_; }

  // The state's TensorInfo::id, or 0 until the first feed has made it.
  uint64_t id() const { return *id_; }

 private:
  Running(Client client, std::string name, RunningSpec spec, RunningOptions options, uint64_t id)
      : client_(std::move(client)),
        name_(std::move(name)),
        spec_(std::move(spec)),
        options_(options),
        id_(std::make_shared<std::atomic<uint64_t>>(id)) {}

  Client client_;
  std::string name_;
  RunningSpec spec_;
  RunningOptions options_;
  std::shared_ptr<std::atomic<uint64_t>> id_;
};

}  // namespace warpfold
