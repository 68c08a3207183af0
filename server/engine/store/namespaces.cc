#include "server/engine/store/namespaces.h"

#include <mutex>
#include <optional>
#include <random>

namespace warpfold {
namespace {

uint64_t DrawServerId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

}  // namespace

Namespaces::Namespaces(ManagedDevices& devices, Metrics& metrics)
    : context_{devices, metrics, DrawServerId()} {}

Store& Namespaces::StoreOf(const std::string& name) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = stores_.find(name); found != stores_.end()) return found->second;
  }
  const std::lock_guard lock(mutex_);
  return stores_.try_emplace(name, name, context_).first->second;
}

void Namespaces::SetQuotas(const std::map<std::string, int64_t>& bytes_by_namespace) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, bytes] : bytes_by_namespace) {
    stores_.try_emplace(name, name, context_).first->second.quota().SetLimit(bytes);
  }
  for (auto& [name, store] : stores_) {
    if (!bytes_by_namespace.contains(name)) store.quota().SetLimit(std::nullopt);
  }
}

void Namespaces::Attach(Persistence& persistence) {
  context_.persistence = &persistence;
  context_.started = ResidentTensor::Clock::now();
}

void Namespaces::StopReaping() {
  const std::shared_lock lock(mutex_);
  for (auto& [name, store] : stores_) store.StopReaping();
}

}  // namespace warpfold
