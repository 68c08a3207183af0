// Makes the call of one case of tests/client/retry_cases.yaml with the C++ client.
//
//   client_case_driver ADDRESS[,REPLICA...] CASE
//
// CASE is the case as JSON. Prints the outcome of the call, or of each step of a batch, one to a
// line. tests/client/python/test_retry_cases.py runs the server and judges the outcomes.

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/cpp/client.h"

namespace warpfold::test {
namespace {

using nlohmann::json;

template <typename T>
std::optional<T> OptionalField(const json& object, const char* name) {
  return object.contains(name) ? std::optional(object.at(name).get<T>()) : std::nullopt;
}

// Builds requests from their descriptions, and owns their data.
class Requests {
 public:
  ReduceRequest Build(const json& description) {
    ReduceRequest request = {.spec = {.reductions = {{.op = "sum"}}}};
    if (const auto step = OptionalField<int>(description, "uses")) {
      request.inputs = {StepResult{*step}};
    } else if (const auto name = OptionalField<std::string>(description, "resident")) {
      request.inputs = {ResidentView{*name}};
    } else if (const size_t bytes = description.value("bytes", 8); bytes > 0) {
      request.inputs = {View(data_.emplace_back(bytes))};
    }
    const auto if_version = OptionalField<uint64_t>(description, "if_version");
    if (const auto name = OptionalField<std::string>(description, "store")) {
      request.destinations = {StoreAs(*name, if_version)};
    }
    if (const auto name = OptionalField<std::string>(description, "running")) {
      request.running = {.name = *name,
                         .reset = description.value("reset", false),
                         .ttl_seconds = OptionalField<double>(description, "ttl"),
                         .if_version = if_version};
    }
    return request;
  }

 private:
  std::deque<std::vector<uint8_t>> data_;
};

std::vector<absl::Status> Run(const Client& client, const json& test_case) {
  Requests requests;
  if (test_case.contains("reduce")) {
    return {client.Reduce(requests.Build(test_case.at("reduce"))).status()};
  }
  if (test_case.contains("put")) {
    const ReduceRequest request = requests.Build(test_case.at("put"));
    return {client.Put(request.inputs.at(0), request.destinations.at(0)).status()};
  }
  std::vector<ReduceRequest> steps;
  for (const json& step : test_case.at("batch")) steps.push_back(requests.Build(step));
  const absl::StatusOr<BatchReply> replies = client.Batch(steps);
  std::vector<absl::Status> outcomes(steps.size(), replies.status());
  for (size_t k = 0; replies.ok() && k < steps.size(); ++k) outcomes[k] = replies->at(k).status();
  return outcomes;
}

int Main(const std::string& addresses, const json& test_case) {
  const std::vector<std::string> all = absl::StrSplit(addresses, ',');
  const ClientOptions options = {.replicas = {all.begin() + 1, all.end()}, .retries = 2};
  const Client client = Client::Connect(all.front(), options).value();
  if (test_case.contains("limit_falls_to")) {
    // The client learns the old limit from this call.
    if (!Run(client, {{"batch", json::array({json::object()})}}).front().ok()) return EXIT_FAILURE;
  }
  for (const absl::Status& outcome : Run(client, test_case)) {
    const std::optional<Reason> reason = ReasonOf(outcome);
    std::cout << (reason ? Name(*reason) : absl::StatusCodeToString(outcome.code())) << '\n';
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace warpfold::test

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: client_case_driver ADDRESS[,REPLICA...] CASE\n";
    return EXIT_FAILURE;
  }
  return warpfold::test::Main(argv[1], nlohmann::json::parse(argv[2]));
}
