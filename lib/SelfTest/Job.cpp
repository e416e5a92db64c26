#include "tpo/SelfTest/Job.h"

#include "Admission.h"
#include "transport/nccl/Sockets.h"

#include <charconv>
#include <cstring>
#include <iostream>
#include <netdb.h>
#include <sys/un.h>
#include <thread>

namespace tpo::selftest {
namespace {

using namespace std::chrono_literals;
using runtime::receiveAll;
using runtime::sendAll;

constexpr std::chrono::seconds timeToJoin = 2min;
/// A stranger that says nothing holds up the ranks behind it this long.
constexpr std::chrono::seconds timeToProve = 3s;
constexpr std::chrono::seconds timeToReport = 5s;
/// As the runtime's default deadline.
constexpr std::chrono::seconds timeToAnswer = 10min;

constexpr const char *meetingRule = "on several hosts, give every rank one --address that all can "
                                    "reach, and by hand, one MASTER_PORT";

/// The variables that it sets.
struct Launcher {
  const char *rank;
  const char *size;
  const char *localRank;
  /// Differs between jobs on one host. Where it is not set, their parent process does.
  const char *job;
};

/// Each may run inside one that follows it.
constexpr Launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "PMIX_NAMESPACE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "PMI_JOBID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_SRUN_COMM_PORT"}};

const Launcher &findLauncher() {
  for (const Launcher &each : launchers)
    if (std::getenv(each.rank) && std::getenv(each.size) && std::getenv(each.localRank))
      return each;
  throw Error(ErrorKind::InvalidArgument,
              "no launcher has set this process's rank; run torchrun --nproc-per-node N "
              "--no-python tpo-selftest, or mpirun -n N tpo-selftest, or set RANK, WORLD_SIZE, "
              "LOCAL_RANK and MASTER_PORT");
}

int readVariable(const char *name, int least, int most) {
  const std::string_view text = std::getenv(name);
  int value = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc() || end != text.data() + text.size() || value < least || value > most)
    throw Error(ErrorKind::InvalidArgument, name, " is '", text,
                "'; start the job so that it is from ", least, " to ", most);
  return value;
}

void limitWaits(const Descriptor &socket, std::chrono::seconds limit) {
  const timeval patience{limit.count(), 0};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    checkSystem(setsockopt(socket.get(), SOL_SOCKET, option, &patience, sizeof(patience)),
                "limit a socket's waits");
}

} // namespace

struct Job::Address {
  static Address onThisHost(const Launcher &launcher) {
    const char *job = std::getenv(launcher.job);
    Address address{concat("tpo-selftest-", geteuid(), "-", job ? job : concat(getppid()))};
    auto &local = reinterpret_cast<sockaddr_un &>(address.storage);
    local.sun_family = AF_UNIX;
    // A name that starts with a zero is in no file system.
    address.name.copy(local.sun_path + 1, sizeof(local.sun_path) - 1);
    address.bytes = sizeof(local);
    return address;
  }

  static Address parse(const std::string &text) {
    const size_t colon = text.rfind(':');
    std::string host = text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']'))
      host = host.substr(1, host.size() - 2);
    const std::string port = colon == std::string::npos ? "" : text.substr(colon + 1);
    uint16_t number = 0;
    const auto [end, fault] = std::from_chars(port.data(), port.data() + port.size(), number);
    const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo *found = nullptr;
    if (fault != std::errc() || *end != '\0' || number == 0 ||
        getaddrinfo(host.c_str(), port.c_str(), &wanted, &found) != 0)
      throw Error(ErrorKind::InvalidArgument, "--address cannot be '", text,
                  "'; give rank 0's host and a free port from 1 to 65535, as HOST:PORT");
    Address address{text, {}, found->ai_addrlen};
    std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    std::array<char, NI_MAXHOST> digits{};
    getnameinfo(address.generic(), address.bytes, digits.data(), digits.size(), nullptr, 0,
                NI_NUMERICHOST);
    if (const std::string numeric = digits.data(); numeric != host) {
      address.name += concat(" (", numeric, ")");
      address.isNameOfLoopback =
          host != "localhost" && (numeric.starts_with("127.") || numeric == "::1");
    }
    return address;
  }

  [[nodiscard]] const sockaddr *generic() const {
    return reinterpret_cast<const sockaddr *>(&storage);
  }

  [[nodiscard]] Descriptor open(std::chrono::seconds limit) const {
    Descriptor opened(
        checkSystem(socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket"));
    limitWaits(opened, limit);
    return opened;
  }

  /// What only this job's ranks know. A local socket tells users apart by itself.
  [[nodiscard]] std::string key(int rank, int size) const {
    const char *job = std::getenv(findLauncher().job);
    return concat(size, " ", job ? job : "", " ",
                  storage.ss_family == AF_UNIX ? "" : findSecret(/*mayCreate=*/rank == 0));
  }

  /// TCP cannot tell.
  [[nodiscard]] bool isOwnUser(const Descriptor &socket) const {
    ucred peer{};
    socklen_t length = sizeof(peer);
    return storage.ss_family != AF_UNIX ||
           (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
            peer.uid == geteuid());
  }

  std::string name;
  sockaddr_storage storage{};
  socklen_t bytes = 0;
  /// As Debian's /etc/hosts makes a host's own name.
  bool isNameOfLoopback = false;
};

Job::Job(const std::string &address) {
  const Launcher &launcher = findLauncher();
  size = readVariable(launcher.size, 2, plan::maxRanks);
  rank = readVariable(launcher.rank, 0, size - 1);
  localRank = readVariable(launcher.localRank, 0, size - 1);
  if (address.empty() && localRank != rank)
    throw Error(ErrorKind::InvalidArgument, "rank ", rank,
                " is in a job on several hosts; give every rank --address HOST:PORT, with rank 0's "
                "host and a free port");
  const Address place = address.empty() ? Address::onThisHost(launcher) : Address::parse(address);
  rank == 0 ? admitRanks(place) : joinRankZero(place);
}

void Job::admitRanks(const Address &address) {
  const std::string key = address.key(rank, size);
  const auto end = std::chrono::steady_clock::now() + timeToJoin;
  const Descriptor listener = address.open(timeToProve);
  const std::string action = "listen at " + address.name;
  const int on = 1;
  checkSystem(setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)), action);
  checkSystem(bind(listener.get(), address.generic(), address.bytes), action);
  checkSystem(listen(listener.get(), size), action);

  if (address.isNameOfLoopback)
    std::cerr << concat("warning: ", address.name, " is a loopback address here, which no other ",
                        "host can reach; give --address this host's IP address\n");

  sockets.resize(size - 1);
  const auto missing = [&] { return std::ranges::find_if(sockets, std::logical_not()); };
  while (missing() != sockets.end()) {
    if (std::chrono::steady_clock::now() >= end)
      throw Error(ErrorKind::Timeout, "rank ", missing() - sockets.begin() + 1, " did not join at ",
                  address.name, " in ", timeToJoin.count(), " s; ", meetingRule);
    Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket || !address.isOwnUser(socket))
      continue;
    limitWaits(socket, timeToProve);
    if (const std::optional<int> guest = admitGuest(socket, key);
        guest && *guest < size && !sockets[*guest - 1]) {
      limitWaits(socket, timeToAnswer);
      sockets[*guest - 1] = std::move(socket);
    }
  }
}

