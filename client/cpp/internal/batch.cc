#include "client/cpp/internal/batch.h"

#include <google/protobuf/arena.h>

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "client/cpp/internal/calls.h"
#include "client/cpp/internal/messages.h"
#include "client/cpp/internal/sizes.h"
#include "proto/message_size.h"
#include "proto/reply_codec.h"

namespace warpfold::internal {
namespace {

using Replies = std::vector<absl::StatusOr<Reply>>;

// What protobuf puts around each step: a tag and a length.
constexpr int64_t kStepFraming = 6;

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
  for (v1::Tensor& state : *step.mutable_states()) renumber(state);
}

// Cuts a batch into groups, which no StepResult leaves, and sends as many at a time as fit.
class Sender {
 public:
  explicit Sender(std::span<const ReduceRequest> steps) : steps_(steps), tied_(steps.size() + 1) {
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

  // Runs some of the steps that are left. After an error none of them has a reply.
  Task<absl::Status> SendSome(Call& call, Server& server) {
    const int first = next();
    int64_t limit = server.message_limit;
    if (limit == 0 || InlineBytesOf(first, GroupEnd(first)) > limit) {
      WF_CO_ASSIGN_OR_RETURN(limit, co_await MessageLimit(call, server));
    }
    if (IsAlone(first) && !FitsOneMessage(steps_[first], std::min(limit, kInlineBytes) / 2)) {
      absl::StatusOr<Reply> reply = co_await Reduce(call, server, steps_[first], {});
      if (EndsTheCall(reply.status())) co_return reply.status();
      replies_.push_back(std::move(reply));
      co_return absl::OkStatus();
    }

    google::protobuf::Arena arena;
    auto& request = *google::protobuf::Arena::CreateMessage<v1::BatchRequest>(&arena);
    auto& response = *google::protobuf::Arena::CreateMessage<v1::BatchResponse>(&arena);
    if (const absl::Status packed = Pack(limit, request); !packed.ok()) {
      const int end = GroupEnd(first);
      replies_.resize(
          end,
          Within(absl::StrCat("steps ", first, " to ", end - 1, " must share a message"), packed));
      co_return absl::OkStatus();
    }
    const absl::Status status = co_await Unary(call, server, WF_METHOD(Batch), request, response);
    if (absl::IsResourceExhausted(status)) {
      // A restart may have lowered the limit. Then the next message is packed to the new one.
      WF_CO_ASSIGN_OR_RETURN(const int64_t present_limit, co_await MessageLimit(call, server));
      if (std::cmp_greater(request.ByteSizeLong(), present_limit) && present_limit < limit) {
        co_return absl::OkStatus();
      }
    }
    if (!status.ok()) co_return status;
    WF_CO_RETURN_IF_ERROR(Record(request.steps_size(), std::move(response)));
    co_return co_await RedoRefused(call, server, first);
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

  // Encodes the next group, which may fill the limit, and then those that keep the message small.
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
          return absl::ResourceExhaustedError(
              absl::StrCat("one message takes at most ", kMaxBatchSteps, " steps"));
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
      // The server fails an empty step, and so aborts those that need its results.
      message.Clear();
      unsent_[step] = std::move(status);
    }
    Renumber(message, next());
    return static_cast<int64_t>(message.ByteSizeLong()) + kStepFraming;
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

  // The results of a message can overflow it where only the server knows their shapes. A step that
  // was refused changed nothing, so it can run again by itself unless a write has overtaken it.
  Task<absl::Status> RedoRefused(Call& call, Server& server, int first) {
    const auto writes = [this](int k) { return EffectOf(steps_[k]) > Effect::kReads; };
    int from = next();
    while (from > first && !(writes(from - 1) && replies_[from - 1].ok())) --from;
    // Nor may a write that runs again overtake the steps after it.
    for (int k = from; k < next(); ++k) {
      if (absl::IsResourceExhausted(replies_[k].status()) && IsAlone(k) &&
          (!writes(k) || k + 1 == next())) {
        replies_[k] = co_await Reduce(call, server, steps_[k], {});
      }
    }
    co_return absl::OkStatus();
  }

  const std::span<const ReduceRequest> steps_;
  std::vector<bool> tied_;              // Whether a StepResult crosses the cut before each step.
  std::map<int, absl::Status> unsent_;  // The steps of this message that could not be encoded.
  Replies replies_;
};

}  // namespace

TaskOr<Replies> Batch(Call& call, Servers& servers, std::span<const ReduceRequest> steps) {
  Effect effect = Effect::kNone;
  for (const ReduceRequest& step : steps) effect = std::max(effect, EffectOf(step));
  // In a second run a guarded write would be refused, but the steps before it would see it.
  if (effect == Effect::kGuardedWrite) effect = Effect::kWrite;

  Sender sender(steps);
  const auto send = [&](Server& server) { return sender.SendSome(call, server); };
  while (!sender.done()) {
    const absl::Status status = co_await Route(servers, call, effect, send);
    if (status.ok()) continue;
    if (sender.replies().empty()) co_return status;
    sender.replies().resize(steps.size(), status);
  }
  co_return std::move(sender.replies());
}

}  // namespace warpfold::internal
