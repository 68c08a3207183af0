#include "tests/cuda_sim/cache.h"

#include <cstdint>
#include <fstream>
#include <random>
#include <sstream>
#include <utility>

#include "absl/strings/str_format.h"

namespace warpfold::sim {

namespace fs = std::filesystem;

void Digest::Add(std::string_view text) {
  constexpr __uint128_t kPrime = __uint128_t{1} << 88 | 0x13b;
  for (const char byte : text) state_ = (state_ ^ static_cast<unsigned char>(byte)) * kPrime;
  // The length keeps ("ab", "c") apart from ("a", "bc").
  state_ = (state_ ^ text.size()) * kPrime;
}

std::string Digest::Hex() const {
  return absl::StrFormat("%016x%016x", static_cast<uint64_t>(state_ >> 64),
                         static_cast<uint64_t>(state_));
}

std::string ReadFile(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(content).str();
}

bool WriteFile(const fs::path& path, std::string_view content) {
  std::error_code reported_by_the_write;
  fs::create_directories(path.parent_path(), reported_by_the_write);
  std::ofstream file(path, std::ios::binary);
  file << content << std::flush;
  return file.good();
}

Draft::Draft(fs::path target) : target_(std::move(target)), path_(target_) {
  std::random_device random;
  path_ += absl::StrFormat(".draft-%08x%08x", random(), random());
}

Draft::~Draft() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

bool Draft::Publish() {
  std::error_code lost_the_race;
  fs::rename(path_, target_, lost_the_race);
  return fs::exists(target_);
}

}  // namespace warpfold::sim
