#include "client/cli/models/upload.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <span>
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

// A tensor that has been read, and how far it has come.
struct Transfer {
  Array array;
  Destination destination;
  std::optional<TensorInfo> stored;
};

// A batch has no step that uploads, but taking the one row of x[None] copies x bit for bit. A
// transfer that fails in this way is left as it was.
void TryInOneBatch(const Client& client, std::span<Transfer> transfers, const CallOptions& call) {
  static constexpr std::array<int64_t, 1> kFirstRow = {0};
  std::vector<ReduceRequest> steps;
  for (const Transfer& transfer : transfers) {
    TensorView rows = transfer.array.view();
    rows.layout.strides = StridesOf(rows.layout);
    rows.layout.shape.insert(rows.layout.shape.begin(), 1);
    rows.layout.strides.insert(rows.layout.strides.begin(), 0);
    steps.push_back(TakeRequest(rows, View(kFirstRow, /*shape=*/{})));
    steps.back().destinations = {transfer.destination};
  }
  absl::StatusOr<BatchReply> replies = client.Batch(steps, call);
  for (size_t k = 0; replies.ok() && k < transfers.size(); ++k) {
    if ((*replies)[k].ok()) transfers[k].stored = std::move((*replies)[k]->results[0].resident);
  }
}

// What a batch has not stored goes by itself, which retries where it can and gives the real error.
// Only new tensors are batched, since sending one of those twice does no harm.
absl::Status Send(const Client& client, std::span<Transfer> transfers, const CallOptions& call) {
  if (transfers.size() > 1 && transfers.front().destination.kind == Destination::kStore) {
    TryInOneBatch(client, transfers, call);
  }
  for (Transfer& transfer : transfers) {
    if (transfer.stored) continue;
    WF_ASSIGN_OR_RETURN(transfer.stored,
                        Within("tensor " + Quoted(transfer.destination.target.name),
                               PutInput(client, {transfer.array}, transfer.destination, call)));
  }
  return absl::OkStatus();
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
    std::vector<Transfer> transfers;
    std::vector<Skipped> skipped;
    for (const StoredTensor& tensor : std::span(model.tensors).subspan(first, end - first)) {
      WF_ASSIGN_OR_RETURN(const Contents contents, tensor.read());
      if (contents.unreadable.ok()) {
        transfers.push_back({contents.array, destination});
        transfers.back().destination.target.name += tensor.key;
      } else {
        skipped.push_back({tensor.key, std::string(contents.unreadable.message())});
      }
    }
    const absl::Status sent = Send(client, transfers, watched);
    const std::lock_guard lock(mutex);
    upload.skipped.insert(upload.skipped.end(), skipped.begin(), skipped.end());
    for (Transfer& transfer : transfers) {
      if (transfer.stored) upload.tensors.push_back(*std::move(transfer.stored));
    }
    return sent;
  };
  absl::Status status = Sweep(ItemsOf(model.tensors), call, handle);
  if (!status.ok() && upload.tensors.empty()) return status;
  WF_RETURN_IF_ERROR(Within(absl::StrCat("stopped after ", upload.tensors.size(), " of ",
                                         model.tensors.size(), " tensors, which stay"),
                            status));
  SortByName(upload.tensors);
  SortByName(upload.skipped);
  return upload;
}

}  // namespace warpfold::cli
