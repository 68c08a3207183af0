// The device under test, and ways to ask it a question and judge the answer.
//
//   WARPFOLD_TEST_DEVICE  cpu (the default) or cuda
//   WARPFOLD_TEST_SEED    where the random tests start
//   WARPFOLD_TEST_CASES   how many random requests to try
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "server/engine/engine.h"
#include "server/metrics/metrics.h"
#include "tests/devices/request.h"

namespace warpfold::test {

// A fresh device of the chosen kind; `cpu_threads` is 0 for all. Ends the program if there is none,
// so that no test can pass on another device. The first call prints the device's name.
//
// With `exact_buffers`, even a small call on a GPU gets new buffers of just its size, so that the
// simulator and compute-sanitizer notice any stray access. The Data suites use a GPU as a server
// does.
std::unique_ptr<Device> OpenDevice(int cpu_threads = 0, bool exact_buffers = true);

std::vector<std::unique_ptr<Device>> Alone(std::unique_ptr<Device> device);

// The device under test, and beside a GPU a second one: another GPU if there is one, and otherwise
// the CPU.
std::vector<std::unique_ptr<Device>> OpenDevices();

// The first GPU alone, taking every task of more than one step for a long one.
std::vector<std::unique_ptr<Device>> OpenGpuThatPacesEverything();

bool OnCuda();
bool OnSimulator();
uint64_t Seed();
int RandomCases();

// An engine with a device, a kernel cache and metrics of its own.
struct TestEngine {
  explicit TestEngine(int cpu_threads = 0, EngineOptions options = {});

  Metrics metrics;
  Engine engine;
};

// The engine that most tests use, so that they share compiled kernels.
Engine& SharedEngine();

absl::StatusOr<Reply> Ask(const Request& request, Engine& engine = SharedEngine());

// Whether `reply` is the reference's answer, or the same refusal. A failure describes the request.
absl::Status Judge(const absl::StatusOr<Reply>& reply, const Request& request);

// Whether the device answers as the reference does.
absl::Status Agrees(const Request& request);

// One result, written out.
struct Answer {
  DType dtype;
  std::vector<Real> values;  // In row-major order; two for each complex element.
  int ulps = 0;              // How far from each value the result may be before it is rounded.
};

// Whether the device gives these answers, one for each reduction.
absl::Status Gives(const Request& request, const std::vector<Answer>& answers);

// Both of the above, which also holds the reference to the answers.
absl::Status BothGive(const Request& request, const std::vector<Answer>& answers);

struct Row {
  Reduction reduction;
  Answer answer;
};

// BothGive, with each answer written beside its reduction. The rows make one request.
absl::Status Table(std::vector<Tensor> inputs, const std::vector<Row>& rows,
                   std::optional<Shape> axes = std::nullopt);

}  // namespace warpfold::test
