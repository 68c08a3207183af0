#include "client/cpp/internal/batch.h"

#include <google/protobuf/arena.h>

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "client/cpp/internal/calls.h"
#include "client/cpp/internal/messages.h"
#include "client/cpp/internal/refusals.h"
#include "client/cpp/internal/sizes.h"
#include "common/reason.h"
#include "proto/message_size.h"
#include "proto/reply_codec.h"

namespace warpfold::internal {
namespace {

using Replies = std::vector<absl::StatusOr<Reply>>;

// What protobuf puts around each step: a tag and a length.
constexpr int64_t kStepFraming = 6;

// What AddLastUse may add to a step once it is packed.
constexpr int64_t kLastUseBytes = 24;

// Whether the server gave no verdict, so that the steps that are left should not be sent.
bool EndsTheCall(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         absl::IsDeadlineExceeded(status);
}

// Makes a step's references count from the step at `first`.
void Renumber(v1::ReduceRequest& step, int first) {
  const auto renumber = [first](v1::Tensor& tensor) {
    if (!tensor.has_step() || tensor.step().step() < first) return;
    tensor.mutable_step()->set_step(tensor.step().step() - first);
  };
  if (step.has_x()) renumber(*step.mutable_x());
  if (step.has_y()) renumber(*step.mutable_y());
  if (step.has_z()) renumber(*step.mutable_z());
  if (step.has_segments()) renumber(*step.mutable_segments());
  if (step.has_groups()) renumber(*step.mutable_groups());
  if (step.has_take()) renumber(*step.mutable_take());
  for (v1::Tensor& state : *step.mutable_states()) renumber(state);
}

// A batch with any write is never sent again after UNAVAILABLE, even if the write has if_version.
// The server would refuse that write the second time, but the steps before it would run again and
// see it.
Effect EffectOfBatch(std::span<const ReduceRequest> steps) {
  Effect effect = Effect::kNone;
  for (const ReduceRequest& step : steps) effect = std::max(effect, EffectOf(step));
  return effect == Effect::kGuardedWrite ? Effect::kWrite : effect;
}

Feature FeatureOfBatch(std::span<const ReduceRequest> steps) {
  Feature newest = Feature::kBasic;
  for (const ReduceRequest& step : steps) newest = std::max(newest, FeatureUsedBy(step));
  return newest;
}

// Cuts a batch into groups: the shortest runs of steps that hold both ends of every StepResult.
// Each message takes as many whole groups as fit.
class Sender {
 public:
  Sender(Call& call, Servers& servers, std::span<const ReduceRequest> steps)
      : call_(call),
        servers_(servers),
        steps_(steps),
        effect_(EffectOfBatch(steps)),
        feature_(FeatureOfBatch(steps)),
        tied_(steps.size() + 1) {
    int earliest_used = size();
    for (int k = size() - 1; k > 0; --k) {
      ForEachOperand(steps[k], [&](const Operand& operand, int) {
        const auto* used = std::get_if<StepResult>(&operand);
        if (used != nullptr && used->step >= 0) earliest_used = std::min(earliest_used, used->step);
      });
      tied_[k] = earliest_used < k;
    }
    replies_.reserve(steps.size());
  }

  bool done() const { return next() == size(); }
  Replies& replies() { return replies_; }

  // Runs some of the steps that are left. An error is that of every step that has no reply yet.
  Task<absl::Status> SendSome() {
    const int first = next();
    const auto attempt = [this](Server& server) { return Attempt(server); };
    const absl::Status status = co_await Route(servers_, call_, effect_, attempt);
    if (!sent_alone_) {
      if (!status.ok()) co_return status;
      co_return co_await RedoRefused(first);
    }
    if (EndsTheCall(status)) co_return status;
    if (!status.ok()) replies_.emplace_back(status);
    co_return absl::OkStatus();
  }

