#include "client/cli/models/sweep.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <optional>
#include <thread>
#include <utility>

#include "client/cli/files/file_system.h"
#include "client/cli/inputs/inputs.h"
#include "client/cli/output/progress_line.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

constexpr int kThreads = 2;
constexpr int64_t kGroupBytes = int64_t{2} << 20;
constexpr size_t kGroupItems = 256;

struct Group {
  size_t first = 0;
  size_t end = 0;
  int64_t bytes = 0;
  int64_t bytes_done = 0;
};

std::vector<Group> CutIntoGroups(std::span<const Item> items) {
  std::vector<Group> groups;
  for (size_t k = 0; k < items.size(); ++k) {
    int64_t bytes = 0;
    for (const StoredTensor* tensor : items[k]) bytes += tensor->size;
    if (groups.empty() || groups.back().bytes + bytes > kGroupBytes ||
        k - groups.back().first == kGroupItems) {
      groups.push_back({.first = k});
    }
    groups.back().end = k + 1;
    groups.back().bytes += bytes;
  }
  return groups;
}

// Hands the groups out to threads, and adds up how far they have come.
class Schedule {
 public:
  explicit Schedule(std::span<const Item> items) : groups_(CutIntoGroups(items)) {
    for (const Group& group : groups_) *progress_.total_bytes += group.bytes;
  }

  // Null when none is left, or one has failed.
  Group* Next() {
    const std::lock_guard lock(mutex_);
    return next_ < groups_.size() && failure_.ok() ? &groups_[next_++] : nullptr;
  }

  void Advance(Group& group, int64_t bytes_done) {
    const std::lock_guard lock(mutex_);
    bytes_done = std::clamp(bytes_done, group.bytes_done, group.bytes);
    progress_.bytes += bytes_done - std::exchange(group.bytes_done, bytes_done);
    line_.Draw(progress_);
  }

  void Finish(Group& group, const absl::Status& status) {
    Advance(group, group.bytes);
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
  }

  // Once the threads have ended.
  const absl::Status& failure() const { return failure_; }

 private:
  std::mutex mutex_;  // Guards all the rest.
  std::vector<Group> groups_;
  size_t next_ = 0;
  Progress progress_ = {.total_bytes = 0};
  ProgressLine line_;
  absl::Status failure_;
};

void ReleaseItems(std::span<const Item> items) {
  std::vector<std::string_view> released;  // The tensors of an archive all have the same pages.
  for (const Item& item : items) {
    released.resize(item.size());
    for (size_t k = 0; k < item.size(); ++k) {
      const SharedBytes& pages = item[k]->pages;
      if (pages.data.data() == released[k].data() && pages.data.size() == released[k].size())
        continue;
      ReleasePages(pages);
      released[k] = pages.data;
    }
  }
}

// An exception cannot reach main from another thread.
absl::Status Handle(const GroupHandler& handle, const Group& group, const CallOptions& call) {
  try {
    return handle(group.first, group.end, call);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

absl::StatusOr<BatchReply> Send(const Client& client, std::span<const Job> jobs,
                                const CallOptions& call) {
  Outgoing outgoing;
  std::vector<ReduceRequest> requests;
  requests.reserve(jobs.size());
  for (const Job& job : jobs) {
    ReduceRequest& request = requests.emplace_back(ReduceRequest{.spec = job.spec});
    for (const Array& input : job.inputs) request.inputs.push_back(outgoing.Add({input}));
  }
  if (requests.size() != 1) return client.Batch(requests, call);
  return BatchReply{client.ReduceFrom(requests.front(), outgoing.sources(), call)};
}

}  // namespace

std::vector<Item> ItemsOf(const std::vector<StoredTensor>& tensors) {
  std::vector<Item> items;
  items.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) items.push_back({&tensor});
  return items;
}

absl::Status Sweep(std::span<const Item> items, const CallOptions& call,
                   const GroupHandler& handle) {
  Schedule schedule(items);
  const auto work = [&] {
    while (Group* group = schedule.Next()) {
      CallOptions watched = call;
      watched.progress = [&](const Progress& progress) {
        if (progress.direction == Progress::kUpload) schedule.Advance(*group, progress.bytes);
      };
      const absl::Status status = Handle(handle, *group, watched);
      ReleaseItems(items.subspan(group->first, group->end - group->first));
      schedule.Finish(*group, status);
    }
  };
  {
    std::vector<std::jthread> others;
    for (int k = 1; k < kThreads; ++k) others.emplace_back(work);
    work();
  }
  return schedule.failure();
}

absl::StatusOr<std::vector<Reply>> RunJobs(const Client& client, std::span<const Job> jobs,
                                           const CallOptions& call) {
  WF_ASSIGN_OR_RETURN(BatchReply outcomes, Send(client, jobs, call));
  std::vector<Reply> replies;
  replies.reserve(jobs.size());
  for (size_t k = 0; k < jobs.size(); ++k) {
    if (!outcomes[k].ok()) return Within("tensor " + Quoted(jobs[k].name), outcomes[k].status());
    replies.push_back(*std::move(outcomes[k]));
  }
  return replies;
}

Scalar ScalarOf(const Result& result) {
  return ReadElement(result.tensor.dtype, result.tensor.view().bytes.data());
}

Array AsReal(Array array) {
  if (!IsComplex(array.dtype)) return array;
  array.dtype = PartOf(array.dtype);
  array.layout.shape.push_back(2);
  if (!array.layout.strides.empty()) {
    for (int64_t& stride : array.layout.strides) stride *= 2;
    array.layout.strides.push_back(1);
  }
  return array;
}

Array Flatten(Array array) {
  array.layout = {{std::ssize(array.bytes.data) / SizeOf(array.dtype)}};
  return array;
}

}  // namespace warpfold::cli
