#include "server/engine/execution/batch.h"

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "common/reason.h"
#include "common/status.h"

namespace warpfold {
namespace {

using Steps = std::span<const absl::StatusOr<ReduceRequest>>;

// About what it takes to keep track of a result that a later step will read.
constexpr int64_t kKeptResultBytes = 1024;

// Steps in flight hold their claims and their memory, so these bound them.
constexpr size_t kMostInFlight = 256;
constexpr int64_t kMostBytesInFlight = int64_t{4} << 20;

// The plans that were made to admit the batch are kept for its steps, up to this much memory.
constexpr int64_t kMostBytesAhead = int64_t{2} << 20;

// For each step, the last one that uses its results, or else itself.
std::vector<size_t> LastUses(Steps steps) {
  std::vector<size_t> last;
  for (const absl::StatusOr<ReduceRequest>& step : steps) {
    const size_t user = last.size();
    last.push_back(user);
    if (!step.ok()) continue;
    ForEachOperand(*step, [&](const Operand& operand, int) {
      const auto* used = std::get_if<StepResult>(&operand);
      if (used != nullptr && static_cast<size_t>(used->step) < user) last[used->step] = user;
    });
  }
  return last;
}

// The most results that are ever held at once for later steps.
int64_t MostResultsKept(Steps steps, std::span<const size_t> last_use) {
  std::vector<int64_t> freed_after(steps.size());
  int64_t kept = 0;
  int64_t most = 0;
  for (size_t k = 0; k < steps.size(); ++k) {
    if (last_use[k] > k && steps[k].ok()) {
      kept += static_cast<int64_t>(steps[k]->result_count());
      freed_after[last_use[k]] += static_cast<int64_t>(steps[k]->result_count());
    }
    most = std::max(most, kept);
    kept -= freed_after[k];
  }
  return most;
}

class BatchRunner {
 public:
  BatchRunner(Steps steps, const Reducer& reducer, Dispatcher& dispatcher, ReplyRoom room)
      : steps_(steps),
        reducer_(reducer),
        store_(reducer.store()),
        dispatcher_(dispatcher),
        room_(std::move(room)),
        replies_(steps.size()) {}

  absl::StatusOr<std::vector<absl::StatusOr<Reply>>> Run(HostBudgets& host) {
    WF_RETURN_IF_ERROR(Admit());
    Charge records(host.buffers());
    WF_RETURN_IF_ERROR(records.Grow(kKeptResultBytes * MostResultsKept(steps_, last_use_)));

    std::multimap<size_t, size_t> kept;  // Steps, by the last use of their results.
    for (size_t k = 0; k < steps_.size(); ++k) {
      if (dispatcher_.stop().stop_requested()) {
        return absl::CancelledError(absl::StrCat("the batch ended before step ", k));
      }
      if (const absl::Status status = Start(k); !status.ok()) Fail(k, status);
      WF_RETURN_IF_ERROR(fatal_);
      if (last_use_[k] > k) kept.emplace(last_use_[k], k);
      for (; !kept.empty() && kept.begin()->first == k; kept.erase(kept.begin())) {
        auto& results = earlier_[kept.begin()->second];
        if (results.ok()) *results = std::vector<DeviceTensor>();
      }
    }
    Finish();
    WF_RETURN_IF_ERROR(fatal_);
    return std::move(replies_);
  }

 private:
  struct InFlight {
    size_t step;
    PlannedRequest planned;
    Results results;
  };

  // Refuses a batch whose steps together are too much work, before any of them runs.
  absl::Status Admit() {
    double seconds = 0;
    int64_t bytes = 0;
    for (size_t k = 0; k < steps_.size() && !dispatcher_.stop().stop_requested(); ++k) {
      if (!steps_[k].ok()) continue;
      std::optional<PlanAhead> ahead = reducer_.PlanIfLarge(*steps_[k], last_use_[k] > k);
      if (!ahead) continue;
      seconds += ahead->plan.least_seconds;
      bytes += PlanBytes(ahead->plan);
      if (bytes <= kMostBytesAhead) ahead_.emplace(k, *std::move(ahead));
    }
    return dispatcher_.Admit(seconds);
  }