 private:
  int size() const { return static_cast<int>(steps_.size()); }
  int next() const { return static_cast<int>(replies_.size()); }
  bool IsAlone(int step) const { return !tied_[step] && !tied_[step + 1]; }

  int GroupEnd(int step) const {
    while (tied_[++step]) continue;
    return step;
  }

  int64_t InlineBytesOf(int begin, int end) const {
    int64_t bytes = 0;
    for (int k = begin; k < end; ++k) bytes += InlineBytes(steps_[k]);
    return bytes;
  }

  // Sends one message, or one large step by itself. After an error no step has gained a reply.
  Task<absl::Status> Attempt(Server& server) {
    const int first = next();
    sent_alone_ = false;
    WF_CO_RETURN_IF_ERROR(co_await Require(call_, server, feature_));
    int64_t limit = server.message_limit;
    if (limit == 0 || InlineBytesOf(first, GroupEnd(first)) > limit) {
      WF_CO_ASSIGN_OR_RETURN(limit, co_await MessageLimit(call_, server));
    }
    if (IsAlone(first) && !FitsOneMessage(steps_[first], std::min(limit, kInlineBytes) / 2)) {
      sent_alone_ = true;
      WF_CO_ASSIGN_OR_RETURN(Reply reply, co_await Reduce(call_, server, steps_[first], {}));
      replies_.emplace_back(std::move(reply));
      co_return absl::OkStatus();
    }

    google::protobuf::Arena arena;
    // Not Arena::Create, which in protobuf 3.21 leaves a message's fields on the heap.
    auto& request = *v1::BatchRequest::default_instance().New(&arena);
    auto& response = *v1::BatchResponse::default_instance().New(&arena);
    if (const absl::Status packed = Pack(limit, request); !packed.ok()) {
      const int end = GroupEnd(first);
      replies_.resize(
          end,
          Within(absl::StrCat("steps ", first, " to ", end - 1, " must share a message"), packed));
      co_return absl::OkStatus();
    }
    for (v1::ReduceRequest& step : *request.mutable_steps()) AddLastUse(server, step);
    const RunningHistory::Time sent = RunningHistory::Now();
    const absl::Status status = co_await Unary(call_, server, WF_METHOD(Batch), request, response);
    if (status.ok()) {
      WF_CO_RETURN_IF_ERROR(Record(request.steps_size(), std::move(response)));
      for (int k = first; k < next(); ++k) {
        if (replies_[k].ok()) server.running_history.Record(steps_[k], sent, *replies_[k]);
      }
      co_return absl::OkStatus();
    }
    if (!IsUnexplained(status)) co_return status;

    // If a restart has lowered the limit, no step ran, and the next message is packed to the new
    // one.
    const absl::Status cause =
        co_await IdentifyOversizedRequest(call_, server, request.ByteSizeLong(), status);
    const bool repack = ReasonOf(cause) == Reason::kMessageTooLarge && server.message_limit < limit;
    co_return repack ? absl::OkStatus() : cause;
  }

  // Encodes the next group, which may be as large as `limit`. Adds later groups for as long as the
  // request and its reply stay under kInlineBytes.
  absl::Status Pack(int64_t limit, v1::BatchRequest& message) {
    const int first = next();
    const int64_t room = std::min(limit, kInlineBytes);
    int64_t request_bytes = 0;
    int64_t reply_bytes = 0;
    unsent_.clear();
    for (int begin = first, end = 0; begin < size(); begin = end) {
      end = GroupEnd(begin);
      for (int k = begin; k < end; ++k) reply_bytes += ReplyBytes(steps_[k]);
      const int64_t data_bytes = InlineBytesOf(begin, end);
      if (begin == first) {
        if (end - first > kMaxBatchSteps) {
          return Failure(Reason::kRequestLimit, "one message takes at most ", kMaxBatchSteps,
                         " steps");
        }
        WF_RETURN_IF_ERROR(codec::CheckMessageSize("request", data_bytes, limit));
      } else if (end - first > kMaxBatchSteps || request_bytes + data_bytes > room ||
                 reply_bytes > room) {
        break;
      }

      for (int k = begin; k < end; ++k) request_bytes += EncodeStep(k, *message.add_steps());
      if (begin == first) {
        WF_RETURN_IF_ERROR(codec::CheckMessageSize("request", request_bytes, limit));
      } else if (request_bytes > room) {
        message.mutable_steps()->DeleteSubrange(begin - first, end - begin);
        break;
      }
    }
    return absl::OkStatus();
  }

