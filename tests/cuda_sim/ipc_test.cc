// The driver stand-in's rules for CUDA IPC. The other process is a fork of this one.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "tests/cuda_sim/rig.h"

namespace warpfold::sim::test {
namespace {

using testing::ElementsAre;

// A process that exports two words, 7 and 8.
class Owner {
 public:
  Owner() {
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends_.data()), 0);
    process_ = fork();
    if (process_ == 0) Serve();
    EXPECT_EQ(read(ends_[0], &handle, sizeof(handle)), sizeof(handle));
  }
  Owner(const Owner&) = delete;
  ~Owner() {
    Kill();
    for (const int end : ends_) close(end);
  }

  CUresult Free() const {
    CUresult result = CUDA_ERROR_UNKNOWN;
    EXPECT_EQ(write(ends_[0], "", 1), 1);
    EXPECT_EQ(read(ends_[0], &result, sizeof(result)), sizeof(result));
    return result;
  }

  void Kill() {
    if (process_ <= 0) return;
    kill(process_, SIGKILL);
    waitpid(std::exchange(process_, 0), nullptr, 0);
  }

  CUipcMemHandle handle = {};

 private:
  [[noreturn]] void Serve() {
    close(ends_[0]);
    const Rig rig;
    const std::array words = {7U, 8U};
    CUdeviceptr address = 0;
    cuMemAlloc(&address, sizeof(words));
    cuMemcpyHtoD(address, words.data(), sizeof(words));
    cuIpcGetMemHandle(&handle, address);
    bool sent = write(ends_[1], &handle, sizeof(handle)) > 0;
    for (char order = 0; sent && read(ends_[1], &order, 1) == 1;) {
      const CUresult result = cuMemFree(address);
      sent = write(ends_[1], &result, sizeof(result)) > 0;
    }
    _exit(0);
  }

  std::array<int, 2> ends_ = {};
  pid_t process_ = 0;
};

class IpcTest : public testing::Test {
 protected:
  CUresult Open(const CUipcMemHandle& handle) {
    return cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  }

  Owner owner;
  const Rig rig;
  CUdeviceptr address = 0;
};

TEST_F(IpcTest, MemoryStaysMappedUntilItIsClosedAsOftenAsItWasOpened) {
  EXPECT_CUDA_OK(Open(owner.handle));
  const CUdeviceptr first = address;
  EXPECT_CUDA_OK(Open(owner.handle));
  EXPECT_EQ(address, first);
  EXPECT_CUDA_OK(cuIpcCloseMemHandle(address));
  EXPECT_THAT(rig.Download(address, 2), ElementsAre(7, 8));
  EXPECT_CUDA_OK(cuIpcCloseMemHandle(address));
  EXPECT_TRUE(
      Fails([&] { return cuIpcCloseMemHandle(address); }, CUDA_ERROR_INVALID_VALUE, "no open"));
  EXPECT_CUDA_OK(owner.Free());
  EXPECT_TRUE(Fails([&] { return Open(owner.handle); }, CUDA_ERROR_INVALID_HANDLE, "has freed"));
}

TEST_F(IpcTest, FreeingWhatIsOpenFailsInTheOwnerAndFaultsInTheImporter) {
  EXPECT_CUDA_OK(Open(owner.handle));
  EXPECT_EQ(owner.Free(), CUDA_ERROR_ILLEGAL_STATE);
  unsigned word = 0;
  EXPECT_TRUE(Fails([&] { return cuMemcpyDtoH(&word, address, sizeof(word)); },
                    CUDA_ERROR_ILLEGAL_ADDRESS, "that its owner has freed"));
}

TEST_F(IpcTest, WhatIsOpenOutlivesItsOwnerButTheHandleDoesNot) {
  EXPECT_CUDA_OK(Open(owner.handle));
  owner.Kill();
  EXPECT_THAT(rig.Download(address, 2), ElementsAre(7, 8));
  EXPECT_CUDA_OK(cuIpcCloseMemHandle(address));
  EXPECT_TRUE(Fails([&] { return Open(owner.handle); }, CUDA_ERROR_INVALID_HANDLE, "has ended"));
}

TEST_F(IpcTest, OnlyAWholePlainAllocationIsExportedAndOnlyToOtherProcesses) {
  CUipcMemHandle handle = {};
  const auto refused = [&](CUdeviceptr pointer, const char* words) {
    return Fails([&] { return cuIpcGetMemHandle(&handle, pointer); }, CUDA_ERROR_INVALID_VALUE,
                 words);
  };
  EXPECT_TRUE(refused(rig.Allocate(2), "only memory from cuMemAlloc"));
  EXPECT_CUDA_OK(Open(owner.handle));
  EXPECT_TRUE(refused(address, "only memory from cuMemAlloc"));
  EXPECT_CUDA_OK(cuMemAlloc(&address, 32));
  EXPECT_TRUE(refused(address + 16, "starts there"));
  EXPECT_CUDA_OK(cuIpcGetMemHandle(&handle, address));
  EXPECT_TRUE(Fails([&] { return Open(handle); }, CUDA_ERROR_INVALID_CONTEXT, "its own handle"));
}

}  // namespace
}  // namespace warpfold::sim::test