void Job::joinRankZero(const Address &address) {
  int fault = 0;
  for (const auto end = std::chrono::steady_clock::now() + timeToJoin;
       std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(20ms)) {
    Descriptor socket = address.open(timeToJoin);
    if (connect(socket.get(), address.generic(), address.bytes) != 0)
      fault = errno;
    else
      fault = address.isOwnUser(socket) ? 0 : EACCES;
    if (fault != 0)
      continue;
    // Rank 0 has made the secret by the time that it listens.
    if (!proveRank(socket, address.key(rank, size), rank))
      throw Error(ErrorKind::InvalidArgument, "what listens at ", address.name, " is not of rank ",
                  rank,
                  "'s job, or has another secret; check --address, and share the home folder "
                  "or give every rank the same TPO_SELFTEST_SECRET");
    limitWaits(socket, timeToAnswer);
    sockets.push_back(std::move(socket));
    return;
  }
  throw Error(ErrorKind::Timeout, "rank 0 did not answer at ", address.name, " in ",
              timeToJoin.count(), " s (", std::system_category().message(fault), "); ",
              meetingRule);
}

bool Job::broadcast(void *data, size_t bytes) const {
  return std::ranges::all_of(sockets, [&](const Descriptor &socket) {
    return rank == 0 ? sendAll(socket, data, bytes) : receiveAll(socket, data, bytes);
  });
}

std::string Job::broadcast(std::string text) const {
  size_t bytes = text.size();
  if (broadcast(&bytes, sizeof(bytes))) {
    text.resize(bytes);
    if (broadcast(text.data(), bytes))
      return text;
  }
  hasLost = true;
  throw Error(ErrorKind::Timeout, "rank ", rank, " has lost another rank");
}

void Job::leave() const {
  if (rank == 0)
    return;
  shutdown(sockets.front().get(), SHUT_WR);
  const timeval patience{timeToReport.count(), 0};
  setsockopt(sockets.front().get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  for (char unread = 0; receiveAll(sockets.front(), &unread, 1);) {
  }
}

bool Job::allGather(const void *mine, void *everyone, size_t bytes) const {
  auto *next = static_cast<char *>(std::memcpy(everyone, mine, bytes));
  return std::ranges::all_of(sockets,
                             [&](const Descriptor &socket) {
                               return rank == 0 ? receiveAll(socket, next += bytes, bytes)
                                                : sendAll(socket, mine, bytes);
                             }) &&
         broadcast(everyone, size * bytes);
}

tpo_group_options_t Job::groupOptions() {
  return {.struct_size = sizeof(tpo_group_options_t),
          .rank = rank,
          .size = size,
          .all_gather =
              [](void *job, const void *mine, void *everyone, size_t bytes) {
                const Job &self = *static_cast<Job *>(job);
                self.hasLost = !self.allGather(mine, everyone, bytes);
                return self.hasLost ? 1 : 0;
              },
          .all_gather_context = this};
}

} // namespace tpo::selftest