  // Gives the bytes that the step adds to its message.
  int64_t EncodeStep(int step, v1::ReduceRequest& message) {
    if (absl::Status status = EncodeTrimmed(steps_[step], message); !status.ok()) {
      // An empty step is sent in its place. The server fails that, and aborts the steps that use
      // it.
      message.Clear();
      unsent_[step] = std::move(status);
    }
    Renumber(message, next());
    return static_cast<int64_t>(message.ByteSizeLong()) + kStepFraming +
           (message.has_running() ? kLastUseBytes : 0);
  }

  absl::Status Record(int count, v1::BatchResponse&& response) {
    const int first = next();
    if (response.steps_size() != count) return Malformed("it needs one entry for each step");
    WF_ASSIGN_OR_RETURN(Replies replies, Understood(codec::Decode(std::move(response))));
    for (absl::StatusOr<Reply>& reply : replies) {
      const int step = next();
      if (const auto unsent = unsent_.find(step); unsent != unsent_.end()) {
        reply = unsent->second;
      } else if (reply.ok()) {
        if (absl::Status status = CheckResultCount(steps_[step], *reply); !status.ok()) {
          reply = std::move(status);
        }
      } else if (first > 0 && tied_[step]) {
        reply = Within(absl::StrCat("counting steps from ", first), reply.status());
      }
      replies_.push_back(std::move(reply));
    }
    return absl::OkStatus();
  }

  // Gives a call of its own to each step from `first` on that was refused for lack of room. A
  // refused step changed nothing, but running it late must not change its order with any write: it
  // must come after the last write that succeeded, and if it writes it must be the message's last
  // step.
  Task<absl::Status> RedoRefused(int first) {
    const auto writes = [this](int k) { return EffectOf(steps_[k]) > Effect::kReads; };
    int from = next();
    while (from > first && !(writes(from - 1) && replies_[from - 1].ok())) --from;
    for (int k = from; k < next(); ++k) {
      if (replies_[k].ok() || !ShouldRunAlone(replies_[k].status()) || !IsAlone(k)) continue;
      if (writes(k) && k + 1 != next()) continue;
      const auto attempt = [&](Server& server) { return Reduce(call_, server, steps_[k], {}); };
      replies_[k] = co_await Route(servers_, call_, effect_, attempt);
      if (EndsTheCall(replies_[k].status())) co_return replies_[k].status();
    }
    co_return absl::OkStatus();
  }

  Call& call_;
  Servers& servers_;
  const std::span<const ReduceRequest> steps_;
  const Effect effect_;
  const Feature feature_;
  std::vector<bool> tied_;              // Whether a StepResult crosses the cut before each step.
  std::map<int, absl::Status> unsent_;  // The steps of this message that could not be encoded.
  bool sent_alone_ = false;             // Whether the last attempt sent one step by itself.
  Replies replies_;
};

}  // namespace

TaskOr<Replies> Batch(Call& call, Servers& servers, std::span<const ReduceRequest> steps) {
  for (const ReduceRequest& step : steps) {
    WF_CO_RETURN_IF_ERROR(servers.gpu_regions.AwaitWriters(step));
  }
  Sender sender(call, servers, steps);
  while (!sender.done()) {
    const absl::Status status = co_await sender.SendSome();
    if (status.ok()) continue;
    if (sender.replies().empty()) co_return status;
    sender.replies().resize(steps.size(), status);
  }
  co_return std::move(sender.replies());
}

}  // namespace warpfold::internal
