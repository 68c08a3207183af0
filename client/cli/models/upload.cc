#include "client/cli/models/upload.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/cli/models/ranking.h"
#include "client/cli/models/sweep.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

// The server's rule, checked here so that a model is not left half stored. An empty name would have
// the server pick one.
absl::Status CheckName(const std::string& name) {
  constexpr size_t kLongest = 256;
  if (!name.empty() && name.size() <= kLongest && std::ranges::none_of(name, absl::ascii_iscntrl)) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(name), " cannot name a resident tensor, which takes from 1 to ", kLongest,
                 " bytes and no control characters; leave it out with --only");
}

}  // namespace

absl::StatusOr<TensorInfo> PutInput(const Client& client, const Input& input,
                                    const Destination& destination, const CallOptions& call) {
  Outgoing outgoing;
  const Operand tensor = outgoing.Add(input);
  if (outgoing.sources().empty()) return client.Put(tensor, destination, call);
  return client.PutFrom(std::get<Streamed>(tensor), outgoing.sources().front(), destination, call);
}

absl::StatusOr<Upload> PutModel(const Client& client, const Model& model,
                                const Destination& destination, const CallOptions& call) {
  const std::string& prefix = destination.target.name;
  for (const StoredTensor& tensor : model.tensors) {
    WF_RETURN_IF_ERROR(CheckName(prefix + tensor.key));
  }

  std::mutex mutex;
  Upload upload;  // Guarded by mutex.
  const auto handle = [&](size_t first, size_t end, const CallOptions& watched) -> absl::Status {
    for (const StoredTensor& tensor : std::span(model.tensors).subspan(first, end - first)) {
      WF_ASSIGN_OR_RETURN(const Contents contents, tensor.read());
      if (!contents.unreadable.ok()) {
        const std::lock_guard lock(mutex);
        upload.skipped.push_back({tensor.key, std::string(contents.unreadable.message())});
        continue;
      }
      Destination named = destination;
      named.target.name += tensor.key;
      WF_ASSIGN_OR_RETURN(TensorInfo info,
                          Within("tensor " + Quoted(tensor.key),
                                 PutInput(client, {contents.array}, named, watched)));
      const std::lock_guard lock(mutex);
      upload.tensors.push_back(std::move(info));
    }
    return absl::OkStatus();
  };
  const absl::Status status = Sweep(ItemsOf(model.tensors), call, handle);
  if (!status.ok() && upload.tensors.empty()) return status;
  WF_RETURN_IF_ERROR(Within(absl::StrCat("stopped after ", upload.tensors.size(), " of ",
                                         model.tensors.size(), " tensors, which stay"),
                            status));
  SortByName(upload.tensors);
  SortByName(upload.skipped);
  return upload;
}

}  // namespace warpfold::cli
