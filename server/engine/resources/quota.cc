#include "server/engine/resources/quota.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

}  // namespace

Quota::Quota(const std::string& space, const ManagedDevices& devices)
    : total_(kNoLimit, {absl::StrCat("the quota of namespace ", Quoted(space)), "resident tensors",
                        "resident= in --token-file"}) {
  for (const ManagedDevice& device : devices)
    by_device_.try_emplace(&device, kNoLimit, Budget::Refusal());
}

absl::StatusOr<DeviceTensor> Quota::Allocate(ManagedDevice& device, TensorType type,
                                             int64_t capacity) {
  const int64_t bytes = ResidentCharge(std::max(BytesOf(type), capacity));
  std::vector<Charge> charges;
  WF_RETURN_IF_ERROR(charges.emplace_back(total_).Grow(bytes));
  WF_ASSIGN_OR_RETURN(DeviceTensor tensor,
                      DeviceTensor::Allocate(device, Pool::kResident, std::move(type), capacity));
  charges.emplace_back(by_device_.at(&device)).Set(bytes);
  AllocationOf(tensor.memory)->quota = std::move(charges);
  return tensor;
}

std::optional<int64_t> Quota::limit() const {
  const int64_t bytes = total_.limit();
  return bytes == kNoLimit ? std::nullopt : std::optional(bytes);
}

void Quota::SetLimit(std::optional<int64_t> bytes) { total_.SetLimit(bytes.value_or(kNoLimit)); }

}  // namespace warpfold
