#include "server/rpc/net/acceptor.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <utility>
#include <vector>

#include "server/log/log.h"

namespace warpfold {

Acceptor::Acceptor(ListeningSockets sockets, int spare_files, std::function<void(int)> adopt)
    : sockets_(std::move(sockets)),
      spare_files_(spare_files),
      adopt_(std::move(adopt)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Acceptor::Run(const std::stop_token& stop) const {
  std::vector<pollfd> sockets;
  for (const int socket : sockets_.descriptors()) sockets.push_back({socket, POLLIN});
  const std::stop_callback wake(stop,
                                [this] { shutdown(sockets_.descriptors().front(), SHUT_RDWR); });
  while (!stop.stop_requested()) {
    if (poll(sockets.data(), sockets.size(), /*timeout=*/-1) <= 0) continue;
    for (const pollfd& socket : sockets) {
      if (socket.revents != 0) AcceptOne(socket.fd);
    }
  }
}

void Acceptor::AcceptOne(int socket) const {
  const int connection = accept4(socket, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (connection < 0) {
    // The connection still waits, so trying again at once would spin.
    const bool lacks_room =
        errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
    if (lacks_room) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return;
  }
  // A new descriptor is the lowest that is free, so its number says how many are open.
  const int64_t limit = sysconf(_SC_OPEN_MAX);
  if (connection < limit - spare_files_) return adopt_(connection);
  close(connection);
  LogRationed(LogLevel::kWarn, "connection refused: too many open files", {{"limit", limit}});
}

}  // namespace warpfold
