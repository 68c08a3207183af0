// What the client's calls take, besides requests and tensors.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/reply.h"
#include "common/request.h"

namespace warpfold {

// The files are PEM.
struct TlsOptions {
  std::string ca_file;  // Who may sign a server's certificate. By default, the system's CAs.
  std::string client_cert_file;  // With its key, for a server that demands mutual TLS.
  std::string client_key_file;
  std::string server_name;  // What the certificate must name. By default, the address's host.
};

struct ClientOptions {
  // How long to wait for a host that neither accepts nor refuses the connection.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(5);

  // More servers. A call that needs no resident tensor, running state or region goes to each server
  // in turn, and on to the next if that one is UNAVAILABLE or OVERLOADED. All other calls go to the
  // first server.
  std::vector<std::string> replicas;

  // How often to try again when every server that could take a call is UNAVAILABLE or
  // OVERLOADED, if that is safe. The wait starts at about 50 ms and doubles, up to 2 s.
  int retries = 3;

  // A bearer token, or a file whose first token is taken. It goes to every server, and without
  // `tls` anyone on the way can read it.
  std::string token;
  std::string token_file;

  std::optional<TlsOptions> tls;  // Without it, connections are plaintext.
};

// How far the chunks of one upload or download have come. A retry starts again from zero.
struct Progress {
  enum Direction { kUpload, kDownload };

  Direction direction = kUpload;
  int64_t bytes = 0;
  std::optional<int64_t> total_bytes;  // Absent while an extent is unknown.
};

struct CallOptions {
  std::optional<std::chrono::duration<double>> timeout;  // For all of a call, retries included.
  std::stop_token stop;                                  // Ends the call with CANCELLED.
  std::function<void(const Progress&)> progress;         // Called after each chunk.
};

// Like read(2): puts a tensor's next bytes, row-major, at the start of `buffer` and gives their
// number, or 0 at the end. An error ends the call with that error.
using Source = std::function<absl::StatusOr<size_t>(std::span<std::byte> buffer)>;

// Takes a download. An error from either function ends the call with that error.
struct Sink {
  // Optional. Called once, before any bytes, with the tensor and the shape of the view.
  std::function<absl::Status(const TensorInfo& tensor, const Shape& shape)> begin;
  // The next bytes, row-major. They may end within an element.
  std::function<absl::Status(std::span<const std::byte> bytes)> write;
};

// NOLINTBEGIN(google-explicit-constructor): conversions are the purpose of these two classes.

// The inputs x, y and z, written as `x` or `{x, y}`. Each may live anywhere.
class Inputs {
 public:
  template <std::convertible_to<Operand> Input>
  Inputs(Input x) : list_{Operand(std::move(x))} {}
  Inputs(std::initializer_list<Operand> inputs) : list_(inputs) {}
  template <std::convertible_to<Operand> Input>
  Inputs(const std::vector<Input>& inputs) : list_(inputs.begin(), inputs.end()) {}

  std::vector<Operand> list() && { return std::move(list_); }

 private:
  std::vector<Operand> list_;
};

// The axes to reduce, written as `1`, `{0, -1}` or `Axes::None()`. The default is all of them.
class Axes {
 public:
  Axes() = default;
  Axes(int64_t axis) : list_(std::vector{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : list_(axes) {}
  Axes(std::vector<int64_t> axes) : list_(std::move(axes)) {}

  static Axes None() { return std::vector<int64_t>(); }

  const std::optional<std::vector<int64_t>>& list() const { return list_; }

 private:
  std::optional<std::vector<int64_t>> list_;
};

// NOLINTEND(google-explicit-constructor)

struct ReduceOptions {
  Axes axes;
  bool keepdims = false;
};

}  // namespace warpfold
