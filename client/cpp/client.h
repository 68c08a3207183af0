// The C++ client.
//
//   auto client = warpfold::Client::Connect("127.0.0.1:50051");
//   auto sums = client->Reduce("sum", warpfold::View(floats, {2, 3}), {.axes = 1});
//   auto values = warpfold::ToVector<float>(*sums);
#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/view.h"
#include "common/reply.h"
#include "common/spec.h"
#include "common/tensor.h"

namespace warpfold {

struct ClientOptions {
  // How long to wait for a host that neither accepts nor refuses the connection.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(5);
};

struct CallOptions {
  std::optional<std::chrono::duration<double>> timeout;  // Then DEADLINE_EXCEEDED.
  std::stop_token stop;                                  // Ends the call with CANCELLED.
};

// The axes to reduce, written as `1`, `{0, -1}` or `Axes::None()`. The default is all of them.
class Axes {
 public:
  Axes() = default;
  // NOLINTBEGIN(google-explicit-constructor): these conversions are the purpose of the class.
  Axes(int64_t axis) : list_(std::vector{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : list_(axes) {}
  Axes(std::vector<int64_t> axes) : list_(std::move(axes)) {}
  // NOLINTEND(google-explicit-constructor)

  static Axes None() { return std::vector<int64_t>(); }

  const std::optional<std::vector<int64_t>>& list() const { return list_; }

 private:
  std::optional<std::vector<int64_t>> list_;
};

struct ReduceOptions {
  Axes axes;
  bool keepdims = false;
};

// Safe to share between threads. Copies share one connection. Every call blocks until it ends.
class Client {
 public:
  // `address` is "host:port" or "unix:PATH". The connection is made by the first call and remade
  // when it breaks; while the server is out of reach, calls fail with UNAVAILABLE.
  static absl::StatusOr<Client> Connect(const std::string& address, ClientOptions options = {});

  // Computes all of `spec`'s reductions in one pass over `inputs`, which are x, y and z. Of each
  // input, only the bytes from its lowest element to its highest are sent.
  absl::StatusOr<Reply> Reduce(std::vector<TensorView> inputs, const ReduceSpec& spec,
                               CallOptions call = {}) const;

  // One operation of the catalogue, with its default options.
  absl::StatusOr<Tensor> Reduce(std::string op, TensorView x, const ReduceOptions& options = {},
                                CallOptions call = {}) const;
  absl::StatusOr<Tensor> Reduce(std::string op, std::vector<TensorView> inputs,
                                const ReduceOptions& options = {}, CallOptions call = {}) const;

  absl::StatusOr<Explanation> Explain(const ExplainSpec& spec, CallOptions call = {}) const;

  absl::StatusOr<ServerInfo> Info(CallOptions call = {}) const;

  // OK if the server is ready for work, and UNAVAILABLE while it starts or stops.
  absl::Status Health(CallOptions call = {}) const;

 private:
  class Connection;
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace warpfold
