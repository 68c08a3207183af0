#include "server/engine/streaming/receiver.h"

#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {

void Receiver::Gather(int tensor, std::string name, Memory into) {
  missing_bytes_ += into.bytes;
  gatherings_.emplace(tensor, Gathering{std::move(name), std::move(into)});
}

absl::Status Receiver::Receive(ChunkSource& source) {
  return Receive(source, nullptr, [](const Block&) { return absl::OkStatus(); });
}

absl::Status Receiver::Receive(ChunkSource& source, StreamSplitter* splitter,
                               absl::FunctionRef<absl::Status(const Block&)> visit) {
  const auto drain = [&] {
    if (splitter == nullptr) return absl::OkStatus();
    while (const std::optional<Block> block =
               missing_bytes_ == 0 ? splitter->Next() : std::nullopt) {
      WF_RETURN_IF_ERROR(visit(*block));
    }
    return splitter->Keep();
  };

  std::vector<int> send_first;
  send_first.reserve(gatherings_.size());
  for (const auto& [tensor, gathering] : gatherings_) send_first.push_back(tensor);
  WF_RETURN_IF_ERROR(dispatcher_.Wait());
  WF_RETURN_IF_ERROR(source.Accept(send_first));
  while (true) {
    WF_ASSIGN_OR_RETURN(const std::optional<Chunk> chunk, source.Next());
    if (!chunk) break;
    const bool split = splitter != nullptr && splitter->Splits(chunk->tensor);
    WF_RETURN_IF_ERROR(split ? splitter->Add(chunk->tensor, chunk->bytes) : CopyGathered(*chunk));
    WF_RETURN_IF_ERROR(drain());
    if (!chunk->more_at_hand) WF_RETURN_IF_ERROR(dispatcher_.Wait());
  }

  for (const auto& [tensor, gathering] : gatherings_) {
    if (gathering.received < gathering.into.bytes) {
      return Invalid(gathering.name, " ended after ", gathering.received, " of its ",
                     gathering.into.bytes, " bytes");
    }
  }
  if (splitter != nullptr) WF_RETURN_IF_ERROR(splitter->End());
  WF_RETURN_IF_ERROR(drain());
  return dispatcher_.Wait();
}

absl::Status Receiver::CopyGathered(const Chunk& chunk) {
  const auto found = gatherings_.find(chunk.tensor);
  if (found == gatherings_.end()) {
    return Invalid("a chunk is for tensor ", chunk.tensor, ", which is not streamed");
  }
  auto& [name, into, received] = found->second;
  const int64_t size = std::ssize(chunk.bytes);
  if (size > into.bytes - received) {
    return Invalid(name, " was sent more than its ", into.bytes, " bytes");
  }
  WF_RETURN_IF_ERROR(
      dispatcher_.Copy(Memory::OnHost(chunk.bytes.data(), size), into.Slice(received, size)));
  received += size;
  missing_bytes_ -= size;
  return absl::OkStatus();
}

}  // namespace warpfold
