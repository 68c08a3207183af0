// The driver stand-in refuses what hardware refuses, and takes every liberty that CUDA allows.

#include <array>
#include <csignal>
#include <thread>

#include "tests/cuda_sim/rig.h"

namespace warpfold::sim::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr const char* kCopy = "args.out[t] = args.in[t];";

unsigned* PinnedWord(unsigned value) {
  void* memory = nullptr;
  EXPECT_CUDA_OK(cuMemHostAlloc(&memory, sizeof value, 0));
  return new (memory) unsigned(value);
}

CUevent RecordedEvent(CUstream stream) {
  CUevent event = nullptr;
  EXPECT_CUDA_OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
  EXPECT_CUDA_OK(cuEventRecord(event, stream));
  return event;
}

TEST(DeviceTest, TheEnvironmentShapesIt) {
  const Environment processors("WARPFOLD_SIM_MULTIPROCESSORS", "132");
  const Environment memory("WARPFOLD_SIM_MEMORY_MIB", "3");
  const Rig rig;
  std::array<char, 64> name{};
  int count = 0;
  size_t bytes = 0;
  EXPECT_CUDA_OK(cuDeviceGetName(name.data(), name.size(), 0));
  EXPECT_CUDA_OK(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  EXPECT_CUDA_OK(cuDeviceTotalMem(&bytes, 0));
  EXPECT_STREQ(name.data(), "Warpfold simulator");
  EXPECT_EQ(count, 132);
  EXPECT_EQ(bytes, 3 << 20);
}

TEST(DeviceTest, ThereMayBeNone) {
  const Environment none("WARPFOLD_SIM_DEVICES", "0");
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
  int count = 0;
  EXPECT_TRUE(
      Fails([&] { return cuDeviceGetCount(&count); }, CUDA_ERROR_NOT_INITIALIZED, "cuInit"));
}

TEST(DeviceTest, AMalformedSettingIsRefused) {
  for (const char* name : {"WARPFOLD_SIM_SEED", "WARPFOLD_SIM_FAIL"}) {
    const Environment malformed(name, "cuInit");
    EXPECT_TRUE(Fails([] { return cuInit(0); }, CUDA_ERROR_INVALID_VALUE, name));
  }
}

TEST(DeviceTest, TwoDevicesShareNeitherHandlesNorMemoryNorFaults) {
  const Environment two("WARPFOLD_SIM_DEVICES", "2");
  const Rig first(0);
  const CUdeviceptr on_first = first.Upload({7});
  EXPECT_CUDA_OK(first.Synchronize());

  const Rig second(1);
  EXPECT_TRUE(Fails([&] { return first.Synchronize(); }, CUDA_ERROR_INVALID_HANDLE, "stream"));
  const Arguments arguments = {on_first, second.Allocate(1)};
  EXPECT_TRUE(Fails([&] { return second.Run(kCopy, 1, 1, arguments); }, CUDA_ERROR_ILLEGAL_ADDRESS,
                    "in no allocation of this device"));

  first.MakeCurrent();
  EXPECT_THAT(first.Download(on_first, 1), ElementsAre(7));
}

TEST(ContextTest, EachThreadMustMakeItCurrent) {
  const Rig rig;
  std::thread([&] {
    EXPECT_TRUE(Fails([&] { return rig.Synchronize(); }, CUDA_ERROR_INVALID_CONTEXT, "no context"));
    rig.MakeCurrent();
    EXPECT_CUDA_OK(rig.Synchronize());
  }).join();
}

TEST(MemoryDeathTest, TheHostCannotReadItEvenAfterAKernelHas) {
  const Rig rig;
  const CUdeviceptr in = rig.Upload({7});
  EXPECT_CUDA_OK(rig.Run(kCopy, 1, 1, {in, rig.Allocate(1)}));
  const auto read = [&] {
    std::signal(SIGSEGV, SIG_DFL);                           // A sanitizer would catch it.
    return *reinterpret_cast<const volatile unsigned*>(in);  // NOLINT(performance-no-int-to-ptr)
  };
  EXPECT_EXIT(read(), testing::KilledBySignal(SIGSEGV), "");
}

TEST(MemoryTest, AKernelCannotReadTheHosts) {
  const Rig rig;
  const unsigned on_host = 7;
  const Arguments arguments = {reinterpret_cast<CUdeviceptr>(&on_host), rig.Allocate(1)};
  EXPECT_TRUE(Fails([&] { return rig.Run(kCopy, 1, 1, arguments); }, CUDA_ERROR_ILLEGAL_ADDRESS,
                    "in no allocation"));
}

TEST(MemoryTest, ItStartsPoisoned) {
  const Rig rig;
  EXPECT_THAT(rig.Download(rig.Allocate(2000), 2000), Each(0xffffffff));
}

TEST(MemoryTest, ItRunsOutUntilSomeIsFreed) {
  const Environment small("WARPFOLD_SIM_MEMORY_MIB", "1");
  const Rig rig;
  const CUdeviceptr all = rig.Allocate((1 << 20) / sizeof(unsigned));
  CUdeviceptr more = 0;
  const auto allocate = [&] { return cuMemAllocFromPoolAsync(&more, 1, rig.pool(), rig.stream()); };
  EXPECT_TRUE(Fails(allocate, CUDA_ERROR_OUT_OF_MEMORY, "0 free"));
  EXPECT_CUDA_OK(cuMemFreeAsync(all, rig.stream()));
  EXPECT_CUDA_OK(allocate());
}

TEST(MemoryTest, OverlongTransfersAndSecondFreesAreRefused) {
  const Rig rig;
  const CUdeviceptr word = rig.Allocate(1);
  EXPECT_TRUE(Fails([&] { return cuMemsetD8Async(word, 0, 5, rig.stream()); },
                    CUDA_ERROR_INVALID_VALUE, "allocation of 4 bytes"));
  EXPECT_CUDA_OK(cuMemFreeAsync(word, rig.stream()));
  EXPECT_TRUE(
      Fails([&] { return cuMemFreeAsync(word, rig.stream()); }, CUDA_ERROR_INVALID_VALUE, "twice"));
}

TEST(LaunchTest, GeometryPastTheLimitsIsRefusedAndTheContextCarriesOn) {
  const Rig rig;
  CUfunction kernel = rig.Load(kCopy);
  const Arguments arguments = {rig.Allocate(256), rig.Allocate(256)};
  const auto refuses = [&](unsigned blocks, unsigned threads) {
    return Fails([&] { return rig.Launch(kernel, blocks, threads, arguments); },
                 CUDA_ERROR_INVALID_VALUE, "the limit is");
  };
  EXPECT_TRUE(refuses(1, 257));
  EXPECT_TRUE(refuses(1, 0));
  EXPECT_TRUE(refuses(0, 1));
  EXPECT_TRUE(refuses(1U << 31, 1));
  EXPECT_CUDA_OK(rig.Launch(kernel, 1, 256, arguments));
  EXPECT_CUDA_OK(rig.Synchronize());
}

TEST(StreamTest, PinnedMemoryIsReadAndWrittenOnlyWhenTheHostWaits) {
  const Rig rig;
  const CUdeviceptr word = rig.Allocate(1);
  unsigned* source = PinnedWord(1);
  unsigned* target = PinnedWord(0);
  EXPECT_CUDA_OK(cuMemcpyHtoDAsync(word, source, sizeof(unsigned), rig.stream()));
  EXPECT_CUDA_OK(cuMemcpyDtoHAsync(target, word, sizeof(unsigned), rig.stream()));
  *source = 2;
  EXPECT_EQ(*target, 0);
  EXPECT_CUDA_OK(rig.Synchronize());
  EXPECT_EQ(*target, 2);
}

TEST(StreamTest, WaitingForAnEventRunsNothingAfterIt) {
  const Rig rig;
  CUevent start = RecordedEvent(rig.stream());
  unsigned* target = PinnedWord(0);
  EXPECT_CUDA_OK(cuMemcpyDtoHAsync(target, rig.Upload({7}), sizeof(unsigned), rig.stream()));
  CUevent end = RecordedEvent(rig.stream());
  float milliseconds = 0;
  const auto measure = [&] { return cuEventElapsedTime(&milliseconds, start, end); };

  EXPECT_CUDA_OK(cuEventSynchronize(start));
  EXPECT_EQ(*target, 0);
  EXPECT_TRUE(Fails(measure, CUDA_ERROR_NOT_READY, "pending"));
  EXPECT_CUDA_OK(cuEventSynchronize(end));
  EXPECT_EQ(*target, 7);
  EXPECT_CUDA_OK(measure());
}

TEST(StreamTest, AnotherStreamCannotUseMemoryBeforeItsOwnHasAllocatedIt) {
  const Rig rig;
  CUstream other = rig.NewStream();
  EXPECT_CUDA_OK(cuMemsetD8Async(rig.Allocate(1), 0, 4, other));
  EXPECT_TRUE(Fails([&] { return cuStreamSynchronize(other); }, CUDA_ERROR_ILLEGAL_ADDRESS,
                    "its stream has yet to make"));
}

TEST(StreamTest, AFreeOnAnotherStreamDoesNotWaitForAKernel) {
  const Rig rig;
  const Arguments arguments = {rig.Upload({7}), rig.Allocate(1)};
  EXPECT_CUDA_OK(rig.Synchronize());
  EXPECT_CUDA_OK(rig.Launch(rig.Load(kCopy), 1, 1, arguments));
  EXPECT_CUDA_OK(cuMemFreeAsync(arguments.in, rig.NewStream()));
  EXPECT_TRUE(
      Fails([&] { return rig.Synchronize(); }, CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds read"));
}

TEST(InjectionTest, AnOrdinaryErrorFailsOnlyTheChosenCall) {
  const Environment second_fill("WARPFOLD_SIM_FAIL", "cuMemsetD8Async:2:2");
  const Rig rig;
  const CUdeviceptr word = rig.Allocate(1);
  const auto fill = [&] { return cuMemsetD8Async(word, 0, 4, rig.stream()); };
  EXPECT_CUDA_OK(fill());
  EXPECT_TRUE(Fails(fill, CUDA_ERROR_OUT_OF_MEMORY, "injected"));
  EXPECT_CUDA_OK(fill());
}

TEST(InjectionTest, AStickyErrorFailsAllThatFollows) {
  const Environment upload("WARPFOLD_SIM_FAIL", "cuMemcpyHtoDAsync:700");
  const Rig rig;
  const CUdeviceptr word = rig.Allocate(1);
  EXPECT_TRUE(Fails([&] { return cuMemcpyHtoDAsync(word, "abc", 4, rig.stream()); },
                    CUDA_ERROR_ILLEGAL_ADDRESS, "injected"));
  const char* name = nullptr;
  EXPECT_CUDA_OK(cuGetErrorName(rig.Synchronize(), &name));
  EXPECT_STREQ(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

}  // namespace
}  // namespace warpfold::sim::test
