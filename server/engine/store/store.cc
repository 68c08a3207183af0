#include "server/engine/store/store.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/status.h"
#include "common/text.h"
#include "server/base/wait_limit.h"
#include "server/engine/store/persistence.h"

namespace warpfold {
namespace {

using Clock = ResidentTensor::Clock;

constexpr size_t kLongestName = 256;

absl::Status NoSuchTensor(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("this server has no tensor ", Quoted(name)));
}

bool Conflict(const Store::Needs& a, const Store::Needs& b) {
  return std::ranges::any_of(a, [&](const auto& need) {
    const auto other = b.find(need.first);
    if (other == b.end()) return false;
    const auto [weaker, stronger] = std::minmax(need.second, other->second);
    return stronger == Use::kMutate || weaker == Use::kReplace;
  });
}

}  // namespace

TensorInfo ResidentTensor::Describe() const {
  TensorInfo info = {name,    data.dtype, data.layout.shape, data.device()->name(),
                     version, id,         capacity_rows,     data.memory.bytes};
  info.persistent = persistent;
  info.server = server;
  if (expiry != Clock::time_point::max()) {
    info.ttl_seconds = std::max(std::chrono::duration<double>(expiry - Clock::now()).count(), 0.0);
  }
  return info;
}

absl::StatusOr<DeviceTensor> ResidentTensor::View(const std::optional<Layout>& view) const {
  if (!view) return data;
  absl::StatusOr<DeviceTensor> viewed = data.View(*view, BytesOf(data));
  if (viewed.ok()) return viewed;
  return Within(absl::StrCat("the view of ", Quoted(name)), viewed.status());
}

absl::Status CheckTensorName(const std::string& name) {
  if (name.empty() || name.size() > kLongestName ||
      std::ranges::any_of(name, absl::ascii_iscntrl)) {
    return Invalid("name is ", Quoted(name), "; it must have 1 to ", kLongestName,
                   " bytes, and no control characters");
  }
  return absl::OkStatus();
}

Store::Store(std::string name, StoreContext& context)
    : name_(std::move(name)),
      context_(context),
      quota_(name_, context.devices),
      reaper_([this](const std::stop_token& stop) { Reap(stop); }) {}

void Store::StopReaping() { reaper_ = {}; }

absl::StatusOr<Store::Claim> Store::Acquire(Needs needs, const std::stop_token& stop) {
  if (needs.empty()) return Claim(*this);
  std::unique_lock lock(mutex_);
  const auto ours = claims_.insert(claims_.end(), std::move(needs));
  if (released_.wait(lock, stop, [&] { return !Conflicts(*ours, ours); })) return Grant(ours);
  claims_.erase(ours);
  released_.notify_all();
  return absl::CancelledError("the call ended while it waited for a tensor");
}

std::optional<Store::Claim> Store::TryAcquire(const Needs& needs) {
  if (needs.empty()) return Claim(*this);
  const std::lock_guard lock(mutex_);
  if (Conflicts(needs, claims_.end())) return std::nullopt;
  return Grant(claims_.insert(claims_.end(), needs));
}

// With any claim before `end`.
bool Store::Conflicts(const Needs& needs, std::list<Needs>::iterator end) {
  return std::any_of(claims_.begin(), end,
                     [&](const Needs& other) { return Conflict(needs, other); });
}

Store::Claim Store::Grant(std::list<Needs>::iterator needs) {
  Claim claim(*this);
  for (const auto& [name, use] : *needs) {
    if (const ResidentTensor* tensor = Live(name)) claim.seen_.emplace(name, *tensor);
  }
  claim.needs_ = {&*needs, [this, needs](const Needs*) {
                    const std::lock_guard lock(mutex_);
                    claims_.erase(needs);
                    released_.notify_all();
                  }};
  return claim;
}

void Store::Stamp(std::span<ResidentTensor> tensors) {
  const std::lock_guard lock(mutex_);
  for (ResidentTensor& tensor : tensors) {
    tensor.version = NextVersion();
    if (tensor.id == 0) tensor.id = tensor.version;
    while (tensor.name.empty()) {
      const std::string name = absl::StrCat("tensor-", absl::Hex(NextVersion()));
      if (!tensors_.contains(name)) tensor.name = name;
    }
  }
}

