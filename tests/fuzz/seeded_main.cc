// Runs a target on its seeds and on COUNT mutants of them, the same ones each time, without
// libFuzzer. With a FOLDER, it also saves the seeds there.
//
//   NAME_fuzz_test COUNT [FOLDER]

#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/fuzz/target.h"

namespace warpfold::fuzz {
namespace {

void MutateBytes(std::string& input, const std::string& donor, Random& random) {
  const size_t at = random() % (input.size() + 1);
  const size_t length = 1 + random() % 8;
  switch (random() % 5) {
    case 0:
      input.resize(at);
      break;
    case 1:
      input.erase(at, length);
      break;
    case 2:
      input.insert(at, donor, random() % donor.size(), length);
      break;
    case 3:
      input.replace(at, 1, donor, random() % donor.size(), 1);
      break;
    default:
      input.replace(at, 1, 1, static_cast<char>(random()));
  }
}

void Save(const std::vector<std::string>& seeds, const std::filesystem::path& folder) {
  for (size_t k = 0; k < seeds.size(); ++k) {
    std::ofstream file(folder / absl::StrCat("seed-", k), std::ios::binary);
    Require((file << seeds[k]).flush().good(), "the seeds can be saved");
  }
}

void Run(const std::vector<std::string>& seeds, int count) {
  for (size_t k = 0; k < seeds.size(); ++k) {
    Require(kTarget.run(seeds[k]), absl::StrCat("seed ", k, " is accepted"));
  }
  Random random(1);
  int accepted = 0;
  for (int k = 0; k < count; ++k) {
    std::string input = seeds[k % seeds.size()];
    do {
      if (kTarget.mutate != nullptr && random() % 4 != 0) {
        kTarget.mutate(input, random);
      } else {
        MutateBytes(input, seeds[random() % seeds.size()], random);
      }
    } while (random() % 2 == 0);
    accepted += kTarget.run(input) ? 1 : 0;
  }
  std::cout << seeds.size() << " seeds; " << accepted << " of " << count << " mutants accepted\n";
  Require(count == 0 || (accepted > 0 && accepted < count), "mutants meet both fates");
}

}  // namespace
}  // namespace warpfold::fuzz

int main(int argc, char** argv) {
  int count = 0;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &count)) {
    std::cerr << "usage: " << argv[0] << " COUNT [FOLDER]\n";
    return 2;
  }
  const std::vector<std::string> seeds = warpfold::fuzz::kTarget.seeds();
  if (argc == 3) warpfold::fuzz::Save(seeds, argv[2]);
  warpfold::fuzz::Run(seeds, count);
  return 0;
}
