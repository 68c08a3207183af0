#include "server/engine/persistence/loader.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "server/base/stopwatch.h"
#include "server/engine/persistence/entries.h"
#include "server/log/log.h"

namespace warpfold {
namespace {

struct Load {
  disk::Entry entry;
  ResidentTensor tensor;
  ManagedDevice* device = nullptr;

  int64_t charge() const { return ResidentCharge(entry.capacity_bytes); }
};

// First every tensor that can have its own device, and then the others, the largest first.
absl::Status ChooseDevices(std::vector<Load>& loads, ManagedDevices& devices) {
  std::map<const ManagedDevice*, int64_t> room;
  int64_t all_room = 0;
  for (ManagedDevice& device : devices)
    all_room += room[&device] = device.budget(Pool::kResident).room();
  const auto try_on = [&](Load& load, ManagedDevice* device) {
    if (device == nullptr || load.charge() > room[device]) return false;
    room[device] -= load.charge();
    load.device = device;
    return true;
  };

  // Those of one size are then read in the order in which they were written.
  std::ranges::sort(loads, {}, [](const Load& load) {
    return std::pair(-load.charge(), load.entry.files.number);
  });
  int64_t needed = 0;
  for (Load& load : loads) {
    needed += load.charge();
    try_on(load, FindDevice(devices, load.entry.device).value_or(nullptr));
  }
  for (Load& load : loads) {
    const auto roomiest =
        std::ranges::max_element(devices, {}, [&](const ManagedDevice& d) { return room[&d]; });
    if (load.device != nullptr || try_on(load, &*roomiest)) continue;
    return Failure(Reason::kMemoryLimit, "no device has room for ", Describe(load.entry.key), " (",
                   load.charge(), " bytes). The persistent tensors take ", needed,
                   " bytes, and the devices may hold ", all_room,
                   " in all. They are still on disk: raise --resident-bytes, or add a device");
  }
  return absl::OkStatus();
}

// Reads one tensor's files into its memory. DATA_LOSS means that they are damaged.
class FilesLoader {
 public:
  FilesLoader(const disk::Path& root, const disk::TensorFiles& files, const DeviceTensor& tensor,
              Dispatcher& dispatcher, std::span<std::byte> buffer)
      : root_(root), files_(files), tensor_(tensor), dispatcher_(dispatcher), buffer_(buffer) {}

  absl::Status Run() {
    absl::Status status = ReadElements();
    if (status.ok() && files_.log.bytes > 0) status = ReplayLog();
    WF_RETURN_IF_ERROR(dispatcher_.Wait());
    return status;
  }

 private:
  absl::Status ReadElements() {
    WF_ASSIGN_OR_RETURN(
        disk::FileReader reader,
        disk::FileReader::Open(disk::ElementsPath(root_, files_.number), files_.elements));
    WF_RETURN_IF_ERROR(disk::SkipSafetensorsHeader(reader));
    if (reader.left() > BytesOf(tensor_)) return reader.Damaged("has a header of the wrong length");
    int64_t done = 0;
    return reader.ReadRest(buffer_, [&](std::span<const std::byte> bytes) {
      WF_RETURN_IF_ERROR(CheckStop());
      const int64_t size = std::ssize(bytes);
      done += size;
      return dispatcher_.Copy(Memory::OnHost(bytes.data(), size),
                              tensor_.memory.Slice(done - size, size));
    });
  }

  // The checksum is verified first, so that no kernel is compiled for a damaged record.
  absl::Status ReplayLog() {
    const disk::Path path = disk::LogPath(root_, files_.number);
    WF_ASSIGN_OR_RETURN(disk::FileReader reader, disk::FileReader::Open(path, files_.log));
    WF_RETURN_IF_ERROR(reader.ReadRest(buffer_, [&](auto) { return CheckStop(); }));
    WF_ASSIGN_OR_RETURN(reader, disk::FileReader::Open(path, files_.log));
    while (reader.left() > 0) {
      WF_RETURN_IF_ERROR(CheckStop());
      WF_RETURN_IF_ERROR(ReplayRecord(reader));
    }
    return absl::OkStatus();
  }

