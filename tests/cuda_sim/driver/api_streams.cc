// Entry points for streams and events.

#include <chrono>

#include "tests/cuda_sim/driver/driver.h"

namespace warpfold::sim {
namespace {

// A caller that only polls must get there in the end. One that polls briefly and then sleeps must
// not, even if its thread is held up between two polls.
constexpr std::chrono::milliseconds kLongestPolling(2);
constexpr int kLatePolls = 3;

// Runs the recording's stream as far as it. An event that was never recorded has none.
Result Reach(Context& context, const std::shared_ptr<Event::Recording>& recording) {
  if (recording == nullptr || recording->reached) return {};
  // A stream is drained when it is destroyed, so this one is still alive.
  return context.RunUntil(*recording->stream.lock(),
                          [&] { return recording->reached.has_value(); });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.
extern "C" {

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return WithContext(__func__, [&](Context& context) -> Result {
    if (flags != CU_STREAM_NON_BLOCKING) {
      return Error(CUDA_ERROR_NOT_SUPPORTED, "only non-blocking streams are simulated");
    }
    *handle = context.streams.Add(std::make_shared<Stream>());
    return {};
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return WithStream(__func__, handle, [&](Context& context, Stream& stream) {
    return context.streams.Remove(handle) ? context.Drain(stream) : UnknownHandle("stream");
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return WithStream(__func__, handle, [](Context& context, Stream& stream) {
    Driver& driver = LockedDriver();
    if (driver.context_flags[context.device] != CU_CTX_SCHED_BLOCKING_SYNC) ++driver.activity.spins;
    return context.Drain(stream);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return WithContext(__func__, [&](Context& context) -> Result {
    *handle = context.events.Add(
        std::make_shared<Event>(Event{.timed = (flags & CU_EVENT_DISABLE_TIMING) == 0,
                                      .blocking = (flags & CU_EVENT_BLOCKING_SYNC) != 0}));
    return {};
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return WithContext(__func__, [&](Context& context) {
    return context.events.Remove(handle) ? Result{} : UnknownHandle("event");
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return WithStream(__func__, stream_handle, [&](Context& context, Stream& stream) -> Result {
    const std::shared_ptr<Event> event = context.events.Find(handle);
    if (event == nullptr) return UnknownHandle("event");
    event->latest = std::make_shared<Event::Recording>();
    event->latest->stream = context.FindStream(stream_handle);
    stream.pending.emplace_back([recording = event->latest]() -> Result {
      recording->reached = std::chrono::steady_clock::now();
      return {};
    });
    return {};
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return WithContext(__func__, [&](Context& context) -> Result {
    const std::shared_ptr<Event> event = context.events.Find(handle);
    if (event == nullptr) return UnknownHandle("event");
    if (!event->blocking) ++LockedDriver().activity.spins;
    return Reach(context, event->latest);
  });
}

// Polling runs no work for a long while, so every kernel is a long one.
CUresult cuEventQuery(CUevent handle) {
  return WithContext(__func__, [&](Context& context) -> Result {
    const std::shared_ptr<Event> event = context.events.Find(handle);
    if (event == nullptr) return UnknownHandle("event");
    const std::shared_ptr<Event::Recording>& recording = event->latest;
    if (recording == nullptr || recording->reached) return {};
    const auto now = std::chrono::steady_clock::now();
    if (!recording->first_polled) recording->first_polled = now;
    if (now - *recording->first_polled < kLongestPolling || ++recording->late_polls < kLatePolls) {
      return {CUDA_ERROR_NOT_READY};
    }
    return Reach(context, recording);
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned /*flags*/) {
  return WithStream(__func__, stream_handle, [&](Context& context, Stream& stream) -> Result {
    const std::shared_ptr<Event> event = context.events.Find(handle);
    if (event == nullptr) return UnknownHandle("event");
    stream.pending.emplace_back(
        [&context, recording = event->latest] { return Reach(context, recording); });
    return {};
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return WithContext(__func__, [&](Context& context) -> Result {
    const std::shared_ptr<Event> start = context.events.Find(start_handle);
    const std::shared_ptr<Event> end = context.events.Find(end_handle);
    for (const Event* event : {start.get(), end.get()}) {
      if (event == nullptr) return UnknownHandle("event");
      if (!event->timed || event->latest == nullptr) {
        return Error(CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
      }
      if (!event->latest->reached) return Error(CUDA_ERROR_NOT_READY, "an event is still pending");
    }
    const std::chrono::duration<float, std::milli> elapsed =
        *end->latest->reached - *start->latest->reached;
    *milliseconds = elapsed.count();
    return {};
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace warpfold::sim
