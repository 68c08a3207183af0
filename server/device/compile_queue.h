// The threads that compile, and the bounded queue of work for them.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/metrics/metrics.h"

namespace warpfold {

// Safe to share between threads.
class CompileQueue {
 public:
  // Jobs with one key make one type of thing.
  using Product = absl::StatusOr<std::shared_ptr<const void>>;
  using Job = std::function<Product()>;

  // At most `most_jobs` wait or run at once.
  CompileQueue(int64_t threads, int64_t most_jobs, Metrics& metrics);

  // Waits for the jobs that have started. Nobody may be in Await.
  void Close() { threads_.clear(); }

  // Joins the job for `key`, or else queues the one that `make_job` gives, and waits for it. A stop
  // ends the wait. A job that has started then runs on, so it must own all that it uses; one that
  // has not is dropped with its last waiter.
  Product Await(const std::string& key, absl::FunctionRef<Job()> make_job,
                const std::stop_token& stop);

 private:
  struct Order {
    std::string key;
    Job job;
    int64_t waiters = 0;
    std::optional<Product> product;
  };

  void Work(const std::stop_token& closing);
  void Forget(const Order& order);  // Needs the mutex.

  const int64_t most_jobs_;
  Metrics& metrics_;

  std::mutex mutex_;  // Guards the orders, and all that is in them.
  std::unordered_map<std::string, std::shared_ptr<Order>> orders_;  // Waiting or running.
  std::list<std::shared_ptr<Order>> waiting_;                       // In order of arrival.
  std::condition_variable_any queued_;
  std::condition_variable_any finished_;
  std::vector<std::jthread> threads_;
};

}  // namespace warpfold
