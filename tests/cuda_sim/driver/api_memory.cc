// Entry points that allocate, register, copy and fill memory.

#include <cstring>
#include <utility>
#include <vector>

#include "tests/cuda_sim/driver/driver.h"

namespace warpfold::sim {
namespace {

// Queues `work` on `size` bytes of device memory. The range is checked now, as the driver does, and
// again when the stream gets there, since another stream may be the one to allocate or free it.
Result QueueTransfer(Context& context, Stream& stream, CUdeviceptr address, size_t size,
                     std::function<void(void* device)> work) {
  if (size == 0) return {};
  const DeviceMemory& memory = context.memory;
  const auto refusal = [&memory, address, size](CUresult code) {
    return Error(code, "transfer of ", size, " bytes at ", memory.Describe(address));
  };
  if (memory.Find(address, size) == nullptr) return refusal(CUDA_ERROR_INVALID_VALUE);
  stream.pending.emplace_back([=, &memory, work = std::move(work)]() -> Result {
    DeviceMemory::Window window(memory);
    if (!window.Open(address, size)) return refusal(CUDA_ERROR_ILLEGAL_ADDRESS);
    work(ToPointer(address));
    return {};
  });
  return {};
}

// Gives a function that counts an upload in `total`, for the copy to call when it runs.
auto UploadCounter(const Context& context, int64_t Uploads::* total, size_t size) {
  return [&context, total, size, launched_before = context.kernels_launched] {
    Uploads& uploads = LockedDriver().uploads;
    uploads.*total += static_cast<int64_t>(size);
    if (context.kernels_run < launched_before)
      uploads.overlapped_bytes += static_cast<int64_t>(size);
  };
}

Result QueueRegisteredUpload(Context& context, Stream& stream, CUdeviceptr target, Range source,
                             const std::shared_ptr<Registration>& registration) {
  if (!registration->range().Holds(source.begin, source.size)) {
    return Error(CUDA_ERROR_INVALID_VALUE, "the source is only partly within one registration");
  }
  const std::weak_ptr<Registration> weak = registration;
  stream.pending.emplace_back([weak]() -> Result {
    if (!weak.expired() && weak.lock()->IsMapped()) return {};
    return Error(CUDA_ERROR_ILLEGAL_ADDRESS, "the source of a copy was unregistered or unmapped");
  });
  const auto count = UploadCounter(context, &Uploads::direct_bytes, source.size);
  return QueueTransfer(context, stream, target, source.size, [=](void* device) {
    weak.lock()->Read(source.begin, source.size, device);
    count();
  });
}

Result QueueAllocation(Context& context, Stream& stream, CUmemoryPool pool, size_t size,
                       CUdeviceptr& address) {
  if (size == 0) return Error(CUDA_ERROR_INVALID_VALUE, "cuda.h does not promise 0 bytes");
  if (Result reserved = context.memory.Reserve(size, pool, address); !reserved.ok())
    return reserved;
  stream.pending.emplace_back([&context, address]() -> Result {
    context.memory.Commit(address);
    return {};
  });
  return {};
}

Result NoPools() { return Error(CUDA_ERROR_NOT_SUPPORTED, "the device has no memory pools"); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.
extern "C" {

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    if (driver.settings.pools == 0) return NoPools();
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !driver.HasDevice(properties->location.id)) {
      return Error(CUDA_ERROR_INVALID_VALUE, "a pool must be pinned and on a device");
    }
    *pool = driver.pools.Add(std::make_shared<Pool>(Pool{properties->location.id}));
    return {};
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return WithDriver(__func__, [&](Driver& driver) {
    return driver.pools.Remove(pool) ? Result{} : Error(CUDA_ERROR_INVALID_VALUE, "no such pool");
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    if (driver.pools.Find(pool) == nullptr || value == nullptr) {
      return Error(CUDA_ERROR_INVALID_VALUE, "no such pool, or no value");
    }
    // The threshold changes only speed.
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return {};
    return Error(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute, " is not simulated");
  });
}

// A simulated pool keeps no free memory.
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t /*kept*/) {
  return WithDriver(__func__, [&](Driver& driver) {
    return driver.pools.Find(pool) != nullptr ? Result{}
                                              : Error(CUDA_ERROR_INVALID_VALUE, "no such pool");
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return WithContext(__func__, [&](Context& context) {
    if (size == 0) return Error(CUDA_ERROR_INVALID_VALUE, "0 bytes");
    Result reserved = context.memory.Reserve(size, nullptr, *address);
    if (reserved.ok()) context.memory.Commit(*address);
    return reserved;
  });
}

// cuda.h says only that this may wait for the streams, so it does not.
CUresult cuMemFree(CUdeviceptr address) {
  return WithContext(__func__, [&](Context& context) {
    Result retired = context.memory.Retire(address);
    if (retired.ok()) context.memory.Free(address);
    return retired;
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool_handle,
                                 CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) -> Result {
    const Driver& driver = LockedDriver();
    const std::shared_ptr<Pool> pool = driver.pools.Find(pool_handle);
    const auto owner = pool == nullptr ? driver.primary.end() : driver.primary.find(pool->device);
    if (owner == driver.primary.end() || owner->second != Driver::current) {
      return Error(CUDA_ERROR_INVALID_VALUE, "the pool is destroyed or of another device");
    }
    return QueueAllocation(context, stream, pool_handle, size, *address);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) {
    if (LockedDriver().settings.pools == 0) return NoPools();
    return QueueAllocation(context, stream, context.default_pool, size, *address);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) -> Result {
    if (LockedDriver().settings.pools == 0) return NoPools();
    if (Result retired = context.memory.Retire(address); !retired.ok()) return retired;
    stream.pending.emplace_back([&context, address]() -> Result {
      context.memory.Free(address);
      return {};
    });
    // For a free the harshest moment is the earliest: other streams may still want the memory.
    return stream.pending.size() == 1 ? context.Drain(stream) : Result{};
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return WithContext(__func__, [&](Context& context) -> Result {
    if (size == 0) return Error(CUDA_ERROR_INVALID_VALUE, "cuda.h does not promise 0 bytes");
    std::vector<unsigned char> storage(size, kPoison);
    *pointer = storage.data();
    context.pinned.emplace(*pointer, std::move(storage));
    return {};
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return WithContext(__func__, [&](Context& context) {
    if (!context.pinned.contains(pointer)) {
      return Error(CUDA_ERROR_INVALID_VALUE, "not pinned memory of this context");
    }
    Result drained = context.DrainAll();
    context.pinned.erase(pointer);
    return drained;
  });
}

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned flags) {
  return WithContext(__func__, [&](Context&) -> Result {
    Driver& driver = LockedDriver();
    const Range range = {reinterpret_cast<uintptr_t>(pointer), size};
    const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
    if (driver.settings.registers == 0 || (read_only && driver.settings.registers_read_only == 0)) {
      return Error(CUDA_ERROR_NOT_SUPPORTED, "the device cannot register such memory");
    }
    if (FindOverlap(driver.registrations, range) != nullptr) {
      return Error(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the range overlaps another");
    }
    std::shared_ptr<Registration> made;
    if (Result pinned = Registration::Make(range, read_only, made); !pinned.ok()) return pinned;
    if ((flags & CU_MEMHOSTREGISTER_PORTABLE) == 0) made->only_for = Driver::current;
    driver.registrations.emplace(range.begin, std::move(made));
    ++driver.uploads.registrations;
    driver.uploads.registered_bytes += static_cast<int64_t>(size);
    return {};
  });
}

// cuda.h does not promise that this waits for the streams, so it does not.
CUresult cuMemHostUnregister(void* pointer) {
  return WithContext(__func__, [&](Context& context) -> Result {
    Driver& driver = LockedDriver();
    const auto removed = driver.registrations.extract(reinterpret_cast<uintptr_t>(pointer));
    if (!removed) return Error(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "no range starts there");
    driver.uploads.registered_bytes -= static_cast<int64_t>(removed.mapped()->range().size);
    if (!removed.mapped()->IsMapped()) {
      context.fault = Error(CUDA_ERROR_ILLEGAL_ADDRESS, "memory was unmapped while registered");
    }
    return context.fault;
  });
}

CUresult WfSimTakeUploads(Uploads* uploads) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    *uploads = driver.uploads;
    driver.uploads = {.registered_bytes = uploads->registered_bytes};
    return {};
  });
}

// Pinned and registered memory are read when the stream gets there; pageable memory before the call
// returns.
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) {
    LockedDriver().activity.bus_bytes += static_cast<int64_t>(size);
    if (context.IsPinned(source, size)) {
      const auto count = UploadCounter(context, &Uploads::staged_bytes, size);
      return QueueTransfer(context, stream, target, size, [=](void* device) {
        std::memcpy(device, source, size);
        count();
      });
    }
    const Range range = {reinterpret_cast<uintptr_t>(source), size};
    if (const auto found = FindOverlap(LockedDriver().registrations, range);
        found != nullptr && (found->only_for == nullptr || found->only_for == Driver::current)) {
      return QueueRegisteredUpload(context, stream, target, range, found);
    }
    std::string staged(static_cast<const char*>(source), size);
    return QueueTransfer(context, stream, target, size, [staged = std::move(staged)](void* device) {
      std::memcpy(device, staged.data(), staged.size());
    });
  });
}

// A copy to pageable memory has finished when the call returns.
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) {
    LockedDriver().activity.bus_bytes += static_cast<int64_t>(size);
    Result queued = QueueTransfer(context, stream, source, size,
                                  [=](void* device) { std::memcpy(target, device, size); });
    if (!queued.ok() || context.IsPinned(target, size)) return queued;
    ++LockedDriver().activity.waits;
    return context.Drain(stream);
  });
}

