#include "server/rpc/admission/call_gate.h"

#include <grpc/grpc.h>

#include <string>
#include <utility>
#include <vector>

#include "common/reason.h"
#include "common/status.h"

namespace warpfold {

absl::Status ShuttingDown() {
  return Failure(Reason::kShuttingDown, "the server is shutting down");
}

CallGate::CallGate(Metrics& metrics, const RpcOptions& options, std::optional<Tokens> tokens)
    : metrics_(metrics),
      needs_tokens_(tokens.has_value()),
      idle_timeout_(options.idle_timeout_seconds),
      messages_(options),
      slots_(options.max_calls),
      threads_(options.max_calls),
      watched_(metrics.WatchCalls([this] {
        return CallUsage{threads_.busy(), slots_.limit(), messages_.budget.used(),
                         messages_.budget.limit()};
      })) {
  if (tokens) {
    ReplaceTokens(*std::move(tokens));
  } else {
    SetNamespaces({kDefaultNamespace});
  }
}

void CallGate::ReplaceTokens(Tokens tokens) {
  SetNamespaces(tokens.Namespaces());
  const std::lock_guard lock(tokens_mutex_);
  tokens_ = std::make_shared<const Tokens>(std::move(tokens));
}

void CallGate::SetNamespaces(const std::set<std::string>& names) {
  slots_.DivideAmong(std::ssize(names));
  messages_.shares.DivideAmong(std::ssize(names));
  const std::lock_guard lock(tokens_mutex_);
  std::erase_if(namespaces_, [&](const auto& named) { return !names.contains(named.first); });
  for (const std::string& name : names) namespaces_[name].info.name = name;
}

absl::StatusOr<std::shared_ptr<const Grant>> CallGate::Authenticate(
    const grpc::ServerContextBase& context) const {
  static const Grant& anyone = *new Grant;
  if (!needs_tokens_) return std::shared_ptr<const Grant>(std::shared_ptr<void>(), &anyone);
  std::unique_lock lock(tokens_mutex_);
  std::shared_ptr<const Tokens> tokens = tokens_;
  lock.unlock();
  WF_ASSIGN_OR_RETURN(const Grant* grant, tokens->Check(HeaderOf(context, "authorization")));
  return std::shared_ptr<const Grant>(std::move(tokens), grant);
}

absl::Status CallGate::Admit(Method method, const Grant& grant) const {
  WF_RETURN_IF_ERROR(Permit(grant.access, method));
  return closed_ ? ShuttingDown() : absl::OkStatus();
}

grpc::Status CallGate::Report(const Ending& ending, grpc::CallbackServerContext& context) {
  if (ending.grant != nullptr) {
    const std::lock_guard lock(tokens_mutex_);
    if (const auto found = namespaces_.find(ending.grant->space.name); found != namespaces_.end()) {
      NamespaceUsage& usage = found->second;
      ++usage.finished_calls;
      if (absl::IsResourceExhausted(ending.status)) ++usage.refused_calls;
      usage.call_seconds += ending.seconds;
    }
  }
  return warpfold::Report(ending, context, metrics_);
}

std::vector<NamespaceUsage> CallGate::UsageByNamespace() const {
  std::vector<NamespaceUsage> all;
  const std::lock_guard lock(tokens_mutex_);
  for (const auto& [name, usage] : namespaces_) all.emplace_back(usage).calls = slots_.HeldBy(name);
  return all;
}

int64_t CallGate::Close(std::chrono::milliseconds grace) {
  closed_ = true;
  const Clock::time_point end = Clock::now() + grace;
  std::unique_lock lock(mutex_);
  if (only_standing_.wait_until(lock, end, [this] { return open_.size() == standing_; })) {
    lock.unlock();
    dismissal_.request_stop();
    lock.lock();
    only_standing_.wait_until(lock, end, [this] { return open_.empty(); });
  }
  return std::ssize(open_);
}

void CallGate::Abort(const absl::Status& why) {
  closed_ = true;
  CutShort([](const OpenCall& call) { return !call.standing; }, why);
  dismissal_.request_stop();
}

CallGate::Ticket CallGate::Enter(grpc::CallbackServerContext& context) {
  std::list<OpenCall> entering;
  const Ticket ticket = entering.emplace(entering.end(), context);
  const std::lock_guard lock(mutex_);
  open_.splice(open_.end(), entering);
  return ticket;
}

void CallGate::Stand(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  ticket->standing = true;
  if (open_.size() == ++standing_) only_standing_.notify_all();
}

void CallGate::Leave(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  if (ticket->standing) --standing_;
  open_.erase(ticket);
  if (open_.size() == standing_) only_standing_.notify_all();
}

// Unlike a reactor's Finish, gRPC's cancellation overtakes a write that the caller is not reading,
// and does not wait for the handler. It carries no metadata, so the id goes in the message.
void CallGate::CutShort(absl::FunctionRef<bool(const OpenCall&)> chosen, const absl::Status& why) {
  std::vector<std::pair<grpc_call*, std::string>> cuts;
  {
    const std::lock_guard lock(mutex_);
    for (OpenCall& call : open_) {
      if (!call.cut_short.ok() || !chosen(call)) continue;
      call.cut_short = why;
      grpc_call_ref(call.handle);
      cuts.emplace_back(call.handle,
                        absl::StrCat(why.message(), "; request id ", call.identity.request_id));
    }
  }
  // Without the lock, because gRPC may end a call on this very thread.
  for (const auto& [handle, message] : cuts) {
    grpc_call_cancel_with_status(handle, static_cast<grpc_status_code>(why.code()), message.c_str(),
                                 nullptr);
    grpc_call_unref(handle);
  }
}

absl::Status CallGate::WhyCutShort(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  return ticket->cut_short;
}

void CallGate::CutShortIdleCalls() {
  const auto overdue = Clock::now() - std::chrono::ceil<Clock::duration>(idle_timeout_);
  CutShort([&](const OpenCall& call) { return call.idle_since.load() < overdue; },
           absl::DeadlineExceededError(
               absl::StrCat("the server waited ", idle_timeout_.count(),
                            " seconds for the caller to send or take a message (--idle-timeout)")));
}

}  // namespace warpfold
