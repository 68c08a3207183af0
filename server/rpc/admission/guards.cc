#include "server/rpc/admission/guards.h"

#include <grpc/grpc.h>

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/rpc/admission/call_gate.h"

namespace warpfold {
namespace {

namespace hooks = grpc::experimental;

// Ends its call if `check` fails, once the headers are there. `check` lives as long as the call.
class Checkpoint final : public hooks::Interceptor {
 public:
  Checkpoint(grpc::ServerContextBase& context, std::function<absl::Status()> check)
      : context_(context), check_(std::move(check)) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      if (const absl::Status status = check_(); !status.ok()) {
        grpc_call_cancel_with_status(context_.c_call(),
                                     static_cast<grpc_status_code>(status.code()),
                                     std::string(status.message()).c_str(), nullptr);
      }
    }
    batch->Proceed();
  }

 private:
  grpc::ServerContextBase& context_;
  const std::function<absl::Status()> check_;
};

// Puts a Checkpoint in each call whose method starts with `prefix`.
class MethodGuard final : public hooks::ServerInterceptorFactoryInterface {
 public:
  using MakeCheck = std::function<std::function<absl::Status()>(grpc::ServerContextBase&)>;

  MethodGuard(std::string_view prefix, MakeCheck make_check)
      : prefix_(prefix), make_check_(std::move(make_check)) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    if (!std::string_view(call->method()).starts_with(prefix_)) return nullptr;
    return new Checkpoint(*call->server_context(), make_check_(*call->server_context()));
  }

 private:
  const std::string_view prefix_;
  const MakeCheck make_check_;
};

}  // namespace

Guard GuardReflection(const CallGate& gate) {
  return std::make_unique<MethodGuard>("/grpc.reflection.", [&gate](auto& context) {
    return [&gate, &context] { return gate.Authenticate(context).status(); };
  });
}

Guard LimitWatchers(int64_t most) {
  // The count is shared, because a call can outlive the server.
  const auto watchers = std::make_shared<std::atomic<int64_t>>();
  return std::make_unique<MethodGuard>("/grpc.health.v1.Health/Watch", [=](auto& /*context*/) {
    const bool fits = ++*watchers <= most;
    const std::shared_ptr<void> counted(nullptr, [watchers](void*) { --*watchers; });
    return [counted, fits, most] {
      if (fits) return absl::OkStatus();
      return absl::ResourceExhaustedError(
          absl::StrCat("this port has its ", most, " health watchers"));
    };
  });
}

}  // namespace warpfold
