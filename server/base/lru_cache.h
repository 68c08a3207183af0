// A map from text to values that drops the least recently used ones when it is full.
#pragma once

#include <cstdint>
#include <iterator>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace warpfold {

// `Value` should be cheap to copy, as a shared pointer is. Safe to share between threads.
template <typename Value>
class LruCache {
 public:
  // It holds at most `most_entries`, whose weights add up to at most `most_weight`.
  LruCache(int64_t most_entries, int64_t most_weight)
      : most_entries_(most_entries), most_weight_(most_weight) {}

  // Finding an entry counts as using it.
  std::optional<Value> Find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Does nothing if the key is there already. Gives the number of entries that it dropped.
  int64_t Insert(std::string key, Value value, int64_t weight) {
    std::list<Entry> dropped;  // Destroying a value can be slow, so it happens outside the lock.
    const std::lock_guard lock(mutex_);
    if (by_key_.contains(key)) return 0;
    entries_.push_front({std::move(key), std::move(value), weight});
    by_key_.emplace(entries_.front().key, entries_.begin());
    weight_ += weight;
    while (std::ssize(entries_) > most_entries_ || weight_ > most_weight_) {
      weight_ -= entries_.back().weight;
      by_key_.erase(entries_.back().key);
      dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
    }
    return std::ssize(dropped);
  }

  int64_t size() const {
    const std::lock_guard lock(mutex_);
    return std::ssize(entries_);
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    int64_t weight = 0;
  };

  const int64_t most_entries_;
  const int64_t most_weight_;

  mutable std::mutex mutex_;  // Guards all that follows.
  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> by_key_;
  int64_t weight_ = 0;
};

}  // namespace warpfold
