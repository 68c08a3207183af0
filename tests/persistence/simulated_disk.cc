#include "tests/persistence/simulated_disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <sstream>
#include <utility>

namespace warpfold::test {
namespace {

namespace fs = std::filesystem;

std::mutex mutex;  // Guards the disk, and all its members.
SimulatedDisk* the_disk = nullptr;

std::shared_ptr<const std::string> ContentsOf(const fs::path& file) {
  std::ostringstream contents;
  contents << std::ifstream(file, std::ios::binary).rdbuf();
  return std::make_shared<const std::string>(std::move(contents).str());
}

fs::path PathOf(int descriptor) {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

ssize_t Write(int file, const void* bytes, size_t size, off_t offset) {
  return SimulatedDisk::Intercept(SimulatedDisk::kWrite, PathOf(file),
                                  [=] { return syscall(SYS_pwrite64, file, bytes, size, offset); });
}

int SyncFile(int file) {
  return static_cast<int>(
      SimulatedDisk::Intercept(SimulatedDisk::kSync, PathOf(file), [] { return 0; }));
}

}  // namespace

void WriteImage(const fs::path& root, const Image& image) {
  fs::remove_all(root);
  fs::create_directories(root);
  for (const auto& [path, contents] : image) {
    if (contents == nullptr) {
      fs::create_directory(root / path);
    } else {
      std::ofstream(root / path, std::ios::binary) << *contents;
    }
  }
}

SimulatedDisk::SimulatedDisk(fs::path root, const Image& image, std::optional<Fault> fault)
    : root_(std::move(root)), fault_(fault) {
  WriteImage(root_, image);
  const std::lock_guard lock(mutex);
  Sync(root_);
  for (const auto& [path, contents] : image) Sync(root_ / path);
  the_disk = this;
}

SimulatedDisk::~SimulatedDisk() {
  const std::lock_guard lock(mutex);
  the_disk = nullptr;
  for (const auto& [inode, descriptor] : held_) close(descriptor);
}

void SimulatedDisk::Mend() {
  const std::lock_guard lock(mutex);
  if (has_failed_) fault_.reset();
}

bool SimulatedDisk::has_failed() const {
  const std::lock_guard lock(mutex);
  return has_failed_;
}

std::vector<std::string> SimulatedDisk::operations() const {
  const std::lock_guard lock(mutex);
  return operations_;
}

std::set<Image> SimulatedDisk::Crashes() {
  const std::lock_guard lock(mutex);
  return CrashesLocked();
}

std::set<Image> SimulatedDisk::TakeEarlierCrashes() {
  const std::lock_guard lock(mutex);
  return std::exchange(earlier_crashes_, {});
}

ssize_t SimulatedDisk::Intercept(Operation operation, const fs::path& path,
                                 const std::function<ssize_t()>& real) {
  const std::lock_guard lock(mutex);
  SimulatedDisk* const disk = the_disk;
  if (disk == nullptr || !path.string().starts_with(disk->root_.string())) return real();

  const std::optional<Fault>& fault = disk->fault_;
  const bool first = fault && fault->operation == std::ssize(disk->operations_);
  const bool fails = first || (fault && fault->lasts && disk->has_failed_);
  disk->has_failed_ = disk->has_failed_ || fails;
  constexpr std::array kNames = {"write ", "sync ", "rename "};
  disk->operations_.push_back(kNames[operation] + path.extension().string());
  // A run with a fault is the same as one without until the fault comes.
  if (!fault || disk->has_failed_) disk->earlier_crashes_.merge(disk->CrashesLocked());

  if (operation == kSync && (!fails || (first && fault->error == EIO))) disk->Sync(path);
  if (!fails) return real();
  errno = fault->error;
  return -1;
}

std::optional<SimulatedDisk::Name> SimulatedDisk::Hold(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_PATH);
  struct stat status = {};
  if (descriptor < 0 || fstat(descriptor, &status) != 0)
    return std::nullopt;  // It was just deleted.
  if (!held_.try_emplace(status.st_ino, descriptor).second) close(descriptor);
  return Name{status.st_ino, S_ISDIR(status.st_mode)};
}

SimulatedDisk::Names SimulatedDisk::List(const fs::path& folder) {
  Names names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (const std::optional<Name> name = Hold(entry)) names.emplace(entry, *name);
  }
  return names;
}

void SimulatedDisk::Sync(const fs::path& path) {
  const std::optional<Name> name = Hold(path);
  if (name && name->is_folder) synced_names_[path] = List(path);
  if (name && !name->is_folder) synced_contents_[name->inode] = ContentsOf(path);
}

void SimulatedDisk::AddToImage(const fs::path& folder, bool synced_names, Image& image) {
  static const auto kEmpty = std::make_shared<const std::string>();
  for (const auto& [path, name] : synced_names ? synced_names_[folder] : List(folder)) {
    image[path.lexically_relative(root_)] =
        name.is_folder ? nullptr : synced_contents_.try_emplace(name.inode, kEmpty).first->second;
    if (name.is_folder) AddToImage(path, synced_names, image);
  }
}

std::set<Image> SimulatedDisk::CrashesLocked() {
  std::array<Image, 2> images;
  AddToImage(root_, /*synced_names=*/true, images[0]);
  AddToImage(root_, /*synced_names=*/false, images[1]);
  return {images.begin(), images.end()};
}

}  // namespace warpfold::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  return warpfold::test::Write(file, bytes, size, offset);
}
ssize_t pwrite64(int file, const void* bytes, size_t size, off_t offset) {
  return warpfold::test::Write(file, bytes, size, offset);
}
int fsync(int file) { return warpfold::test::SyncFile(file); }
int fdatasync(int file) { return warpfold::test::SyncFile(file); }
int rename(const char* from, const char* to) noexcept {
  using warpfold::test::SimulatedDisk;
  return static_cast<int>(SimulatedDisk::Intercept(
      SimulatedDisk::kRename, from, [=] { return renameat(AT_FDCWD, from, AT_FDCWD, to); }));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
