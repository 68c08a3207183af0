#include "server/rpc/net/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <set>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "server/rpc/net/address.h"

namespace warpfold {
namespace {

constexpr int kSocketType = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr int kUnacknowledgedMs = 60'000;

absl::Status Failure(int error) {
  return absl::UnavailableError(error == EADDRINUSE ? "the address is in use"
                                                    : std::generic_category().message(error));
}

// Gives a descriptor, or minus the error number. Connections inherit the options.
int Listen(const sockaddr* name, socklen_t size) {
  const int descriptor = socket(name->sa_family, kSocketType, 0);
  if (descriptor < 0) return -errno;
  const auto set = [&](int level, int option, int value) {
    setsockopt(descriptor, level, option, &value, sizeof(value));
  };
  if (name->sa_family == AF_INET6) set(IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (name->sa_family != AF_UNIX) {
    set(SOL_SOCKET, SO_REUSEADDR, 1);
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    set(IPPROTO_TCP, TCP_USER_TIMEOUT, kUnacknowledgedMs);
  }
  if (bind(descriptor, name, size) == 0 && listen(descriptor, INT_MAX) == 0) return descriptor;
  const int error = errno;
  close(descriptor);
  return -error;
}

in_port_t& PortOf(sockaddr* name) {
  return name->sa_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(name)->sin6_port
                                     : reinterpret_cast<sockaddr_in*>(name)->sin_port;
}

}  // namespace

absl::StatusOr<ListeningSockets> ListeningSockets::Open(const std::string& address) {
  ListeningSockets sockets;
  const size_t colon = address.rfind(':');
  WF_RETURN_IF_ERROR(absl::StartsWith(address, kUnixScheme)
                         ? sockets.OpenUnix(address.substr(kUnixScheme.size()))
                         : sockets.OpenTcp(address.substr(0, colon), address.substr(colon + 1)));
  return sockets;
}

ListeningSockets::ListeningSockets(ListeningSockets&& other) noexcept
    : descriptors_(std::move(other.descriptors_)),
      port_(other.port_),
      path_(std::exchange(other.path_, {})) {}

ListeningSockets::~ListeningSockets() {
  if (!path_.empty()) unlink(path_.c_str());
  for (const int descriptor : descriptors_) close(descriptor);
}

// Replaces a socket that a dead server left, and no other file.
absl::Status ListeningSockets::OpenUnix(const std::string& path) {
  sockaddr_un local = {.sun_family = AF_UNIX};
  path.copy(local.sun_path, sizeof(local.sun_path) - 1);
  const auto* name = reinterpret_cast<const sockaddr*>(&local);
  const int probe = socket(AF_UNIX, kSocketType, 0);
  const bool taken = connect(probe, name, sizeof(local)) == 0 || errno == EAGAIN;
  close(probe);
  if (taken) return absl::UnavailableError("another server is listening there");
  if (struct stat file = {}; stat(path.c_str(), &file) == 0 && S_ISSOCK(file.st_mode)) {
    unlink(path.c_str());
  }

  const int descriptor = Listen(name, sizeof(local));
  if (descriptor < 0) return Failure(-descriptor);
  descriptors_.push_back(descriptor);
  path_ = path;
  return absl::OkStatus();
}

// Either wildcard stands for both, as it does in gRPC.
absl::Status ListeningSockets::OpenTcp(std::string host, const std::string& port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool anywhere = host == "0.0.0.0" || host == "::";
  const addrinfo wanted = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int outcome = getaddrinfo(anywhere ? nullptr : host.c_str(), port.c_str(), &wanted, &found);
  if (outcome != 0) return absl::UnavailableError(gai_strerror(outcome));
  const absl::Cleanup free_found = [found] { freeaddrinfo(found); };

  std::set<std::string> seen;
  int error = 0;
  for (addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    sockaddr* name = entry->ai_addr;
    if (!seen.emplace(reinterpret_cast<const char*>(name), entry->ai_addrlen).second) continue;
    if (port_ != 0) PortOf(name) = htons(port_);
    if (const int descriptor = Listen(name, entry->ai_addrlen); descriptor >= 0) {
      descriptors_.push_back(descriptor);
      getsockname(descriptor, name, &entry->ai_addrlen);
      port_ = ntohs(PortOf(name));
    } else {
      error = -descriptor;
      if (error != EAFNOSUPPORT && error != EADDRNOTAVAIL) return Failure(error);  // Else no IPv6.
    }
  }
  return descriptors_.empty() ? Failure(error) : absl::OkStatus();
}

}  // namespace warpfold
