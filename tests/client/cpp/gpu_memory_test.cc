// This process owns memory on the simulated GPU, and a server reads it in place.
//
// The simulator runs a stream's work only when something waits for it, and refuses to free memory
// that another process has open.

#include <cuda.h>
#include <warpfold/gpu_memory.h>

#include <chrono>
#include <csignal>
#include <memory>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "client/cpp/internal/cuda_abi.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

namespace abi = internal::cuda;
using absl::StatusCode;

static_assert(sizeof(abi::Result) == sizeof(CUresult) && CUDA_SUCCESS == 0);
static_assert(sizeof(abi::Address) == sizeof(CUdeviceptr));
static_assert(sizeof(abi::Uuid) == sizeof(CUuuid));
static_assert(sizeof(abi::IpcHandle) == sizeof(CUipcMemHandle));
static_assert(sizeof(abi::kContext) == sizeof(CUpointer_attribute));
static_assert(abi::kContext == CU_POINTER_ATTRIBUTE_CONTEXT);
static_assert(abi::kMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(abi::kIsManaged == CU_POINTER_ATTRIBUTE_IS_MANAGED);
static_assert(abi::kDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(abi::kIsLegacyIpcCapable == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE);
static_assert(abi::kDeviceMemory == CU_MEMORYTYPE_DEVICE);

constexpr int64_t kCount = 101;

// NOLINTNEXTLINE(performance-no-int-to-ptr): a device's address is an integer in the driver's API.
const void* Pointer(CUdeviceptr address) { return reinterpret_cast<const void*>(address); }

std::unique_ptr<ServerProcess> StartServer() {
  return ServerProcess::Start({.flags = {"--allow-cuda-ipc"}, .simulator = true}).value();
}

// The allocation holds the i32s from 0 to kCount - 1.
class GpuMemoryTest : public testing::Test {
 protected:
  static void SetUpTestSuite() { server = StartServer(); }
  static void TearDownTestSuite() { server.reset(); }

  void SetUp() override {
    CUcontext context = nullptr;
    ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
    ASSERT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    ASSERT_EQ(cuMemAlloc(&address, kCount * sizeof(int32_t)), CUDA_SUCCESS);
    std::vector<int32_t> numbers(kCount);
    std::iota(numbers.begin(), numbers.end(), 0);
    ASSERT_EQ(cuMemcpyHtoD(address, numbers.data(), kCount * sizeof(int32_t)), CUDA_SUCCESS);
  }

  // Every test must leave the memory closed.
  void TearDown() override { EXPECT_EQ(cuMemFree(address), CUDA_SUCCESS); }

  // Enqueues work that sets each byte, and does not wait for it.
  void FillLater(uint8_t byte) const {
    ASSERT_EQ(cuMemsetD8Async(address, byte, kCount * sizeof(int32_t), stream), CUDA_SUCCESS);
  }

  static int64_t SumIn(const absl::StatusOr<Reply>& reply) {
    EXPECT_OK(reply);
    return reply.ok() ? ToVector<int64_t>(reply->results[0].tensor).value().at(0) : -1;
  }
  static ReduceRequest Sum(const SharedView& view) {
    return {{view}, {.reductions = {{.op = "sum"}}}};
  }

  static inline std::unique_ptr<ServerProcess> server;
  const Client client = *Client::Connect(server->address());
  CUstream stream = nullptr;
  CUdeviceptr address = 0;
};

TEST_F(GpuMemoryTest, ViewsCountFromThePointerAndStayInsideTheAllocation) {
  const void* third = Pointer(address + 3 * sizeof(int32_t));
  ASSERT_OK_AND_ASSIGN(const GpuMemory memory, GpuMemory::Map(client, third));
  EXPECT_EQ(SumIn(client.Reduce(Sum(memory.View<int32_t>({98})))), 5050 - 3);
  EXPECT_EQ(SumIn(client.Reduce(Sum(memory.View<int32_t>({5}, {1}, 93)))), 490);
  EXPECT_EQ(client.Reduce(Sum(memory.View<int32_t>({99}))).status().code(),
            StatusCode::kInvalidArgument);
}

TEST_F(GpuMemoryTest, EveryKindOfCallWaitsForPendingWork) {
  for (const GpuMemoryOptions& options : {GpuMemoryOptions{}, GpuMemoryOptions{stream}}) {
    ASSERT_OK_AND_ASSIGN(const GpuMemory memory, GpuMemory::Map(client, Pointer(address), options));
    const ReduceRequest sum = Sum(memory.View<int32_t>({kCount}));
    constexpr int64_t kAllOnes = kCount * 0x01010101;
    FillLater(1);
    EXPECT_EQ(SumIn(client.Reduce(sum)), kAllOnes);
    FillLater(2);
    EXPECT_EQ(SumIn(client.ReduceAsync(sum).get()), 2 * kAllOnes);
    FillLater(3);
    EXPECT_EQ(SumIn(client.Batch({{sum}}).value()[0]), 3 * kAllOnes);
    FillLater(4);
    ASSERT_OK_AND_ASSIGN(const TensorInfo copy, client.Put(memory.View<uint8_t>({2})));
    EXPECT_EQ(client.Get(View(copy)).value().bytes, "\4\4");
  }
}

TEST_F(GpuMemoryTest, AThreadWithoutAContextCanUseItAndIsLeftWithout) {
  std::jthread([&] {
    ASSERT_OK_AND_ASSIGN(const GpuMemory memory, GpuMemory::Map(client, Pointer(address)));
    EXPECT_EQ(SumIn(client.Reduce(Sum(memory.View<int32_t>({kCount})))), 5050);
    CUcontext current = nullptr;
    ASSERT_EQ(cuCtxGetCurrent(&current), CUDA_SUCCESS);
    EXPECT_EQ(current, nullptr);
  }).join();
}

TEST_F(GpuMemoryTest, AMappingOutlastsItsStopTokenAndEndsWithItsRelease) {
  std::stop_source stop;
  ASSERT_OK_AND_ASSIGN(GpuMemory memory,
                       GpuMemory::Map(client, Pointer(address), {}, {.stop = stop.get_token()}));
  stop.request_stop();
  // Mapping it twice is fine, and assignment releases what it replaces.
  ASSERT_OK_AND_ASSIGN(GpuMemory moved, GpuMemory::Map(client, Pointer(address)));
  const ReduceRequest replaced = Sum(moved.View<int32_t>({kCount}));
  moved = std::move(memory);
  EXPECT_EQ(client.Reduce(replaced).status().code(), StatusCode::kNotFound);

  const ReduceRequest sum = Sum(moved.View<int32_t>({kCount}));
  EXPECT_EQ(SumIn(client.Reduce(sum)), 5050);
  EXPECT_OK(moved.Release());
  EXPECT_OK(moved.Release());
  EXPECT_EQ(client.Reduce(sum).status().code(), StatusCode::kNotFound);
}

TEST_F(GpuMemoryTest, ReleaseWaitsForAFrozenServerAndReportsADeadOne) {
  const auto own = StartServer();
  const Client its = *Client::Connect(own->address());
  ASSERT_OK_AND_ASSIGN(GpuMemory first, GpuMemory::Map(its, Pointer(address)));
  ASSERT_OK_AND_ASSIGN(GpuMemory second, GpuMemory::Map(its, Pointer(address)));
  own->Signal(SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Its threads stop one by one.
  auto released = std::async(std::launch::async, [&] { return first.Release(); });
  const CallOptions brief = {.timeout = std::chrono::milliseconds(100)};
  EXPECT_EQ(GpuMemory::Map(its, Pointer(address), {}, brief).status().code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_EQ(released.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  own->Signal(SIGCONT);
  EXPECT_OK(released.get());

  own->Signal(SIGKILL);
  own->WaitForExit();
  EXPECT_EQ(second.Release().code(), StatusCode::kUnavailable);
}

TEST_F(GpuMemoryTest, MemoryThatCannotBeExportedGetsAdvice) {
  constexpr StatusCode kCode = StatusCode::kFailedPrecondition;
  EXPECT_TRUE(Fails(GpuMemory::Map(client, &address), kCode, "as a TensorView"));
  EXPECT_TRUE(Fails(GpuMemory::Map(client, nullptr), kCode, "not to GPU memory"));
  CUdeviceptr pooled = 0;
  ASSERT_EQ(cuMemAllocAsync(&pooled, 16, stream), CUDA_SUCCESS);
  ASSERT_EQ(cuStreamSynchronize(stream), CUDA_SUCCESS);
  EXPECT_TRUE(Fails(GpuMemory::Map(client, Pointer(pooled)), kCode, "memory from cudaMalloc"));
  EXPECT_EQ(cuMemFreeAsync(pooled, stream), CUDA_SUCCESS);

  const auto closed = ServerProcess::Start().value();
  EXPECT_TRUE(Fails(GpuMemory::Map(*Client::Connect(closed->address()), Pointer(address)),
                    StatusCode::kPermissionDenied, "--allow-cuda-ipc"));
}

}  // namespace
}  // namespace warpfold::test
