// Short ways to put data on an engine, stream it in, and read it back.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/devices/fixture.h"

namespace warpfold::test {

// A caller who sends chunks that were made beforehand, and then ends with `ending`.
class Feed : public ChunkSource {
 public:
  Feed() = default;
  explicit Feed(const Tensor& only) { Add(0, only.bytes); }

  void Add(int tensor, std::string bytes) { chunks_.emplace_back(tensor, std::move(bytes)); }

  absl::Status Accept(std::span<const int> first) override;
  absl::StatusOr<std::optional<Chunk>> Next() override;

  std::function<void()> meanwhile;  // Runs after the go-ahead, before the first chunk.
  absl::Status ending;
  bool accepted = false;
  std::vector<int> send_first;

 private:
  std::deque<std::pair<int, std::string>> chunks_;
  std::string current_;
};

// An engine on OpenDevices(). Its calls that give plain values end the program if they fail.
struct DataEngine {
  explicit DataEngine(EngineOptions options = {});

  absl::StatusOr<TensorInfo> Put(const Operand& tensor, const Destination& destination);
  TensorInfo Store(const std::string& name, const Tensor& tensor, Destination options = {});
  Tensor Fetch(const ResidentView& view);
  std::vector<double> Read(const ResidentView& view);

  // ReduceStream, with the results read into the reply.
  absl::StatusOr<Reply> Stream(const ReduceRequest& request, ChunkSource& source);

  int64_t ResidentBytes() const;

  Metrics metrics;
  Engine engine;
};

// One that allows shared memory, for the tests that need no limits of their own. It has no tensors.
DataEngine& SharedDataEngine();

Destination To(Destination::Kind kind, ResidentView target = {});

// The same elements, dense and row-major.
Tensor Densified(const Tensor& tensor);

Tensor ReadAll(TensorType type, const TensorReader& reader);

// A dense tensor's elements, and those of each of a reply's results one after another.
std::vector<double> Numbers(const Tensor& tensor);
std::vector<double> Numbers(const absl::StatusOr<Reply>& reply);

}  // namespace warpfold::test