// These two use the default stream.
CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t size) {
  const CUresult queued = cuMemcpyHtoDAsync(target, source, size, nullptr);
  return queued == CUDA_SUCCESS ? cuStreamSynchronize(nullptr) : queued;
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t size) {
  const CUresult queued = cuMemcpyDtoHAsync(target, source, size, nullptr);
  return queued == CUDA_SUCCESS ? cuStreamSynchronize(nullptr) : queued;
}

// The source is read and the target written in two steps, which nothing can come between.
CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) {
    if (source < target + size && target < source + size) {
      return Error(CUDA_ERROR_INVALID_VALUE, "the source and the target overlap");
    }
    const auto bytes = std::make_shared<std::string>();
    Result read = QueueTransfer(context, stream, source, size, [=](void* device) {
      bytes->assign(static_cast<const char*>(device), size);
    });
    if (!read.ok()) return read;
    return QueueTransfer(context, stream, target, size,
                         [=](void* device) { std::memcpy(device, bytes->data(), size); });
  });
}

CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return WithContext(__func__, [&](Context& context) -> Result {
    *free_bytes = context.memory.available();
    *total_bytes = size_t{LockedDriver().settings.memory_mib} << 20;
    return {};
  });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char byte, size_t size, CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) {
    return QueueTransfer(context, stream, target, size,
                         [=](void* device) { std::memset(device, byte, size); });
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace warpfold::sim
