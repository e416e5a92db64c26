#include "tpo/Conversion/Passes.h"
#include "tpo/Export/ExportPlan.h"

namespace tpo {

#define GEN_PASS_DEF_CHECKPASS
#include "lib/Conversion/Passes.h.inc"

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