  // Enqueues a step. If it is small and only reads, it is left in flight while later ones start.
  absl::Status Start(size_t k) {
    WF_RETURN_IF_ERROR(steps_[k].status());
    const ReduceRequest& request = *steps_[k];
    WF_ASSIGN_OR_RETURN(const Store::Needs needs, reducer_.Check(request));
    std::optional<Store::Claim> claim = store_.TryAcquire(needs);
    if (!claim) {
      Finish();  // To wait for a claim while holding others could deadlock.
      WF_ASSIGN_OR_RETURN(claim, store_.Acquire(needs, dispatcher_.stop()));
    }
    const bool keep = last_use_[k] > k;
    const auto ahead = ahead_.extract(k);
    WF_ASSIGN_OR_RETURN(PlannedRequest planned,
                        reducer_.Plan(request, *std::move(claim), dispatcher_, &earlier_, keep,
                                      ahead ? &ahead.mapped() : nullptr));

    if (!in_flight_.empty() && !HasRoomFor(planned)) Finish();
    WF_ASSIGN_OR_RETURN(Results results, reducer_.Execute(planned, dispatcher_, &room_));
    room_.bytes -= results.reply_bytes;

    std::vector<DeviceTensor>& values = *earlier_.emplace_back(std::vector<DeviceTensor>());
    for (size_t r = 0; keep && r < results.placements.size(); ++r) {
      // A result that is stored must keep its value for later steps, even if it is written to.
      values.push_back(results.placements[r].value);
      values.back().memory = Pin(std::move(values.back().memory));
    }
    // A later step must not read results whose weights may yet be refused.
    const bool certain = !keep || planned.plan.weight_checks.empty();
    const bool stays =
        certain && dispatcher_.busy() && planned.report->seconds.compile == 0 && !request.running &&
        std::ranges::none_of(request.destinations, &Destination::resident) && HasRoomFor(planned);
    if (stays) {
      working_bytes_in_flight_ += WorkingBytes(planned.plan);
      plan_bytes_in_flight_ += PlanBytes(planned.plan);
    }
    in_flight_.push_back({k, std::move(planned), std::move(results)});
    if (!stays) Finish();
    return absl::OkStatus();
  }

  // Whether the step can be in flight beside those that are.
  bool HasRoomFor(const PlannedRequest& planned) const {
    const int64_t working_limit = planned.operands.device->budget(Pool::kWorking).limit();
    return in_flight_.size() < kMostInFlight && plan_bytes_in_flight_ < kMostBytesInFlight &&
           planned.plan.least_seconds < TurnQueue::kLongSeconds &&
           working_bytes_in_flight_ + WorkingBytes(planned.plan) <=
               std::min(kMostBytesInFlight, working_limit / 16);
  }

  // Waits for the steps in flight, and completes them in order.
  void Finish() {
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
      auto& [step, planned, results] = in_flight_.front();
      if (const absl::Status status = reducer_.Publish(planned, results, dispatcher_);
          status.ok()) {
        replies_[step] = std::move(results.reply);
      } else {
        room_.bytes += results.reply_bytes;
        Fail(step, status);
      }
    }
    dispatcher_.Wait().IgnoreError();  // An error stays, so the next step reports it.
    working_bytes_in_flight_ = plan_bytes_in_flight_ = 0;
  }

  void Fail(size_t step, const absl::Status& status) {
    if (ReasonOf(status) == Reason::kDeviceFailed) fatal_ = status;
    earlier_.resize(std::max(earlier_.size(), step + 1));
    replies_[step] = status;
    earlier_[step] = status;
  }

  const Steps steps_;
  const Reducer& reducer_;
  Store& store_;
  Dispatcher& dispatcher_;
  ReplyRoom room_;
  const std::vector<size_t> last_use_ = LastUses(steps_);
  std::map<size_t, PlanAhead> ahead_;

  std::vector<absl::StatusOr<Reply>> replies_;
  EarlierSteps earlier_;
  std::list<InFlight> in_flight_;
  int64_t working_bytes_in_flight_ = 0;
  int64_t plan_bytes_in_flight_ = 0;
  absl::Status fatal_;
};

}  // namespace

absl::StatusOr<std::vector<absl::StatusOr<Reply>>> RunBatch(Steps steps, const Reducer& reducer,
                                                            HostBudgets& host,
                                                            Dispatcher& dispatcher,
                                                            ReplyRoom room) {
  if (steps.size() > kMaxBatchSteps) {
    return Failure(Reason::kRequestLimit, "the batch has ", steps.size(), " steps; the limit is ",
                   kMaxBatchSteps);
  }
  return BatchRunner(steps, reducer, dispatcher, std::move(room)).Run(host);
}

}  // namespace warpfold
