#include "server/cuda/runtime/import.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace warpfold::cuda {
namespace {

class OpenHandle : public Buffer {
 public:
  OpenHandle(const Context& context, CUdeviceptr address) : context_(context), address_(address) {}
  ~OpenHandle() override {
    context_.MakeCurrent().IgnoreError();
    TheDriver().cuIpcCloseMemHandle(address_);
  }

  Address address() const override { return address_; }

 private:
  const Context& context_;
  const CUdeviceptr address_;
};

}  // namespace

absl::StatusOr<ImportedBuffer> Import(const Context& context, const std::string& handle) {
  CUipcMemHandle given = {};
  if (handle.size() != sizeof(given)) {
    return Invalid("handle has ", handle.size(), " bytes; it must have ", sizeof(given));
  }
  std::ranges::copy(handle, given.reserved);
  WF_RETURN_IF_ERROR(context.MakeCurrent());
  CUdeviceptr address = 0;
  WF_RETURN_IF_ERROR(
      WF_CUDA(cuIpcOpenMemHandle, &address, given, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  auto buffer = std::make_unique<OpenHandle>(context, address);

  // cuda.h promises nothing about the address: neither its alignment, nor that a range starts
  // there.
  if (address % kLoadBlockBytes != 0) {
    return absl::InternalError("cuIpcOpenMemHandle gave an address that is not aligned");
  }
  CUdeviceptr base = 0;
  size_t bytes = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuMemGetAddressRange, &base, &bytes, address));
  return ImportedBuffer{std::move(buffer), static_cast<int64_t>(base + bytes - address)};
}

}  // namespace warpfold::cuda
