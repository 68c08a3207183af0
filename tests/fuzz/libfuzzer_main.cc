// libFuzzer's entry points.

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/target.h"

using warpfold::fuzz::kTarget;

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kTarget.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  if (kTarget.mutate == nullptr || seed % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);
  warpfold::fuzz::Random random(seed);
  std::string input(data, data + size);
  kTarget.mutate(input, random);
  return input.copy(reinterpret_cast<char*>(data), capacity);
}
