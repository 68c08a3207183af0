#include "tests/devices/data_fixture.h"

#include "common/status.h"
#include "server/device/device.h"
#include "tests/reference/reduce.h"

namespace warpfold::test {

absl::Status Feed::Accept(std::span<const int> first) {
  accepted = true;
  send_first.assign(first.begin(), first.end());
  if (meanwhile) meanwhile();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Chunk>> Feed::Next() {
  // Spoiling the last chunk shows up an engine that still points into it.
  current_.assign(current_.size(), '\x7f');
  if (chunks_.empty()) {
    WF_RETURN_IF_ERROR(ending);
    return std::nullopt;
  }
  const int tensor = chunks_.front().first;
  current_ = std::move(chunks_.front().second);
  chunks_.pop_front();
  return Chunk{tensor, std::as_bytes(std::span(current_))};
}

DataEngine::DataEngine(EngineOptions options)
    : engine(OpenDevices(), metrics, std::move(options)) {}

absl::StatusOr<TensorInfo> DataEngine::Put(const Operand& tensor, const Destination& destination) {
  Feed nothing;
  return engine.Put(tensor, destination, nothing);
}

TensorInfo DataEngine::Store(const std::string& name, const Tensor& tensor, Destination options) {
  options.kind = Destination::kStore;
  options.target.name = name;
  if (options.device.empty()) options.device = engine.Devices().front().name;
  return Put(tensor.view(), options).value();
}

Tensor DataEngine::Fetch(const ResidentView& view) {
  const Download download = engine.Get(view).value();
  return ReadAll({download.info.dtype, {download.shape}}, download.elements);
}

std::vector<double> DataEngine::Read(const ResidentView& view) { return Numbers(Fetch(view)); }

absl::StatusOr<Reply> DataEngine::Stream(const ReduceRequest& request, ChunkSource& source) {
  WF_ASSIGN_OR_RETURN(StreamedReply streamed, engine.ReduceStream(request, source));
  for (size_t k = 0; k < streamed.results.size(); ++k) {
    Result& result = streamed.reply.results[k];
    if (!result.returned) continue;
    result.tensor = ReadAll({result.tensor.dtype, result.tensor.layout}, streamed.results[k]);
  }
  return std::move(streamed.reply);
}

int64_t DataEngine::ResidentBytes() const {
  int64_t bytes = 0;
  for (const DeviceInfo& device : engine.Devices()) bytes += device.resident_bytes;
  return bytes;
}

DataEngine& SharedDataEngine() {
  // Never destroyed: by then the driver's own exit handlers may have run.
  static auto* const shared = new DataEngine({.allow_shared_memory = true});
  for (const TensorInfo& tensor : shared->engine.List("", "", SIZE_MAX)) {
    shared->engine.Drop({tensor.name}).IgnoreError();
  }
  return *shared;
}

Destination To(Destination::Kind kind, ResidentView target) { return {kind, std::move(target)}; }

Tensor Densified(const Tensor& tensor) {
  Tensor dense = {tensor.dtype, {tensor.layout.shape}};
  const int size = SizeOf(tensor.dtype);
  for (const int64_t position : reference::Positions(tensor.layout)) {
    dense.bytes.append(tensor.bytes, position * size, size);
  }
  return dense;
}

Tensor ReadAll(TensorType type, const TensorReader& reader) {
  Tensor tensor = {type.dtype, std::move(type.layout), std::string(reader.bytes, '\0')};
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(tensor.bytes));
  const int64_t half = reader.bytes / 2;
  if (!reader.read(half, bytes.subspan(half)).ok() || !reader.read(0, bytes.first(half)).ok())
    std::abort();
  return tensor;
}

std::vector<double> Numbers(const Tensor& tensor) {
  std::vector<double> numbers;
  const DType part = PartOf(tensor.dtype);
  for (size_t at = 0; at < tensor.bytes.size(); at += SizeOf(part)) {
    numbers.push_back(ToDouble(ReadElement(part, &tensor.view().bytes[at])));
  }
  return numbers;
}

std::vector<double> Numbers(const absl::StatusOr<Reply>& reply) {
  std::vector<double> all;
  for (const Result& result : reply.value().results) {
    const std::vector<double> more = Numbers(result.tensor);
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

}  // namespace warpfold::test
