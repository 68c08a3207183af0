// Takes new connections. gRPC's own acceptor stops for good the first time that the process has no
// descriptor to spare, which any peer could bring about.
#pragma once

#include <functional>
#include <thread>

#include "server/rpc/net/socket.h"

namespace warpfold {

class Acceptor {
 public:
  // Calls `adopt` on a thread of its own with each connection's descriptor, until destruction. One
  // that would leave the process fewer than `spare_files` is closed instead.
  Acceptor(ListeningSockets sockets, int spare_files, std::function<void(int)> adopt);

 private:
  void Run(const std::stop_token& stop) const;
  void AcceptOne(int socket) const;

  const ListeningSockets sockets_;
  const int spare_files_;
  const std::function<void(int)> adopt_;
  std::jthread thread_;
};

}  // namespace warpfold
