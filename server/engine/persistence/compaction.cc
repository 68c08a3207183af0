#include "server/engine/persistence/compaction.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

#include "common/status.h"
#include "server/engine/disk/tensor_writer.h"
#include "server/engine/persistence/entries.h"

namespace warpfold {
namespace {

// Replaying a record takes about as long as loading this many more bytes.
constexpr int64_t kRecordCost = 4096;
constexpr int64_t kShortLogBytes = int64_t{1} << 20;

class Compaction {
 public:
  Compaction(disk::StateFolder& folder, Store& store, const std::string& name,
             const std::stop_token& stop)
      : folder_(folder),
        store_(store),
        name_(name),
        dispatcher_(std::numeric_limits<double>::max(), store.name(), stop) {}

  // ABORTED means that it is not needed.
  absl::Status Run() {
    WF_ASSIGN_OR_RETURN(const TensorType type, Begin());
    WF_ASSIGN_OR_RETURN(writer_, disk::TensorWriter::Create(folder_, type, buffers_));
    for (int64_t done = 0; done < BytesOf(type); done += buffer_.bytes) {
      const Memory block = buffer_.Slice(0, std::min(buffer_.bytes, BytesOf(type) - done));
      WF_RETURN_IF_ERROR(ReadBlock(done, block));
      WF_RETURN_IF_ERROR(writer_->AddElements(block.As()));
    }
    WF_RETURN_IF_ERROR(writer_->Sync().status());
    return Finish();
  }

 private:
  // Gives a claim under which the tensor has files, and the same ones as before.
  absl::StatusOr<Store::Claim> Acquire(Use use) {
    if (dispatcher_.stop().stop_requested()) return absl::AbortedError("the server is stopping");
    WF_ASSIGN_OR_RETURN(Store::Claim claim, store_.Acquire({{name_, use}}, dispatcher_.stop()));
    const ResidentTensor* tensor = claim.Peek(name_);
    if (tensor == nullptr || !tensor->files ||
        (start_ && tensor->files->number != start_->number)) {
      return absl::AbortedError("the tensor is gone");
    }
    return claim;
  }

  absl::StatusOr<TensorType> Begin() {
    WF_ASSIGN_OR_RETURN(const Store::Claim claim, Acquire(Use::kRead));
    const ResidentTensor& tensor = *claim.Peek(name_);
    start_ = *tensor.files;
    if (!NeedsCompaction(*start_)) return absl::AbortedError("the log is short");
    WF_ASSIGN_OR_RETURN(buffer_, tensor.data.device()->host().Allocate(disk::kRecordBytes));
    return TensorType(tensor.data);
  }

  absl::Status ReadBlock(int64_t offset, const Memory& into) {
    WF_ASSIGN_OR_RETURN(const Store::Claim claim, Acquire(Use::kRead));
    WF_RETURN_IF_ERROR(
        dispatcher_.Copy(claim.Peek(name_)->data.memory.Slice(offset, into.bytes), into));
    return dispatcher_.Wait();
  }

  absl::Status Finish() {
    WF_ASSIGN_OR_RETURN(const Store::Claim claim, Acquire(Use::kReplace));
    ResidentTensor tensor = *claim.Peek(name_);
    WF_RETURN_IF_ERROR(writer_->CopyRecords(*start_, *tensor.files, buffer_.As()));
    WF_ASSIGN_OR_RETURN(const disk::TensorFiles files, writer_->Sync());
    tensor.files = std::make_shared<const disk::TensorFiles>(files);
    WF_ASSIGN_OR_RETURN(const disk::Entry entry, EntryOf(store_, tensor));
    WF_RETURN_IF_ERROR(folder_.Commit({&entry, 1}, {}));
    writer_->Keep();
    store_.Publish({&tensor, 1});
    return absl::OkStatus();
  }

  disk::StateFolder& folder_;
  Store& store_;
  const std::string& name_;
  Budget& buffers_ = store_.context().devices.front().host().buffers();
  Memory buffer_;
  Dispatcher dispatcher_;
  std::optional<disk::TensorFiles> start_;
  std::unique_ptr<disk::TensorWriter> writer_;
};

}  // namespace

bool NeedsCompaction(const disk::TensorFiles& files) {
  return files.log.bytes + kRecordCost * files.log_records >
         std::max(files.elements.bytes, kShortLogBytes);
}

absl::Status Compact(disk::StateFolder& folder, Store& store, const std::string& name,
                     const std::stop_token& stop) {
  const absl::Status status = Compaction(folder, store, name, stop).Run();
  return absl::IsAborted(status) || absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace warpfold
