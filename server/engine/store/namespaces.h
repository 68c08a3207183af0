// The store of each namespace.
#pragma once

#include <cstdint>
#include <map>
#include <shared_mutex>
#include <string>

#include "server/engine/store/store.h"

namespace warpfold {

// Safe to share between threads.
class Namespaces {
 public:
  // The arguments must outlive it, and the devices be complete before the first StoreOf.
  Namespaces(ManagedDevices& devices, Metrics& metrics);

  // Makes an empty store if there is none. It lasts as long as this does.
  Store& StoreOf(const std::string& name);

  // As in Engine.
  void SetQuotas(const std::map<std::string, int64_t>& bytes_by_namespace);

  // Comes before any call. The server counts as running from then on.
  void Attach(Persistence& persistence);

  // Comes after the last call, and before that persistence is destroyed.
  void StopReaping();

 private:
  StoreContext context_;
  std::shared_mutex mutex_;
  std::map<std::string, Store> stores_;  // Guarded by mutex_.
};

}  // namespace warpfold