void Store::Publish(std::span<ResidentTensor> tensors) {
  std::vector<Tensors::node_type> replaced;  // Freed outside the lock, as that can be slow.
  const std::lock_guard lock(mutex_);
  for (ResidentTensor& tensor : tensors) {
    tensor.server = context_.server;
    // One that was loaded may be from a time when the clock was ahead.
    last_version_ = std::max(last_version_, tensor.version);
    replaced.push_back(Remove(tensor.name));
    tensors_.emplace(tensor.name, tensor);
    if (tensor.expiry != Clock::time_point::max()) {
      expiries_.emplace(tensor.expiry, tensor.name);
      expiry_added_.notify_one();
    }
  }
  UpdateCount();
}

void Store::Erase(const std::string& name) {
  Tensors::node_type erased;
  const std::lock_guard lock(mutex_);
  erased = Remove(name);
  UpdateCount();
}

absl::StatusOr<TensorInfo> Store::Stat(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const ResidentTensor* tensor = Live(name);
  if (tensor == nullptr) return NoSuchTensor(name);
  TensorInfo info = tensor->Describe();
  info.running_spec = tensor->running_spec;
  return info;
}

std::vector<TensorInfo> Store::List(const std::string& prefix, const std::string& after,
                                    size_t most) const {
  std::vector<TensorInfo> page;
  const std::lock_guard lock(mutex_);
  for (auto next = after < prefix ? tensors_.lower_bound(prefix) : tensors_.upper_bound(after);
       next != tensors_.end() && next->first.starts_with(prefix) && page.size() < most; ++next) {
    if (next->second.expiry > Clock::now()) page.push_back(next->second.Describe());
  }
  return page;
}

const ResidentTensor* Store::Live(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() && found->second.expiry > Clock::now() ? &found->second : nullptr;
}

// Nanoseconds of the wall clock, so that the next process starts past all of this one's versions.
uint64_t Store::NextVersion() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return last_version_ = std::max<uint64_t>(last_version_ + 1, now.count());
}

Store::Tensors::node_type Store::Remove(const std::string& name) {
  Tensors::node_type node = tensors_.extract(name);
  if (node) expiries_.erase({node.mapped().expiry, node.key()});
  return node;
}

void Store::UpdateCount() {
  const int64_t before = std::exchange(counted_, std::ssize(tensors_));
  if (counted_ == before) return;
  const std::lock_guard lock(context_.mutex);
  context_.tensors += counted_ - before;
  context_.metrics.SetResidentTensors(context_.tensors);
}

// Frees the memory of expired tensors. Lookups ignore those already.
void Store::Reap(const std::stop_token& stop) {
  const auto soonest = [this] {
    return expiries_.empty() ? Clock::time_point::max() : expiries_.begin()->first;
  };
  while (!stop.stop_requested()) {
    Tensors::node_type expired;
    std::unique_lock lock(mutex_);
    const Clock::time_point due = soonest();
    expiry_added_.wait_until(lock, stop, WaitLimit(due), [&] { return soonest() < due; });
    if (soonest() > Clock::now()) continue;
    expired = Remove(expiries_.begin()->second);
    UpdateCount();
    if (expired.mapped().persistent) context_.persistence->NoteExpired(*this, expired.key());
  }
}

const ResidentTensor* Store::Claim::Peek(const std::string& name) const {
  const auto found = seen_.find(name);
  return found == seen_.end() ? nullptr : &found->second;
}

absl::StatusOr<const ResidentTensor*> Store::Claim::Find(const ResidentView& reference) const {
  const ResidentTensor* tensor = Peek(reference.name);
  if (tensor == nullptr) {
    WF_RETURN_IF_ERROR(CheckTensorName(reference.name));
    return NoSuchTensor(reference.name);
  }
  if (reference.id != 0 && reference.id != tensor->id) {
    return absl::NotFoundError(absl::StrCat("tensor ", Quoted(reference.name), " with id ",
                                            reference.id, " is gone; another has its name now"));
  }
  return tensor;
}

absl::Status Store::Claim::CheckVersion(const std::string& name,
                                        std::optional<uint64_t> wanted) const {
  const ResidentTensor* tensor = Peek(name);
  if (!wanted || *wanted == (tensor == nullptr ? 0 : tensor->version)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "if_version is ", *wanted, " but tensor ", Quoted(name),
      tensor == nullptr ? " does not exist" : absl::StrCat(" has version ", tensor->version)));
}

}  // namespace warpfold
