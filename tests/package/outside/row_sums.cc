// Has the server at the given address sum the rows of a matrix.

#include <warpfold/client.h>
#include <warpfold/gpu_memory.h>
#include <warpfold/options.h>
#include <warpfold/quantiles.h>
#include <warpfold/resident.h>
#include <warpfold/running.h>
#include <warpfold/shared_memory.h>
#include <warpfold/view.h>

#include <iostream>
#include <vector>

namespace {

absl::Status PrintRowSums(const char* address) {
  WF_ASSIGN_OR_RETURN(const auto client, warpfold::Client::Connect(address));
  const std::vector<float> data = {1, 2, 3, 4, 5, 6};
  WF_ASSIGN_OR_RETURN(const auto sums,
                      client.Reduce("sum", warpfold::View(data, {2, 3}), {.axes = 1}));
  WF_ASSIGN_OR_RETURN(const auto values, warpfold::ToVector<float>(sums));
  for (const float value : values) std::cout << value << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = PrintRowSums(argc > 1 ? argv[1] : "127.0.0.1:50051");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
