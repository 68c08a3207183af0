// Any request must be refused clearly and change nothing, or touch only memory that is its own.
// The first byte picks the method and the kind of device; the rest is the message.

#include <fcntl.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "proto/reply_codec.h"
#include "proto/request_codec.h"
#include "server/engine/engine.h"
#include "server/rpc/options.h"
#include "server/rpc/service/wire.h"
#include "tests/fuzz/bounds_device.h"
#include "tests/fuzz/mutate_message.h"
#include "tests/fuzz/request_seeds.h"
#include "tests/fuzz/target.h"

namespace warpfold::fuzz {
namespace {

using google::protobuf::Message;

constexpr int64_t kRegionBytes = 256;
constexpr std::array<std::byte, 96> kZeros = {};

const std::string kRegion = absl::StrCat("warpfold-fuzz-", getpid());

// Sends zeros for the streamed tensors in turn, in pieces that split elements. One of unknown
// length gets three rows, and a long one is cut short.
class Zeros : public ChunkSource {
 public:
  void Add(int tensor, const Operand& operand) {
    constexpr double kMostBytes = 1000;
    const auto* streamed = std::get_if<Streamed>(&operand);
    if (streamed == nullptr) return;
    double bytes = SizeOf(streamed->dtype);
    for (const int64_t extent : streamed->shape) {
      bytes = std::min(bytes * (extent < 0 ? 3 : static_cast<double>(extent)), kMostBytes);
    }
    left_[tensor] = static_cast<size_t>(bytes);
  }

  absl::Status Accept(std::span<const int> /*send_first*/) override { return absl::OkStatus(); }

  absl::StatusOr<std::optional<Chunk>> Next() override {
    std::erase_if(left_, [](const auto& entry) { return entry.second == 0; });
    if (left_.empty()) return std::nullopt;
    auto& [tensor, left] = *std::next(left_.begin(), turn_++ % std::ssize(left_));
    piece_ = std::vector<std::byte>(std::min<size_t>(left, 75));
    left -= piece_.size();
    return Chunk{tensor, piece_};
  }

