// What the simulator's own tests share: a context on it, and short ways to use that.
#pragma once

#include <cuda.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#define EXPECT_CUDA_OK(call) EXPECT_EQ((call), CUDA_SUCCESS)

namespace warpfold::sim::test {

using Words = std::vector<unsigned>;

// What every test kernel takes, as `args`.
struct Arguments {
  CUdeviceptr in = 0;   // const unsigned*
  CUdeviceptr out = 0;  // unsigned*
  unsigned n = 0;
};

struct Compiled {
  std::optional<std::string> cubin;  // Empty if NVRTC refused the source.
  std::string log;
  std::string ptx;
};

// Compiles `body` as the kernel "probe", of at most 256 threads, in which `t` is threadIdx.x.
Compiled Compile(const std::string& body, const std::string& architecture = "sm_90");

// Whether `call` returns `code` and says `words` on stderr.
testing::AssertionResult Fails(const std::function<CUresult()>& call, CUresult code,
                               const std::string& words);

// Sets a variable while it lives. The simulator reads it when the first Rig is made.
class Environment {
 public:
  Environment(const char* name, const char* value);
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment();

 private:
  const char* name_;
};

// A fresh context, made current, with a stream and a pool. The helpers work on that stream.
class Rig {
 public:
  explicit Rig(CUdevice device = 0);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  CUstream stream() const { return stream_; }
  CUmemoryPool pool() const { return pool_; }

  void MakeCurrent() const;
  CUstream NewStream() const;
  CUdeviceptr Allocate(size_t words) const;
  CUdeviceptr Upload(const Words& words) const;
  Words Download(CUdeviceptr address, size_t words) const;
  CUfunction Load(const std::string& body) const;
  CUresult Launch(CUfunction kernel, unsigned blocks, unsigned threads, Arguments arguments) const;
  CUresult Synchronize() const;

  // Loads, launches and waits.
  CUresult Run(const std::string& body, unsigned blocks, unsigned threads,
               Arguments arguments) const;

 private:
  CUdevice device_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUmemoryPool pool_ = nullptr;
};

}  // namespace warpfold::sim::test
