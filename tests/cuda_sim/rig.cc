#include "tests/cuda_sim/rig.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>

namespace warpfold::sim::test {
namespace {

constexpr const char* kPreamble = R"(
#include "intrinsics.cuh"
struct Arguments { const unsigned* in; unsigned* out; unsigned n; };
struct alignas(16) Wide { unsigned word[4]; };
template <typename T> __device__ T* Slots() { __shared__ T slots[64]; return slots; }
extern "C" __global__ void __launch_bounds__(256) probe(const __grid_constant__ Arguments args) {
  [[maybe_unused]] const unsigned t = threadIdx.x;
)";

// Enough for real NVRTC to accept a caller. The results must come from the simulator's header.
constexpr const char* kIntrinsics = R"(
namespace warpfold {
__device__ inline float HalfToFloat(unsigned short) { return 0; }
__device__ inline unsigned short FloatToHalf(float) { return 0; }
__device__ inline float Maximum(float, float) { return 0; }
__device__ inline float Minimum(float, float) { return 0; }
})";

std::string Output(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size,
                   decltype(&nvrtcGetPTX) get_bytes) {
  size_t size = 0;
  EXPECT_EQ(get_size(program, &size), NVRTC_SUCCESS);
  std::string bytes(size, '\0');
  EXPECT_EQ(get_bytes(program, bytes.data()), NVRTC_SUCCESS);
  return bytes;
}

}  // namespace

Compiled Compile(const std::string& body, const std::string& architecture) {
  const std::string source = kPreamble + body + "\n}\n";
  const char* header_name = "intrinsics.cuh";
  nvrtcProgram program = nullptr;
  EXPECT_EQ(nvrtcCreateProgram(&program, source.c_str(), "probe.cu", 1, &kIntrinsics, &header_name),
            NVRTC_SUCCESS);
  const std::string target = "--gpu-architecture=" + architecture;
  std::vector options = {target.c_str(), "--std=c++20", "--ptxas-options=-v"};
  if (CUDA_VERSION >= 12090) options.push_back("--no-cache");

  Compiled compiled;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) ==
      NVRTC_SUCCESS) {
    compiled.cubin = Output(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
    compiled.ptx = Output(program, nvrtcGetPTXSize, nvrtcGetPTX);
  }
  compiled.log = Output(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  EXPECT_EQ(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
  return compiled;
}

testing::AssertionResult Fails(const std::function<CUresult()>& call, CUresult code,
                               const std::string& words) {
  testing::internal::CaptureStderr();
  const CUresult result = call();
  const std::string said = testing::internal::GetCapturedStderr();
  if (result == code && said.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "got " << result << " and \"" << said << "\", wanted " << code << " with: " << words;
}

Environment::Environment(const char* name, const char* value) : name_(name) {
  setenv(name, value, 1);
}

Environment::~Environment() { unsetenv(name_); }

Rig::Rig(CUdevice device) : device_(device) {
  EXPECT_CUDA_OK(cuInit(0));
  EXPECT_CUDA_OK(cuDevicePrimaryCtxRetain(&context_, device));
  MakeCurrent();
  stream_ = NewStream();
  const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  EXPECT_CUDA_OK(cuMemPoolCreate(&pool_, &properties));
}

Rig::~Rig() {
  EXPECT_CUDA_OK(cuMemPoolDestroy(pool_));
  EXPECT_CUDA_OK(cuDevicePrimaryCtxRelease(device_));
}

void Rig::MakeCurrent() const { EXPECT_CUDA_OK(cuCtxSetCurrent(context_)); }

CUstream Rig::NewStream() const {
  CUstream stream = nullptr;
  EXPECT_CUDA_OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUdeviceptr Rig::Allocate(size_t words) const {
  CUdeviceptr address = 0;
  EXPECT_CUDA_OK(cuMemAllocFromPoolAsync(&address, words * sizeof(unsigned), pool_, stream_));
  return address;
}

CUdeviceptr Rig::Upload(const Words& words) const {
  const CUdeviceptr address = Allocate(words.size());
  EXPECT_CUDA_OK(
      cuMemcpyHtoDAsync(address, words.data(), words.size() * sizeof(unsigned), stream_));
  return address;
}

Words Rig::Download(CUdeviceptr address, size_t words) const {
  Words copy(words);
  EXPECT_CUDA_OK(cuMemcpyDtoHAsync(copy.data(), address, words * sizeof(unsigned), stream_));
  return copy;
}

CUfunction Rig::Load(const std::string& body) const {
  const Compiled compiled = Compile(body);
  EXPECT_TRUE(compiled.cubin) << compiled.log;
  CUmodule module = nullptr;
  EXPECT_CUDA_OK(cuModuleLoadData(&module, compiled.cubin.value_or("").data()));
  CUfunction kernel = nullptr;
  EXPECT_CUDA_OK(cuModuleGetFunction(&kernel, module, "probe"));
  return kernel;
}

CUresult Rig::Launch(CUfunction kernel, unsigned blocks, unsigned threads,
                     Arguments arguments) const {
  std::array<void*, 1> parameters = {&arguments};
  return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream_, parameters.data(),
                        nullptr);
}

CUresult Rig::Synchronize() const { return cuStreamSynchronize(stream_); }

CUresult Rig::Run(const std::string& body, unsigned blocks, unsigned threads,
                  Arguments arguments) const {
  EXPECT_CUDA_OK(Launch(Load(body), blocks, threads, arguments));
  return Synchronize();
}

}  // namespace warpfold::sim::test
