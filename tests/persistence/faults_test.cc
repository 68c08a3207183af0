// Runs one series of calls on a simulated disk, and cuts the power before each write, sync and
// rename. Then it runs them again for each of those operations, with that one failing.
//
// Of the failures it tries every WARPFOLD_FAULT_STRIDE-th, by default every 11th.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <thread>

#include "absl/strings/numbers.h"
#include "common/reason.h"
#include "server/cpu/cpu_device.h"
#include "server/engine/disk/backup.h"
#include "server/engine/engine.h"
#include "server/log/log.h"
#include "tests/persistence/simulated_disk.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

namespace fs = std::filesystem;

// One CPU for thousands of engines, which compiles each kernel once.
class SharedCpu : public Device {
 public:
  const DeviceInfo& info() const override { return cpu().info(); }
  const Compiler& compiler() const override { return cpu().compiler(); }
  DeviceUsage usage() const override { return cpu().usage(); }
  UsableMemory usable_memory() const override { return cpu().usable_memory(); }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return cpu().Allocate(bytes);
  }
  std::unique_ptr<Queue> LeaseQueue() override { return cpu().LeaseQueue(); }
  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    static std::mutex mutex;
    static auto& kernels = *new std::map<std::string, std::shared_ptr<const Kernel>>;
    const std::lock_guard lock(mutex);
    std::shared_ptr<const Kernel>& kernel = kernels[compiler().PlanTask(task).outline.key];
    if (kernel == nullptr) kernel = cpu().Load(task).value();
    return kernel;
  }

 private:
  static Device& cpu() {
    static Device* const device = OpenCpuDevice(1).value().release();
    return *device;
  }
};

absl::StatusOr<std::unique_ptr<Engine>> Start(const fs::path& state_dir) {
  static Metrics& metrics = *new Metrics;
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(std::make_unique<SharedCpu>());
  auto engine =
      std::make_unique<Engine>(std::move(devices), metrics, EngineOptions{.state_dir = state_dir});
  WF_RETURN_IF_ERROR(engine->LoadPersistent());
  return engine;
}

const Namespace kTeam = {"team"};

// A line for each tensor, with a hash of its elements.
struct State {
  std::string all;
  std::string persistent;
  std::string
      unversioned;  // The persistent ones, as another run of the same calls would have them.
};

State StateOf(Engine& engine) {
  State state;
  for (const Namespace& space : {Namespace(), kTeam}) {
    for (const TensorInfo& info : engine.List("", "", 100, space)) {
      const Download download = engine.Get({info.name}, {}, space).value();
      std::string bytes(download.elements.bytes, '\0');
      EXPECT_OK(download.elements.read(0, std::as_writable_bytes(std::span(bytes))));
      const std::string line =
          absl::StrCat(space.name, "/", info.name, " ", Name(info.dtype), ShapeToString(info.shape),
                       " of ", info.capacity_rows, info.ttl_seconds ? " with a ttl" : "",
                       engine.Stat(info.name, space)->running_spec ? " running " : " ",
                       std::hash<std::string>()(bytes));
      const std::string versioned =
          absl::StrCat(line, " version ", info.version, " id ", info.id, "\n");
      state.all += versioned;
      if (!info.persistent) continue;
      state.persistent += versioned;
      state.unversioned += line + "\n";
    }
  }
  return state;
}

// Counts up from `first`.
Tensor Numbers(const Shape& shape, int32_t first) {
  std::vector<int32_t> values(ElementCount(shape).value());
  std::iota(values.begin(), values.end(), first);
  return {DType::kI32, {shape}, {reinterpret_cast<const char*>(values.data()), 4 * values.size()}};
}

// Sends its bytes in two chunks.
class Halves : public ChunkSource {
 public:
  explicit Halves(std::span<const std::byte> bytes) : left_(bytes), half_(bytes.size() / 2 + 1) {}

  absl::Status Accept(std::span<const int>) override { return absl::OkStatus(); }
  absl::StatusOr<std::optional<Chunk>> Next() override {
    if (left_.empty()) return std::nullopt;
    const Chunk chunk = {0, left_.first(std::min(half_, left_.size()))};
    left_ = left_.subspan(chunk.bytes.size());
    return chunk;
  }

