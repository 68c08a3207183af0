#include "server/rpc/net/address.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/status.h"

namespace warpfold {
namespace {

constexpr size_t kLongestPath = sizeof(sockaddr_un::sun_path) - 1;

bool IsUnixSocket(absl::string_view address) { return absl::StartsWith(address, kUnixScheme); }

std::optional<absl::string_view> HostOf(absl::string_view address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > 65535) {
    return std::nullopt;
  }
  return address.substr(0, colon);
}

}  // namespace

bool IsLoopback(absl::string_view address) {
  absl::string_view host = HostOf(address).value_or("");
  if (absl::ConsumePrefix(&host, "[")) {
    in6_addr six = {};
    constexpr int kFirstMappedByte = 12;  // Of the IPv4 address in ::ffff:127.0.0.1.
    return absl::ConsumeSuffix(&host, "]") &&
           inet_pton(AF_INET6, std::string(host).c_str(), &six) == 1 &&
           (IN6_IS_ADDR_LOOPBACK(&six) ||
            (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[kFirstMappedByte] == IN_LOOPBACKNET));
  }
  in_addr four = {};
  return host == "localhost" || (inet_pton(AF_INET, std::string(host).c_str(), &four) == 1 &&
                                 ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET);
}

bool IsLocal(absl::string_view address) { return IsUnixSocket(address) || IsLoopback(address); }

bool IsLocalPeer(absl::string_view peer) {
  if (absl::ConsumePrefix(&peer, "ipv4:") || absl::ConsumePrefix(&peer, "ipv6:")) {
    return IsLoopback(absl::StrReplaceAll(peer, {{"%5B", "["}, {"%5D", "]"}}));
  }
  return IsUnixSocket(peer) || absl::StartsWith(peer, "unix-abstract:");
}

absl::Status CheckAddressForm(absl::string_view address) {
  if (IsUnixSocket(address)) {
    address.remove_prefix(kUnixScheme.size());
    if (!address.empty() && address.size() <= kLongestPath) return absl::OkStatus();
    return Invalid("a socket's path must have 1 to ", kLongestPath, " bytes");
  }
  if (HostOf(address)) return absl::OkStatus();
  return Invalid("it must be host:port, with a port from 0 to 65535, or unix:PATH");
}

std::string WithPort(absl::string_view address, int port) {
  if (IsUnixSocket(address)) return std::string(address);
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

}  // namespace warpfold