  absl::Status ReplayRecord(disk::FileReader& reader) {
    WF_ASSIGN_OR_RETURN(Layout layout, disk::ReadRecordHeader(reader));
    const absl::StatusOr<DeviceTensor> view = tensor_.View(std::move(layout), BytesOf(tensor_));
    if (!view.ok() || BytesOf(*view) > std::ssize(buffer_)) {
      return reader.Damaged("has a record that does not fit its tensor");
    }
    WF_RETURN_IF_ERROR(reader.Read(buffer_.first(BytesOf(*view))));
    const DeviceTensor elements = {{view->dtype, {view->layout.shape}},
                                   Memory::OnHost(buffer_.data(), BytesOf(*view))};
    if (IsDense(view->layout)) return CopyTensor(dispatcher_, elements, *view);
    WF_ASSIGN_OR_RETURN(Update update, Update::Assign(dispatcher_, elements, *view));
    WF_RETURN_IF_ERROR(std::move(update).Launch(dispatcher_));
    return dispatcher_.Wait();  // This frees its working memory.
  }

  absl::Status CheckStop() const {
    return dispatcher_.stop().stop_requested() ? absl::CancelledError("the server is stopping")
                                               : absl::OkStatus();
  }

  const disk::Path& root_;
  const disk::TensorFiles& files_;
  const DeviceTensor& tensor_;
  Dispatcher& dispatcher_;
  const std::span<std::byte> buffer_;
};

absl::Status LoadOne(Load& load, const disk::Path& root, Store& store, std::span<std::byte> buffer,
                     const std::stop_token& stop) {
  ResidentTensor tensor = std::move(load.tensor);
  WF_ASSIGN_OR_RETURN(tensor.data, store.quota().Allocate(*load.device, load.entry.type,
                                                          load.entry.capacity_bytes));
  Dispatcher dispatcher(std::numeric_limits<double>::max(), store.name(), stop);
  WF_RETURN_IF_ERROR(FilesLoader(root, load.entry.files, tensor.data, dispatcher, buffer).Run());
  store.Publish({&tensor, 1});
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadTensors(disk::StateFolder& folder, std::vector<disk::Entry> entries,
                         Namespaces& namespaces, ManagedDevices& devices,
                         const std::stop_token& stop) {
  Stopwatch stopwatch;
  std::vector<Load> loads;
  std::vector<disk::Key> expired;
  for (disk::Entry& entry : entries) {
    WF_ASSIGN_OR_RETURN(ResidentTensor tensor, Within(Describe(entry.key), TensorOf(entry)));
    if (tensor.expiry <= ResidentTensor::Clock::now()) {
      expired.push_back(entry.key);
    } else {
      loads.push_back({std::move(entry), std::move(tensor)});
    }
  }
  WF_RETURN_IF_ERROR(ChooseDevices(loads, devices));

  WF_ASSIGN_OR_RETURN(const Memory buffer, devices.front().host().Allocate(disk::kRecordBytes));
  int64_t loaded = 0;
  int64_t bytes = 0;
  int64_t moved = 0;
  for (Load& load : loads) {
    const disk::Entry& entry = load.entry;
    const absl::Status status =
        LoadOne(load, folder.root(), namespaces.StoreOf(entry.key.space), buffer.As(), stop);
    if (absl::IsDataLoss(status)) {
      Log(LogLevel::kError,
          "a persistent tensor is damaged, and its files are set aside in damaged/",
          {{"namespace", entry.key.space},
           {"cause", status.message()},
           {"tensor", entry.key.name}});
      WF_RETURN_IF_ERROR(folder.SetAside(entry, status));
      continue;
    }
    WF_RETURN_IF_ERROR(Within(Describe(entry.key), status));
    ++loaded;
    bytes += BytesOf(entry.type);
    moved += load.device->name() != entry.device ? 1 : 0;
  }
  // If the disk refuses this, the next start finds them expired again.
  if (!expired.empty()) folder.Commit({}, expired).IgnoreError();
  WF_RETURN_IF_ERROR(folder.Sweep());

  if (moved > 0) {
    Log(LogLevel::kWarn,
        "some persistent tensors are on another device now, since theirs is gone or full",
        {{"tensors", moved}});
  }
  Log(LogLevel::kInfo, "loaded the persistent tensors",
      {{"tensors", loaded}, {"bytes", bytes}, {"seconds", stopwatch.Lap()}});
  return absl::OkStatus();
}

}  // namespace warpfold