 private:
  std::span<const std::byte> left_;
  const size_t half_;
};

using Call = std::function<absl::Status(Engine&)>;

Destination Stored(const char* name, int64_t capacity = 0, bool persist = true) {
  return {
      .kind = Destination::kStore, .target = {name}, .capacity_rows = capacity, .persist = persist};
}

Call Put(const Tensor& tensor, const Destination& to, bool streamed = false,
         const Namespace& space = {}) {
  return [=](Engine& engine) {
    Halves source(tensor.view().bytes);
    const Operand operand =
        streamed ? Operand(Streamed{tensor.dtype, tensor.layout.shape}) : tensor.view();
    return engine.Put(operand, to, source, {}, space).status();
  };
}

// The least and the greatest of each column of 4 new rows.
Call Reduce(int32_t first, const std::vector<Destination>& to,
            const std::optional<RunningState>& running) {
  return [=](Engine& engine) {
    const Tensor x = Numbers({4, 3}, first);
    return engine
        .Reduce({.inputs = {x.view()},
                 .spec = {{{.op = "min"}, {.op = "max"}}, {{0}}},
                 .destinations = to,
                 .running = running})
        .status();
  };
}

Call Drop(const char* name) {
  return [=](Engine& engine) { return engine.Drop({name}); };
}

