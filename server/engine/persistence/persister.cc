#include "server/engine/persistence/persister.h"

#include <chrono>
#include <vector>

#include "common/reason.h"
#include "common/status.h"
#include "server/base/stopwatch.h"
#include "server/engine/persistence/change_writer.h"
#include "server/engine/persistence/compaction.h"
#include "server/engine/persistence/entries.h"
#include "server/engine/persistence/loader.h"
#include "server/log/log.h"

namespace warpfold {
namespace {

constexpr std::chrono::seconds kRoutinePause(1);
constexpr std::chrono::seconds kPauseAfterFailure(10);

}  // namespace

Persister::Persister(std::unique_ptr<disk::StateFolder> folder, Metrics& metrics)
    : folder_(std::move(folder)), metrics_(metrics) {}

absl::Status Persister::Load(std::vector<disk::Entry> entries, Namespaces& namespaces,
                             ManagedDevices& devices, const std::stop_token& stop) {
  WF_RETURN_IF_ERROR(LoadTensors(*folder_, std::move(entries), namespaces, devices, stop));
  UpdateUsage();
  metrics_.SetDamagedFiles(folder_->CountDamaged());
  maintainer_ = std::jthread([this](const std::stop_token& closing) { Maintain(closing); });
  return absl::OkStatus();
}

absl::Status Persister::Save(Store& store, std::span<const Change> changes,
                             Dispatcher& dispatcher) {
  Stopwatch stopwatch;
  const absl::Status status = WriteAndCommit(store, changes, dispatcher);
  return Report(status, stopwatch.Lap());
}

absl::Status Persister::WriteAndCommit(Store& store, std::span<const Change> changes,
                                       Dispatcher& dispatcher) {
  std::vector<std::unique_ptr<disk::TensorWriter>> writers;
  std::vector<disk::Entry> entries;
  std::vector<disk::Key> erased;
  for (const Change& change : changes) {
    ResidentTensor& tensor = *change.tensor;
    if (!tensor.persistent) {
      erased.push_back({store.name(), tensor.name});
      continue;
    }
    WF_ASSIGN_OR_RETURN(writers.emplace_back(), WriteChange(*folder_, change, dispatcher));
    WF_ASSIGN_OR_RETURN(const disk::TensorFiles files, writers.back()->Sync());
    tensor.files = std::make_shared<const disk::TensorFiles>(files);
    WF_ASSIGN_OR_RETURN(entries.emplace_back(), EntryOf(store, tensor));
  }
  WF_RETURN_IF_ERROR(folder_->Commit(entries, erased));
  for (const auto& writer : writers) writer->Keep();
  for (const disk::Entry& entry : entries) {
    if (NeedsCompaction(entry.files)) Schedule(store, entry.key.name);
  }
  return absl::OkStatus();
}

absl::Status Persister::Erase(const Store& store, const std::string& name) {
  Stopwatch stopwatch;
  const disk::Key key = {store.name(), name};
  const absl::Status status = folder_->Commit({}, {&key, 1});
  return Report(status, stopwatch.Lap());
}

absl::StatusOr<std::unique_ptr<SavingSource>> Persister::SaveWhileReceiving(
    const DeviceTensor& tensor, ChunkSource& source) {
  const auto report = [this](const absl::Status& failure) { return Report(failure, 0); };
  absl::StatusOr<std::unique_ptr<disk::TensorWriter>> writer =
      disk::TensorWriter::Create(*folder_, tensor, tensor.device()->host().buffers());
  if (!writer.ok()) return report(writer.status());
  return SavingSourceFor(*std::move(writer), source, report);
}

absl::Status Persister::Report(const absl::Status& status, double seconds) {
  const bool disk_failed =
      absl::IsInternal(status) || absl::IsDataLoss(status) || ReasonOf(status) == Reason::kDiskFull;
  if (status.ok() || disk_failed) metrics_.RecordSave(status.ok(), seconds);
  UpdateUsage();
  return disk_failed ? Within("nothing was changed, because --state-dir failed", status) : status;
}

void Persister::UpdateUsage() {
  const disk::StateFolder::Usage usage = folder_->usage();
  metrics_.SetPersistentTensors(usage.tensors, usage.bytes);
}

void Persister::Schedule(Store& store, const std::string& name) {
  const std::lock_guard lock(mutex_);
  scheduled_.emplace(&store, name);
  woken_.notify_one();
}

// A compaction that fails is scheduled again by its tensor's next change. A tensor that has expired
// and cannot be erased is left for the next start.
void Persister::Maintain(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, stop, kRoutinePause, [this] { return !scheduled_.empty(); });
    const Names names = std::exchange(scheduled_, {});
    lock.unlock();

    absl::Status failure;
    for (const auto& [store, name] : names) {
      if (stop.stop_requested()) return;
      failure.Update(Within(disk::Describe({store->name(), name}), Tidy(*store, name, stop)));
    }
    folder_->CollectGarbage();
    UpdateUsage();
    metrics_.SetDamagedFiles(folder_->CountDamaged());
    if (failure.ok() || stop.stop_requested()) continue;

    Log(LogLevel::kWarn,
        "the state folder could not be tidied, and so takes more room than it needs",
        {{"cause", failure.message()}});
    lock.lock();
    woken_.wait_for(lock, stop, kPauseAfterFailure, [] { return false; });
  }
}

// It waits for any writer, which may have begun before the tensor expired and still give it new
// life.
absl::Status Persister::Tidy(Store& store, const std::string& name, const std::stop_token& stop) {
  {
    WF_ASSIGN_OR_RETURN(const Store::Claim claim, store.Acquire({{name, Use::kReplace}}, stop));
    const ResidentTensor* tensor = claim.Peek(name);
    const disk::Key key = {store.name(), name};
    if (tensor == nullptr || !tensor->persistent) return folder_->Commit({}, {&key, 1});
  }
  return Compact(*folder_, store, name, stop);
}

}  // namespace warpfold
