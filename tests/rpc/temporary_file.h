// A file, in a folder of its own, that lasts as long as the object.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace warpfold::test {

class TemporaryFile {
 public:
  // Only names a path, for the test to make something there.
  TemporaryFile() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }

  explicit TemporaryFile(const std::string& contents) : TemporaryFile() {
    std::ofstream(path(), std::ios::binary) << contents;
  }

  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { std::filesystem::remove_all(folder_); }

  std::string path() const { return folder_ + "/file"; }

 private:
  std::string folder_ = testing::TempDir() + "warpfold-XXXXXX";
};

}  // namespace warpfold::test