 private:
  std::map<int, size_t> left_;
  int64_t turn_ = 0;
  std::vector<std::byte> piece_;
};

// Two devices with memory of their own and the widest limits, or two that read the host's.
Engine& MakeEngine(bool host) {
  Metrics& metrics = *new Metrics;
  std::vector<std::unique_ptr<Device>> devices;
  for (const char* name : {"first", "second"}) devices.push_back(MakeBoundsDevice(name, host));
  EngineOptions options = {
      .device_memory = 1 << 20, .block_bytes = 64, .allow_shared_memory = true};
  if (!host) {
    options.max_elements = kMaxElements;
    options.max_compute_seconds = 1e15;
  }
  Engine& engine = *new Engine(std::move(devices), metrics, options);

  const int file = shm_open(kRegion.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  Require(ftruncate(file, kRegionBytes) == 0, "a region can be made");
  const absl::Status registered = engine.RegisterRegion(kRegion).status();
  shm_unlink(kRegion.c_str());
  close(file);
  Require(registered.ok(), registered.ToString());
  return engine;
}

// Points a view of "shared" at this process's region. Gives whether it stays within it, which ASan
// cannot tell of mapped pages.
bool Share(Operand& operand) {
  auto* view = std::get_if<SharedView>(&operand);
  if (view == nullptr || view->region != "shared") return true;
  view->region = kRegion;
  const Layout& layout = view->layout;
  if (std::ranges::count(layout.shape, 0) > 0) return true;
  if (!ElementCount(layout.shape).ok()) return false;
  const std::vector<int64_t> strides = StridesOf(layout);
  if (strides.size() != layout.shape.size()) return false;
  long double lowest = layout.offset;
  long double highest = lowest;
  for (size_t k = 0; k < strides.size(); ++k) {
    (strides[k] < 0 ? lowest : highest) += (layout.shape[k] - 1.0L) * strides[k];
  }
  return view->byte_offset + lowest * SizeOf(view->dtype) >= 0 &&
         view->byte_offset + (highest + 1) * SizeOf(view->dtype) <= kRegionBytes;
}

bool Share(ReduceRequest& request) {
  bool inside = true;
  ForEachOperand(request, [&](Operand& operand, int) { inside &= Share(operand); });
  return inside;
}

absl::Status ReadEnd(const TensorReader& reader) {
  std::vector<std::byte> end(std::min<int64_t>(reader.bytes, 100));
  return end.empty() ? absl::OkStatus() : reader.read(reader.bytes - std::ssize(end), end);
}

absl::Status Reduce(Engine& engine, const v1::ReduceRequest& message) {
  WF_ASSIGN_OR_RETURN(codec::ReduceCall call, codec::Decode(message));
  const bool inside = Share(call.request);
  std::optional<absl::StatusOr<Reply>> brief = engine.ReduceIfBrief(call.request);
  WF_ASSIGN_OR_RETURN(Reply reply, brief ? *std::move(brief) : engine.Reduce(call.request));
  Require(inside, "a view stays within its region");
  v1::ReduceResponse response;
  codec::Encode(std::move(reply), call.result_form, response);
  return absl::OkStatus();
}

absl::Status ReduceStream(Engine& engine, const v1::ReduceRequest& message) {
  WF_ASSIGN_OR_RETURN(codec::ReduceCall call, codec::Decode(message));
  const bool inside = Share(call.request);
  Zeros zeros;
  ForEachOperand(call.request,
                 [&](const Operand& operand, int number) { zeros.Add(number, operand); });
  WF_ASSIGN_OR_RETURN(const StreamedReply reply, engine.ReduceStream(call.request, zeros));
  Require(inside, "a view stays within its region");
  for (const TensorReader& result : reply.results) WF_RETURN_IF_ERROR(ReadEnd(result));
  return absl::OkStatus();
}

// Fails if every step does.
absl::Status Batch(Engine& engine, const v1::BatchRequest& message) {
  WF_ASSIGN_OR_RETURN(codec::BatchCall call, codec::Decode(message));
  std::vector<bool> inside;
  inside.reserve(call.steps.size());
  for (auto& step : call.steps) inside.push_back(step.ok() && Share(*step));
  WF_ASSIGN_OR_RETURN(const auto replies, engine.Batch(call.steps));
  absl::Status verdict = Invalid("no step ran");
  for (size_t k = 0; k < replies.size(); ++k) {
    if (replies[k].ok()) {
      Require(inside[k], "a view stays within its region");
      verdict = absl::OkStatus();
    } else {
      RequireClearRefusal(replies[k].status());
    }
  }
  return verdict;
}

absl::Status Explain(Engine& engine, const v1::ExplainRequest& message) {
  WF_ASSIGN_OR_RETURN(ExplainSpec spec, codec::Decode(message));
  spec.listing = Listing::kNone;  // A listing takes as long as hundreds of requests.
  return engine.Explain(spec).status();
}

absl::Status Put(Engine& engine, const v1::PutRequest& message) {
  WF_ASSIGN_OR_RETURN(codec::PutCall call, codec::Decode(message));
  const bool inside = Share(call.tensor);
  Zeros zeros;
  zeros.Add(0, call.tensor);
  WF_RETURN_IF_ERROR(engine.Put(call.tensor, call.destination, zeros).status());
  Require(inside, "a view stays within its region");
  return absl::OkStatus();
}

absl::Status Get(Engine& engine, const v1::GetRequest& message) {
  WF_ASSIGN_OR_RETURN(const ResidentView tensor, codec::Decode(message.tensor()));
  WF_ASSIGN_OR_RETURN(const Download download, engine.Get(tensor));
  return ReadEnd(download.elements);
}

absl::Status Reshape(Engine& engine, const v1::ReshapeRequest& message) {
  WF_ASSIGN_OR_RETURN(const ResidentView tensor, codec::Decode(message.tensor()));
  return engine.Reshape(tensor, {message.shape().begin(), message.shape().end()}).status();
}

absl::Status Drop(Engine& engine, const v1::DropRequest& message) {
  WF_ASSIGN_OR_RETURN(const ResidentView tensor, codec::Decode(message.tensor()));
  return engine.Drop(tensor);
}

struct Handler {
  std::unique_ptr<Message> (*make)();
  absl::Status (*call)(Engine&, const Message&);
};

template <typename Request, absl::Status (*kCall)(Engine&, const Request&)>
constexpr Handler kHandler = {
    []() -> std::unique_ptr<Message> { return std::make_unique<Request>(); },
    [](Engine& engine, const Message& m) { return kCall(engine, static_cast<const Request&>(m)); }};

constexpr std::array<Handler, kMethods> kHandlers = {
    kHandler<v1::ReduceRequest, Reduce>,   kHandler<v1::ReduceRequest, ReduceStream>,
    kHandler<v1::BatchRequest, Batch>,     kHandler<v1::ExplainRequest, Explain>,
    kHandler<v1::PutRequest, Put>,         kHandler<v1::GetRequest, Get>,
    kHandler<v1::ReshapeRequest, Reshape>, kHandler<v1::DropRequest, Drop>};

const Handler& HandlerOf(uint8_t first_byte) { return kHandlers[first_byte % kMethods]; }

// In two slices, as if it had come in two frames.
grpc::ByteBuffer Frames(std::string_view bytes) {
  const size_t half = bytes.size() / 2;
  const std::array slices = {grpc::Slice(bytes.data(), half),
                             grpc::Slice(bytes.data() + half, bytes.size() - half)};
  return {slices.data(), slices.size()};
}

// Null if it is malformed.
std::unique_ptr<Message> Parse(std::string_view input) {
  if (input.empty()) return nullptr;
  const google::protobuf::LogSilencer quiet;
  std::unique_ptr<Message> message = HandlerOf(input[0]).make();
  MessageMemory budget({.message_memory = 1 << 20});
  MessageCharge memory(budget, kDefaultNamespace);
  return wire::Parse(Frames(input.substr(1)), *message, &memory).ok() ? std::move(message)
                                                                      : nullptr;
}

// The server reads a stream's chunks with a scanner of its own.
void CompareScanners(std::string_view bytes) {
  const google::protobuf::LogSilencer quiet;
  grpc::ByteBuffer frames = Frames(bytes);
  const absl::StatusOr<wire::Envelope> envelope = wire::Open(frames, *v1::PutRequest::descriptor());
  v1::PutRequest message;
  if (!envelope.ok() || !message.ParseFromString(std::string(bytes))) return;
  std::string data;
  for (const std::span<const std::byte> piece : envelope->pieces) {
    data.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  Require(
      data == message.chunk().data() && envelope->tensor.value_or(0) == message.chunk().tensor(),
      "the server and protobuf find the same chunk");
}

std::map<std::string, uint64_t> Versions(const Engine& engine) {
  std::map<std::string, uint64_t> versions;
  for (const TensorInfo& tensor : engine.List("", "", SIZE_MAX)) {
    versions[tensor.name] = tensor.version;
  }
  return versions;
}

bool Run(std::string_view input) {
  static const std::array kEngines = {&MakeEngine(false), &MakeEngine(true)};
  if (!input.empty()) CompareScanners(input.substr(1));
  const std::unique_ptr<Message> message = Parse(input);
  if (message == nullptr) return false;
  Engine& engine = *kEngines[static_cast<uint8_t>(input[0]) / kMethods % 2];
  Zeros unused;
  for (const auto& [name, device] : {std::pair("t", "first"), {"u", "second"}}) {
    Must(engine.Put(TensorView{DType::kF32, {{4, 6}}, kZeros},
                    {Destination::kStore, {name}, {}, device, {}, 8}, unused));
  }

  const auto before = Versions(engine);
  const absl::Status status = HandlerOf(input[0]).call(engine, *message);
  if (!status.ok()) {
    RequireClearRefusal(status);
    Require(Versions(engine) == before, "a refused call changes nothing");
  }

  // One whose time to live has just ended is NOT_FOUND.
  for (const auto& [name, version] : Versions(engine)) engine.Drop({name}).IgnoreError();
  return status.ok();
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const auto& [method, text] : kRequestSeeds) {
    const std::unique_ptr<Message> message = kHandlers[method].make();
    Require(google::protobuf::TextFormat::ParseFromString(text, message.get()), text);
    for (const int engine : {0, 1}) {
      seeds.push_back(static_cast<char>(engine * kMethods + method) + message->SerializeAsString());
    }
  }
  return seeds;
}

void Mutate(std::string& input, Random& random) {
  static const std::vector<std::string> kWords = [] {
    std::vector<std::string> words = {"",      "t",      "u", "new",   "shared", "first", "second",
                                      "a\n\1", "sm_100", "x", "y * i", "z > 0",  "s",     "c"};
    for (const OperationInfo& operation : Engine::Operations()) words.push_back(operation.name);
    return words;
  }();
  if (const std::unique_ptr<Message> message = Parse(input)) {
    MutateMessage(*message, kWords, random);
    input = input[0] + message->SerializeAsString();
  }
}

}  // namespace

const Target kTarget = {Seeds, Run, Mutate};

}  // namespace warpfold::fuzz
