// Memory that is shared between processes outlives its mappings.
#include "runtime/transport/TransportTest.h"
#include "transport/peer/Loans.h"

#include <csignal>
#include <filesystem>
#include <thread>

namespace tpo::test {
namespace {

/// Process 0 lends, and process 1 borrows. Dropping either's memory calls `release`.
runtime::Memory shareLoan(const Exchange &exchange, int process, std::chrono::milliseconds patience,
                          const std::function<void()> &release) {
  static std::byte byte;
  runtime::Loan loan{{&byte, [release](std::byte *) { release(); }}};
  if (process == 0)
    loan = runtime::lend(std::move(loan.memory), patience);
  std::array<runtime::MemoryHandle, 2> leases{};
  exchange.allGather(process, &loan.lease, leases.data(), sizeof(loan.lease));
  if (process == 1)
    loan.memory = runtime::borrow(std::move(loan.memory), leases[0]);
  exchange.barrier();
  return loan.memory;
}

TEST(Loan, IsFreedOnceItIsUnmapped) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int process) {
    bool isReleased = false;
    shareLoan(exchange, process, std::chrono::hours(1), [&] {
      if (process == 1)
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      isReleased = true;
    }).reset();
    EXPECT_TRUE(isReleased);
  });
}

TEST(Loan, OutlivesAnUnmappingThatWaitsForTheLender) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int process) {
    bool isReleased = false;
    shareLoan(exchange, process, std::chrono::milliseconds(10), [&] {
      if (process == 1)
        exchange.barrier();
      isReleased = true;
    }).reset();
    if (process == 0) {
      runtime::freeReturnedLoans();
      EXPECT_FALSE(isReleased);
      exchange.barrier();
    }
    exchange.barrier();
    runtime::freeReturnedLoans();
    EXPECT_TRUE(isReleased);
  });
}

TEST(Loan, IsFreedWhenItsBorrowerDies) {
  const Exchange exchange(2);
  const auto body = [&](int process) {
    bool isReleased = false;
    runtime::Memory memory =
        shareLoan(exchange, process, std::chrono::hours(1), [&] { isReleased = true; });
    if (process == 1)
      EXPECT_EQ(std::raise(SIGKILL), 0);
    memory.reset();
    EXPECT_TRUE(isReleased);
  };
  runProcesses(exchange.size, body, /*victim=*/1);
}

/// Once its groups are gone, a process has one for each arena that it could not free yet.
int64_t countSharedFiles() {
  return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                               [](const std::filesystem::directory_entry &descriptor) {
                                 const std::string name = read_symlink(descriptor.path());
                                 return name.starts_with("/memfd:tpo");
                               });
}

using Loans = TransportTest<>;

TEST_P(Loans, RanksMayDestroyTheirGroupsInAnyOrder) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    std::array<std::optional<Member>, 2> members;
    for (std::optional<Member> &member : members)
      member.emplace(exchange, rank, link);
    members[rank].reset();
    exchange.barrier();
    members[1 - rank].reset();
    exchange.barrier();

    members[0].emplace(exchange, rank, link);
    Model(*members[0], planFor("pipelined", 2)).expectToRun({{{40, 7}}});
    if (rank == 0) {
      members[0].reset();
      EXPECT_EQ(countSharedFiles(), link == Link::CudaIpc ? 1 : 0);
    }
    exchange.barrier();
    members[0].reset();
    exchange.barrier();

    members[0].emplace(exchange, rank, link);
    members[0].reset();
    EXPECT_EQ(countSharedFiles(), 0);
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Loans,
                         testing::Combine(testing::Values(Link::SharedMemory, Link::CudaIpc)),
                         nameOfCase);

} // namespace
} // namespace tpo::test