std::vector<Call> Calls() {
  using enum Destination::Kind;
  const Layout row = {{3}, {1}, 3};
  const Layout column = {{4}, {3}, 1};
  Destination expiring = Stored("a", 9);
  expiring.ttl_seconds = 1e6;
  return {
      Put(Numbers({4, 3}, 0), expiring),
      Put(Numbers({2, 3}, 100), Stored("a"), /*streamed=*/true, kTeam),
      Put(Numbers({2, 3}, 200), Stored("volatile", 0, /*persist=*/false)),
      Put(Numbers({3}, 300), {kAppend, {"a"}}),
      Put(Numbers({2, 3}, 400), {kAppend, {"a"}}),
      Put(Numbers({4}, 500), {kWrite, {"a", column}}),
      Put(Numbers({3}, 600), {kAdd, {"a", row}}),
      Reduce(700, {}, RunningState{.name = "seen", .persist = true}),
      Reduce(800, {{kAdd, {"volatile", row}}, {kAdd, {"a", row}}}, RunningState{.name = "seen"}),
      Reduce(900, {Stored("b"), {kAppend, {"a"}}}, RunningState{.name = "seen", .reset = true}),
      [](Engine& engine) { return engine.Reshape({"a"}, {-1}).status(); },
      Put(Numbers({5}, 1000), Stored("b")),
      Put(Numbers({5}, 1100), Stored("b", 0, /*persist=*/false)),
      Drop("a"),
      // The second append makes the log long enough to be compacted, beside the two writes.
      Put(Numbers({1}, 0), Stored("long", 1 << 19)),
      Put(Numbers({140'000}, 1), {kAppend, {"long"}}),
      Put(Numbers({140'000}, 2), {kAppend, {"long"}}),
      Put(Numbers({4}, 3), {kWrite, {"long", column}}),
      Put(Numbers({3}, 4), {kAdd, {"long", row}}),
      // Two blocks that another thread writes, and a last one that is not whole.
      Put(Numbers({(1 << 20) + 1}, 5), Stored("large"), /*streamed=*/true),
  };
}

bool HasLongLog(const fs::path& state_dir) {
  std::error_code deleted;
  return std::ranges::any_of(fs::directory_iterator(state_dir / "tensors"), [&](const auto& file) {
    return file.path().extension() == ".log" && file.file_size(deleted) > 1 << 20 && !deleted;
  });
}

class FaultsTest : public testing::Test {
 protected:
  FaultsTest() { ConfigureLog(LogLevel::kError, LogFormat::kText); }
  ~FaultsTest() override { fs::remove_all(scratch); }

  // Starts on what a loss of power has left, which must have no damage.
  State Recover(const Image& image) {
    WriteImage(recovered, image);
    ++recoveries;
    const auto engine = Start(recovered / "state");
    EXPECT_OK(engine);
    EXPECT_FALSE(fs::exists(recovered / "state/damaged"));
    return engine.ok() ? StateOf(**engine) : State();
  }

  // Makes the calls, up to the one after the fault. Gives the disk's operations.
  std::vector<std::string> Run(std::optional<Fault> fault) {
    SimulatedDisk disk(root, {}, fault);
    absl::StatusOr<std::unique_ptr<Engine>> engine = Start(root / "state");
    disk.Mend();
    if (!engine.ok()) engine = Start(root / "state");
    EXPECT_OK(engine);
    if (!engine.ok()) return {};
    for (const Image& image : disk.TakeEarlierCrashes()) EXPECT_EQ(Recover(image).all, "");

    std::vector<Call> calls = Calls();
    calls.emplace_back([&](Engine&) {
      while (HasLongLog(root / "state") && !disk.has_failed()) std::this_thread::yield();
      return absl::OkStatus();
    });
    std::optional<std::string> in_doubt;
    for (size_t k = 0, calls_since_fault = 0; k < calls.size() && calls_since_fault < 2; ++k) {
      SCOPED_TRACE(absl::StrCat("call ", k));
      const bool failed_earlier = disk.has_failed();
      const State before = StateOf(**engine);
      const absl::Status status = calls[k](**engine);
      const std::set<Image> at_the_reply = disk.Crashes();
      const std::set<Image> on_the_way = disk.TakeEarlierCrashes();
      disk.Mend();
      const State after = StateOf(**engine);
      if (!fault) faultless.push_back(after.unversioned);
      if (fault && !disk.has_failed()) continue;
      calls_since_fault += fault ? 1 : 0;

      if (!status.ok()) {
        EXPECT_EQ(after.all, before.all) << "a call that failed has changed memory";
        ExpectFailureOf(fault, failed_earlier, status);
        // Its commit may have reached the disk, until the disk takes another.
        if (!failed_earlier) in_doubt = faultless[k];
      }
      for (const Image& image : on_the_way) {
        const State found = Recover(image);
        if (found.persistent == before.persistent || found.unversioned == in_doubt) continue;
        EXPECT_EQ(found.persistent, after.persistent) << "or else:\n" << before.persistent;
      }
      if (!fault || !fault->lasts || after.persistent != before.persistent) in_doubt.reset();
      for (const Image& image : at_the_reply) {
        const State found = Recover(image);
        if (found.unversioned == in_doubt) continue;
        EXPECT_EQ(found.persistent, after.persistent);
      }
    }
    return disk.operations();
  }

  static void ExpectFailureOf(std::optional<Fault> fault, bool failed_earlier,
                              const absl::Status& status) {
    ASSERT_TRUE(fault) << status;
    // A call may need the tensor that the one before it failed to make.
    if (failed_earlier && (absl::IsNotFound(status) || absl::IsInvalidArgument(status))) return;
    EXPECT_EQ(status.code(), fault->error == ENOSPC ? absl::StatusCode::kResourceExhausted
                                                    : absl::StatusCode::kInternal)
        << status;
    EXPECT_EQ(ReasonOf(status) == Reason::kDiskFull, fault->error == ENOSPC) << status;
  }

  // Each operation, in each way that it can fail.
  static std::vector<Fault> FaultsAmong(size_t operations, int stride) {
    std::vector<Fault> faults;
    for (int count = 0, operation = 0; std::cmp_less(operation, operations); ++operation) {
      for (const Fault& fault : {Fault{operation, ENOSPC},
                                 {operation, ENOSPC, true},
                                 {operation, EIO},
                                 {operation, EIO, true}}) {
        if (count++ % stride == 0) faults.push_back(fault);
      }
    }
    return faults;
  }

  static int Stride() {
    const char* given = std::getenv("WARPFOLD_FAULT_STRIDE");
    int stride = 0;
    return given != nullptr && absl::SimpleAtoi(given, &stride) && stride > 0 ? stride : 11;
  }

  // A folder with two tensors, one of which has a log.
  Image TwoTensors() {
    SimulatedDisk disk(root, {}, std::nullopt);
    const std::unique_ptr<Engine> engine = Start(root / "state").value();
    for (const size_t k : {0, 1, 3}) EXPECT_OK(Calls()[k](*engine));
    return *disk.Crashes().begin();
  }

  const fs::path scratch = fs::canonical(testing::TempDir()) / absl::StrCat("faults-", getpid());
  const fs::path root = scratch / "disk";
  const fs::path recovered = scratch / "recovered";
  std::vector<std::string> faultless;  // The unversioned state after each call.
  int recoveries = 0;
};

std::string Describe(const Fault& fault, const std::vector<std::string>& operations) {
  return absl::StrCat("errno ", fault.error, fault.lasts ? " from" : " at", " operation ",
                      fault.operation, ", ", operations[fault.operation]);
}

TEST_F(FaultsTest, EveryAcknowledgedChangeSurvivesAndNoOtherIsTorn) {
  const std::vector<std::string> operations = Run(std::nullopt);
  EXPECT_THAT(operations,
              testing::IsSupersetOf({"write .safetensors", "sync .safetensors", "write .log",
                                     "sync .log", "write .sqlite-wal", "sync .sqlite-wal",
                                     "write .sqlite", "sync .sqlite", "sync "}));
  const std::vector<Fault> faults = FaultsAmong(operations.size(), Stride());
  for (const Fault& fault : faults) {
    if (HasFailure()) return;
    SCOPED_TRACE(Describe(fault, operations));
    Run(fault);
  }
  std::printf("%zu operations, %zu faults, %d recoveries\n", operations.size(), faults.size(),
              recoveries);
}

TEST_F(FaultsTest, ADamagedTensorIsSetAsideWheneverThatIsCutShort) {
  Image image = TwoTensors();
  const std::string both = Recover(image).all;
  const std::string sound = both.substr(both.find('\n') + 1);
  const auto log =
      std::ranges::find(image, ".log", [](const auto& file) { return file.first.extension(); });
  log->second = std::make_shared<const std::string>(log->second->size(), 'x');

  const auto start = [&](std::optional<Fault> fault) {
    SimulatedDisk disk(root, image, fault);
    Start(root / "state").IgnoreError();
    std::set<Image> crashes = disk.TakeEarlierCrashes();
    crashes.merge(disk.Crashes());
    for (const Image& crash : crashes) {
      WriteImage(recovered, crash);
      const auto engine = Start(recovered / "state");
      EXPECT_OK(engine);
      EXPECT_EQ(engine.ok() ? StateOf(**engine).all : "", sound);
      EXPECT_EQ(fs::file_size(recovered / "state/damaged" / log->first.filename()),
                log->second->size());
    }
    return disk.operations();
  };
  const std::vector<std::string> operations = start(std::nullopt);
  EXPECT_THAT(operations, testing::IsSupersetOf({"rename .safetensors", "rename .log"}));
  for (const Fault& fault : FaultsAmong(operations.size(), Stride())) {
    SCOPED_TRACE(Describe(fault, operations));
    start(fault);
  }
}

TEST_F(FaultsTest, ABackupThatWasCutShortIsNeverTakenForAWholeOne) {
  const Image image = TwoTensors();
  const std::string both = Recover(image).all;
  WriteImage(scratch / "source", image);

  const auto back_up = [&](std::optional<Fault> fault) {
    SimulatedDisk disk(root, {}, fault);
    const bool succeeded = disk::CopyStateFolder(scratch / "source/state", root / "state").ok();
    for (const Image& crash : succeeded ? disk.Crashes() : std::set<Image>())
      EXPECT_EQ(Recover(crash).all, both);
    for (const Image& crash : disk.TakeEarlierCrashes()) {
      WriteImage(scratch / "backup", crash);
      fs::remove_all(recovered);
      if (!disk::CopyStateFolder(scratch / "backup/state", recovered).ok()) continue;
      EXPECT_EQ(StateOf(*Start(recovered).value()).all, both);
    }
    EXPECT_TRUE(succeeded || fault);
    return disk.operations();
  };
  const std::vector<std::string> operations = back_up(std::nullopt);
  for (const Fault& fault : FaultsAmong(operations.size(), Stride())) {
    SCOPED_TRACE(Describe(fault, operations));
    back_up(fault);
  }
}

}  // namespace
}  // namespace warpfold::test
