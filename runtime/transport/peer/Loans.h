// CUDA leaves it undefined to free memory that another process still maps. These keep that order.
#pragma once

#include "device/SharedPages.h"

#include <chrono>

namespace tpo::runtime {

struct Loan {
  Memory memory;
  /// For `borrow`.
  MemoryHandle lease{};
};

/// Dropping the result frees `memory` once every borrower has unmapped it or has died. A borrower
/// may first need this process for something else, so that waits no longer than `patience`, and
/// then leaves the memory to `freeReturnedLoans`.
Loan lend(Memory memory, std::chrono::milliseconds patience);

/// `mapping` is this process's of the lent memory. The lender must hold its loan during this call.
Memory borrow(Memory mapping, const MemoryHandle &lease);

/// Frees what borrowers have given back since its lender stopped waiting. Dropping a loan does too.
void freeReturnedLoans();

} // namespace tpo::runtime
