// The coroutine in which each call is written, once, for both its blocking and its async form.
//
// GCC 12 miscompiles a co_await in a condition, and an aggregate temporary in a co_await's operand.
// So each co_await is a statement or an initialiser of its own, and is given named values.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "common/status.h"

// As in common/status.h, for the body of a Task.
#define WF_CO_RETURN_IF_ERROR(...)                \
  do {                                            \
    const absl::Status wf_status = (__VA_ARGS__); \
    if (!wf_status.ok()) co_return wf_status;     \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define WF_CO_ASSIGN_OR_RETURN_AS(holder, target, ...) \
  auto holder = (__VA_ARGS__);                         \
  if (!holder.ok()) co_return holder.status();         \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define WF_CO_ASSIGN_OR_RETURN(target, ...) \
  WF_CO_ASSIGN_OR_RETURN_AS(WF_UNIQUE_NAME(wf_result_, __COUNTER__), target, __VA_ARGS__)

namespace warpfold::internal {

// Starts when it is awaited. What it takes by reference must last until it ends.
template <typename T>
class [[nodiscard]] Task {
 public:
  using Value = T;

  struct promise_type {  // NOLINT(readability-identifier-naming): the language fixes the name.
    struct ResumeWaiter : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> ended) noexcept {
        return ended.promise().waiter;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    ResumeWaiter final_suspend() noexcept { return {}; }
    void return_value(T result) { value.emplace(std::move(result)); }
    void unhandled_exception() { exception = std::current_exception(); }

    std::coroutine_handle<> waiter = std::noop_coroutine();
    std::optional<T> value;
    std::exception_ptr exception;  // From an allocation, or from a caller's function.
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> waiter) {
    handle_.promise().waiter = waiter;
    return handle_;
  }
  T await_resume() {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
    return *std::move(handle_.promise().value);
  }

  // Runs the task from outside a coroutine. `advance` waits for something that resumes it.
  template <typename Advance>
  T Run(Advance advance) && {
    for (handle_.resume(); !handle_.done();) advance();
    return await_resume();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

template <typename T>
using TaskOr = Task<absl::StatusOr<T>>;

}  // namespace warpfold::internal
