// Keeps the persistent tensors of all namespaces in a state folder.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include "server/engine/disk/state_folder.h"
#include "server/engine/store/namespaces.h"
#include "server/engine/store/persistence.h"

namespace warpfold {

// Calls save their own changes. A thread of its own does what no call waits for: it compacts logs,
// erases tensors that have expired, and deletes files that a backup was holding.
class Persister final : public Persistence {
 public:
  // `metrics`, and every store that it is given, must outlive it.
  Persister(std::unique_ptr<disk::StateFolder> folder, Metrics& metrics);

  // As LoadTensors. It comes once, before the others.
  absl::Status Load(std::vector<disk::Entry> entries, Namespaces& namespaces,
                    ManagedDevices& devices, const std::stop_token& stop);

  absl::Status Save(Store& store, std::span<const Change> changes, Dispatcher& dispatcher) override;
  absl::Status Erase(const Store& store, const std::string& name) override;
  absl::StatusOr<std::unique_ptr<SavingSource>> SaveWhileReceiving(const DeviceTensor& tensor,
                                                                   ChunkSource& source) override;
  void NoteExpired(Store& store, const std::string& name) override { Schedule(store, name); }

 private:
  using Names = std::set<std::pair<Store*, std::string>>;

  absl::Status WriteAndCommit(Store& store, std::span<const Change> changes,
                              Dispatcher& dispatcher);

  // Counts an attempt to save. Gives its status, as the caller should hear it.
  absl::Status Report(const absl::Status& status, double seconds);
  void UpdateUsage();

  void Schedule(Store& store, const std::string& name);
  void Maintain(const std::stop_token& stop);
  absl::Status Tidy(Store& store, const std::string& name, const std::stop_token& stop);

  const std::unique_ptr<disk::StateFolder> folder_;
  Metrics& metrics_;

  std::mutex mutex_;
  Names scheduled_;  // Guarded by mutex_.
  std::condition_variable_any woken_;
  std::jthread maintainer_;
};

}  // namespace warpfold
