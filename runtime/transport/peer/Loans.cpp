#include "transport/peer/Loans.h"

#include <list>
#include <mutex>
#include <thread>

namespace tpo::runtime {
namespace {

/// The members go in reverse, so the lease outlasts the memory.
struct Leased {
  std::shared_ptr<SharedPages> lease;
  Memory memory;
};

/// No thread watches these: a free at a moment that the engine has not chosen would synchronize
/// the device, and break a capture.
struct OverdueLoans {
  std::mutex mutex;
  std::list<Leased> loans;
};

/// Never destroyed, since that would free them.
OverdueLoans &overdueLoans() {
  static auto *overdue = new OverdueLoans;
  return *overdue;
}

void recall(Leased loan, std::chrono::milliseconds patience) {
  const auto end = std::chrono::steady_clock::now() + patience;
  while (loan.lease->isOpenElsewhere() && std::chrono::steady_clock::now() < end)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  {
    const std::scoped_lock lock(overdueLoans().mutex);
    overdueLoans().loans.push_back(std::move(loan));
  }
  freeReturnedLoans();
}

} // namespace

Loan lend(Memory memory, std::chrono::milliseconds patience) {
  std::byte *data = memory.get();
  Leased loan{SharedPages::create(1), std::move(memory)};
  const MemoryHandle lease = loan.lease->handle();
  return {{data, [loan = std::move(loan),
                  patience](std::byte *) mutable { recall(std::move(loan), patience); }},
          lease};
}

Memory borrow(Memory mapping, const MemoryHandle &lease) {
  const auto held = std::make_shared<Leased>(Leased{SharedPages::open(lease), std::move(mapping)});
  return {held, held->memory.get()};
}

void freeReturnedLoans() {
  // A free may block, so these go after the lock.
  std::list<Leased> returned;
  auto &[mutex, loans] = overdueLoans();
  const std::scoped_lock lock(mutex);
  for (auto next = loans.begin(); next != loans.end();)
    if (const auto loan = next++; !loan->lease->isOpenElsewhere())
      returned.splice(returned.end(), loans, loan);
}

} // namespace tpo::runtime
