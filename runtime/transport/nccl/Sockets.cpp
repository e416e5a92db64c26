#include "transport/nccl/Sockets.h"

#include "transport/nccl/Settings.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

namespace tpo::runtime {
namespace {

constexpr timeval patience{20, 0};

struct Listing {
  sockaddr_storage address{};
  socklen_t addressBytes = 0;
  uint64_t token = 0;

  [[nodiscard]] sockaddr *generic() { return reinterpret_cast<sockaddr *>(&address); }
};

struct Introduction {
  /// The listener's.
  uint64_t token = 0;
  int64_t rank = 0;
};

bool isUsable(const ifaddrs &entry, int family) {
  if (!entry.ifa_addr || entry.ifa_addr->sa_family != family || !(entry.ifa_flags & IFF_UP))
    return false;
  // A link-local address means nothing without the other host's name for the link.
  return family == AF_INET ||
         !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6 *>(entry.ifa_addr)->sin6_addr);
}

Listing chooseAddress(bool isOneHost) {
  std::vector<std::string_view> patterns = {"ib", "^docker,lo,virbr", "docker", "lo"};
  const std::string given = readNcclSetting("NCCL_SOCKET_IFNAME").value_or("");
  if (isOneHost)
    patterns = {"=lo"};
  else if (!given.empty())
    patterns = {given};

  ifaddrs *first = nullptr;
  checkSystem(getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const std::string_view pattern : patterns)
    for (const int family : {AF_INET, AF_INET6})
      for (const ifaddrs *entry = first; entry; entry = entry->ifa_next)
        if (isUsable(*entry, family) && admitsInterface(pattern, entry->ifa_name)) {
          Listing listing{.token = randomToken()};
          listing.addressBytes = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
          std::copy_n(reinterpret_cast<const char *>(entry->ifa_addr), listing.addressBytes,
                      reinterpret_cast<char *>(&listing.address));
          return listing;
        }
  throw Error(ErrorKind::Unsupported, "no network interface that is up matches '", patterns.back(),
              "'; set NCCL_SOCKET_IFNAME to one that reaches the other ranks");
}

/// The time limits also hold for connecting and accepting.
Descriptor configure(int number, const char *action) {
  Descriptor socket(checkSystem(number, action));
  const int on = 1;
  checkSystem(setsockopt(number, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), action);
  for (const int limit : {SO_SNDTIMEO, SO_RCVTIMEO})
    checkSystem(setsockopt(number, SOL_SOCKET, limit, &patience, sizeof(patience)), action);
  return socket;
}

Descriptor openSocket(const Listing &listing) {
  return configure(socket(listing.address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0),
                   "open a socket");
}

template <typename Call>
auto retryInterrupted(const Call &call) {
  auto result = call();
  while (result < 0 && errno == EINTR)
    result = call();
  return result;
}

template <typename Move>
bool moveAll(size_t bytes, const Move &move) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t moved = retryInterrupted([&] { return move(done); });
    if (moved <= 0)
      return false;
    done += moved;
  }
  return true;
}

Descriptor connectTo(Listing listing, int peer, int rank) {
  const std::string action =
      concat("reach rank ", peer, " over TCP (NCCL_SOCKET_IFNAME chooses the interface)");
  Descriptor socket = openSocket(listing);
  checkSystem(retryInterrupted(
                  [&] { return connect(socket.get(), listing.generic(), listing.addressBytes); }),
              action);
  const Introduction introduction{listing.token, rank};
  checkSystem(sendAll(socket, &introduction, sizeof(introduction)) ? 0 : -1, action);
  return socket;
}

} // namespace

bool admitsInterface(std::string_view pattern, std::string_view name) {
  const auto consume = [&](char mark) {
    const bool isThere = pattern.starts_with(mark);
    pattern.remove_prefix(isThere ? 1 : 0);
    return isThere;
  };
  const bool isNegated = consume('^');
  const bool isExact = consume('=');
  do {
    const std::string_view item = pattern.substr(0, pattern.find(','));
    if (!item.empty() && (isExact ? name == item : name.starts_with(item)))
      return !isNegated;
    pattern.remove_prefix(item.size());
  } while (consume(','));
  return isNegated;
}

bool sendAll(const Descriptor &socket, const void *data, size_t bytes) {
  return moveAll(bytes, [&](size_t done) {
    return send(socket.get(), static_cast<const char *>(data) + done, bytes - done, MSG_NOSIGNAL);
  });
}

bool receiveAll(const Descriptor &socket, void *data, size_t bytes) {
  return moveAll(bytes, [&](size_t done) {
    return recv(socket.get(), static_cast<char *>(data) + done, bytes - done, 0);
  });
}

std::vector<Descriptor> connectSockets(const Bootstrap &bootstrap, bool isOneHost) {
  Listing own;
  Descriptor listener;
  bootstrap.together([&] {
    own = chooseAddress(isOneHost);
    listener = openSocket(own);
    checkSystem(bind(listener.get(), own.generic(), own.addressBytes), "bind a socket");
    checkSystem(listen(listener.get(), plan::maxRanks), "listen on a socket");
    checkSystem(getsockname(listener.get(), own.generic(), &own.addressBytes), "query a socket");
  });
  const std::vector<Listing> listings = bootstrap.allGather(own);

  // Connections wait in the backlog, so no rank accepts until all of them have been made.
  std::vector<Descriptor> sockets(bootstrap.size);
  bootstrap.together([&] {
    for (int peer = 0; peer < bootstrap.rank; ++peer)
      sockets[peer] = connectTo(listings[peer], peer, bootstrap.rank);
  });
  bootstrap.together([&] {
    for (int missing = bootstrap.size - 1 - bootstrap.rank; missing > 0;) {
      Descriptor socket = configure(
          retryInterrupted([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); }),
          "accept a rank's connection");
      Introduction guest;
      if (receiveAll(socket, &guest, sizeof(guest)) && guest.token == own.token &&
          guest.rank > bootstrap.rank && guest.rank < bootstrap.size && !sockets[guest.rank]) {
        sockets[guest.rank] = std::move(socket);
        --missing;
      }
    }
  });
  return sockets;
}

} // namespace tpo::runtime
