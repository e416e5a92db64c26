#include "plan/check/Starvation.h"

#include "plan/check/Violation.h"
#include "plan/fusion/Fusion.h"

#include <span>

namespace tpo::plan::check {
namespace {

/// Sends count, because the driver may run a copy as a kernel.
bool needsSms(const Step &step) {
  return !std::holds_alternative<Signal>(step.operation) &&
         !std::holds_alternative<Wait>(step.operation);
}

int lastAwaitedBy(const Variant &variant, const FusedGroup &group) {
  int last = 0;
  for (const int member : std::span(group.steps).subspan(1))
    for (const int awaited : variant.steps[member].after)
      last = std::max(last, awaited);
  return last;
}

} // namespace

void requireSpareSms(const Variant &variant, const Ordering &ordering) {
  for (const FusedGroup &group : fusedGroupsOf(variant)) {
    const int head = group.steps.front();
    const int spareSms = std::get<Launch>(variant.steps[head].operation).spareSms;
    if (!group.hasInKernelWaits || spareSms >= leastSpareSms)
      continue;
    // An in-kernel wait depends only on steps listed before it, here or on a peer that runs the
    // same kernel. On a shared hardware queue it can be held up by any of them.
    for (int step = lastAwaitedBy(variant, group); step >= 0; --step)
      if (variant.steps[step].lane != computeLane && needsSms(variant.steps[step]) &&
          !ordering.precedes({step, 0}, {head, 0}))
        throw Violation::between(
            head, step, "deadlock: its fused kernel can spin while ", describeStep(variant, step),
            " needs SMs, so spare_sms must be at least ", leastSpareSms, ", not ", spareSms);
  }
}

} // namespace tpo::plan::check
