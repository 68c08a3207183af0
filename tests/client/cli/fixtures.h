// Small tensors and scratch files for the tests of the command-line client.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "client/cli/files/array.h"
#include "tests/support/status.h"

namespace warpfold::cli {

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The elements in the order in which they are stored.
template <typename T>
std::vector<T> Stored(const Array& array) {
  std::vector<T> values(array.bytes.data.size() / sizeof(T));
  array.bytes.data.copy(reinterpret_cast<char*>(values.data()), array.bytes.data.size());
  return values;
}

// Whether `array` points into `file` rather than at a copy.
inline bool Shares(const Array& array, const SharedBytes& file) {
  return array.bytes.owner == file.owner;
}

// Gives each test a directory of its own.
class ScratchTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(directory_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(directory_); }

  std::string Path(const std::string& name) const { return directory_ + "/" + name; }

  std::string Write(const std::string& name, const std::string& contents) const {
    std::ofstream(Path(name), std::ios::binary) << contents;
    return Path(name);
  }

  std::string Read(const std::string& name) const {
    std::ifstream file(Path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  std::vector<std::string> Files() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(directory_)) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

 private:
  std::string directory_ = testing::TempDir() + "warpfold-XXXXXX";
};

}  // namespace warpfold::cli
