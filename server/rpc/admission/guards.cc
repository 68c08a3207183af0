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

class ReflectionGuard final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit ReflectionGuard(const CallGate& gate) : gate_(gate) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    if (!std::string_view(call->method()).starts_with("/grpc.reflection.")) return nullptr;
    grpc::ServerContextBase& context = *call->server_context();
    return new Checkpoint(context,
                          [this, &context] { return gate_.Authenticate(context).status(); });
  }

 private:
  const CallGate& gate_;
};

class WatcherLimit final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit WatcherLimit(int64_t most) : most_(most) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    if (std::string_view(call->method()) != "/grpc.health.v1.Health/Watch") return nullptr;
    const bool fits = ++*watchers_ <= most_;
    const std::shared_ptr<void> seat(nullptr, [watchers = watchers_](void*) { --*watchers; });
    return new Checkpoint(*call->server_context(), [seat, fits, most = most_] {
      if (fits) return absl::OkStatus();
      return absl::ResourceExhaustedError(
          absl::StrCat("this port has its ", most, " health watchers"));
    });
  }

 private:
  const int64_t most_;
  // A call can outlive the server.
  const std::shared_ptr<std::atomic<int64_t>> watchers_ = std::make_shared<std::atomic<int64_t>>();
};

}  // namespace

Guard GuardReflection(const CallGate& gate) { return std::make_unique<ReflectionGuard>(gate); }

Guard LimitWatchers(int64_t most) { return std::make_unique<WatcherLimit>(most); }

}  // namespace warpfold
