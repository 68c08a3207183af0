// Sockets that listen on an address.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace warpfold {

// One for each of the host's addresses. They do not block. Destruction closes them, and removes a
// Unix socket's file.
class ListeningSockets {
 public:
  // `address` has passed CheckAddressForm.
  static absl::StatusOr<ListeningSockets> Open(const std::string& address);

  ListeningSockets(ListeningSockets&& other) noexcept;
  ~ListeningSockets();

  const std::vector<int>& descriptors() const { return descriptors_; }
  int port() const { return port_; }

 private:
  ListeningSockets() = default;

  absl::Status OpenUnix(const std::string& path);
  absl::Status OpenTcp(std::string host, const std::string& port);

  std::vector<int> descriptors_;
  int port_ = 0;
  std::string path_;
};

}  // namespace warpfold
