// A choice of schedule, in words.
#pragma once

#include "tpo/Scheduling/Choices.h"

#include "llvm/ADT/ArrayRef.h"

namespace tpo {

/// As in "pipelined in blocks of 1:2:1".
std::string describeCut(const std::string &strategy, llvm::ArrayRef<int64_t> blocks);

/// What a schedule does about the time that the serial one spends communicating.
std::string describeEffect(const Choice &choice);

/// Why the search, with all strategies to choose from, ended at this one.
std::string describeFreeChoice(const Choice &choice);

/// The remark: where, what, why, and the times.
std::string describe(const Choice &choice);

/// The analysis remark on a strategy that was tried.
std::string describe(const Alternative &alternative);

} // namespace tpo
