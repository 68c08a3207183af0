#include "server/device/compile_queue.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/reason.h"

namespace warpfold {
namespace {

absl::Status Ended() { return absl::CancelledError("the call ended before it ran"); }

}  // namespace

CompileQueue::CompileQueue(int64_t threads, int64_t most_jobs, Metrics& metrics)
    : most_jobs_(most_jobs), metrics_(metrics) {
  for (int64_t k = 0; k < threads; ++k) {
    threads_.emplace_back([this](const std::stop_token& closing) { Work(closing); });
  }
}

CompileQueue::Product CompileQueue::Await(const std::string& key, absl::FunctionRef<Job()> make_job,
                                          const std::stop_token& stop) {
  if (stop.stop_requested()) return Ended();
  std::shared_ptr<Order> order;  // It may hold a kernel, which must be freed outside the lock.
  std::unique_lock lock(mutex_);
  if (const auto found = orders_.find(key); found != orders_.end()) {
    order = found->second;
  } else if (std::ssize(orders_) >= most_jobs_) {
    return Failure(Reason::kOverloaded, "the request needs a new kernel, and ", most_jobs_,
                   " are compiling or waiting to, which is the limit (--max-compiles)");
  } else {
    order = orders_[key] = std::make_shared<Order>(Order{key, make_job()});
    waiting_.push_back(order);
    metrics_.SetCompilesInFlight(std::ssize(orders_));
    queued_.notify_one();
  }

  ++order->waiters;
  if (finished_.wait(lock, stop, [&] { return order->product.has_value(); })) {
    return *order->product;
  }
  if (--order->waiters == 0 && waiting_.remove(order) > 0) Forget(*order);
  return Ended();
}

void CompileQueue::Work(const std::stop_token& closing) {
  while (true) {
    std::shared_ptr<Order> order;
    std::unique_lock lock(mutex_);
    if (!queued_.wait(lock, closing, [this] { return !waiting_.empty(); })) return;
    order = std::move(waiting_.front());
    waiting_.pop_front();

    lock.unlock();
    Product product = order->job();
    lock.lock();

    order->product = std::move(product);
    Forget(*order);
    finished_.notify_all();
  }
}

void CompileQueue::Forget(const Order& order) {
  orders_.erase(order.key);
  metrics_.SetCompilesInFlight(std::ssize(orders_));
}

}  // namespace warpfold
