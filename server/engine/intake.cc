#include "server/engine/intake.h"

#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {

void Intake::Gather(int tensor, std::string name, Array into) {
  missing_bytes_ += into.bytes();
  gatherings_.emplace(tensor, Gathering{std::move(name), std::move(into)});
}

absl::Status Intake::Receive(Inflow& inflow) {
  return Receive(inflow, nullptr, [](const Slab&) { return absl::OkStatus(); });
}

absl::Status Intake::Receive(Inflow& inflow, Slabs* slabs,
                             absl::FunctionRef<absl::Status(const Slab&)> visit) {
  const auto drain = [&] {
    if (slabs == nullptr) return absl::OkStatus();
    while (const std::optional<Slab> slab = missing_bytes_ == 0 ? slabs->Next() : std::nullopt) {
      WF_RETURN_IF_ERROR(visit(*slab));
    }
    return slabs->Keep();
  };

  std::vector<int> send_first;
  send_first.reserve(gatherings_.size());
  for (const auto& [tensor, gathering] : gatherings_) send_first.push_back(tensor);
  WF_RETURN_IF_ERROR(inflow.Accept(send_first));
  while (true) {
    WF_ASSIGN_OR_RETURN(const std::optional<Chunk> chunk, inflow.Next());
    if (!chunk) break;
    const bool flows = slabs != nullptr && slabs->Flows(chunk->tensor);
    WF_RETURN_IF_ERROR(flows ? slabs->Add(chunk->tensor, chunk->bytes) : Store(*chunk));
    WF_RETURN_IF_ERROR(drain());
  }

  for (const auto& [tensor, gathering] : gatherings_) {
    if (gathering.received < gathering.into.bytes()) {
      return Invalid(gathering.name, " ended after ", gathering.received, " of its ",
                     gathering.into.bytes(), " bytes");
    }
  }
  if (slabs != nullptr) WF_RETURN_IF_ERROR(slabs->End());
  return drain();
}

absl::Status Intake::Store(const Chunk& chunk) {
  const auto found = gatherings_.find(chunk.tensor);
  if (found == gatherings_.end()) {
    return Invalid("a chunk is for tensor ", chunk.tensor, ", which is not streamed");
  }
  auto& [name, into, received] = found->second;
  const int64_t size = std::ssize(chunk.bytes);
  if (size > into.bytes() - received) {
    return Invalid(name, " was sent more than its ", into.bytes(), " bytes");
  }
  WF_RETURN_IF_ERROR(runner_.Move(Place::OnHost(chunk.bytes.data()), into.base + received, size));
  received += size;
  missing_bytes_ -= size;
  return absl::OkStatus();
}

}  // namespace warpfold
