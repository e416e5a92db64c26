// The C API's functions for the targets of custom calls.
#include "api/Handles.h"
#include "api/Sized.h"

using namespace tpo;
using namespace tpo::runtime;

tpo_status_t tpo_plan_get_target(const tpo_plan_t *plan, int32_t index, tpo_target_info_t *info) {
  return guarded([&] {
    const TargetUses &targets = required(plan, "plan").targets;
    if (index < 0 || index >= std::ssize(targets))
      throw Error(ErrorKind::InvalidArgument, "there is no target ", index, "; the plan has ",
                  targets.size());
    const auto &[name, use] = *std::next(targets.begin(), index);
    writeSized(info, "info", {.name = name.c_str(), .needs_backward = use.callsBackward});
  });
}

tpo_status_t tpo_executable_set_target(tpo_executable_t *executable, const char *name,
                                       const tpo_target_t *target) {
  return guarded([&] {
    required(executable, "executable")
        .executable.setTarget(&required(name, "name"),
                              target ? readSized(target, "target") : tpo_target_t{});
  });
}
