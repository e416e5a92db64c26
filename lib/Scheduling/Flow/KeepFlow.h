// Decides which token counts a scheduled flow serves, and drops what it does not need for them.
#pragma once

#include "Sched/SchedOps.h"
#include "tpo/Scheduling/Choices.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// The counts at which a pass of `flow` is faster than one of `regions`, rising.
std::vector<plan::Range> findFasterRanges(const Cluster &cluster, const plan::Plan &regions,
                                          const plan::Plan &flow);

/// Has `flow` serve these counts, of which there are some, and erases the variants for others.
void serveOnly(sched::PlanOp flow, llvm::ArrayRef<plan::Range> ranges);

/// The choices for those counts. Their times stay those of the range that they were made for.
std::vector<Choice> keepChoicesFor(llvm::ArrayRef<Choice> choices,
                                   llvm::ArrayRef<plan::Range> ranges);

} // namespace tpo
