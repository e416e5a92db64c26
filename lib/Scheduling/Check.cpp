#include "tpo/Export/ExportPlan.h"
#include "tpo/Scheduling/Passes.h"

namespace tpo {

#define GEN_PASS_DEF_CHECKPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

struct CheckPass : impl::CheckPassBase<CheckPass> {
  void runOnOperation() override {
    if (failed(exportCheckedPlan(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace tpo
