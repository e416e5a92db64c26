// What the C API's opaque handles hold. Code that links the static runtime can make one directly,
// from a plan in memory or a group with a transport of its own.
#pragma once

#include "executor/trial/TriedExecutable.h"
#include "plan/serial/SerialPlan.h"
#include "transport/Connect.h"

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct tpo_plan_t {
  /// Must be valid; see plan/validate/Validate.h.
  std::shared_ptr<const tpo::plan::Plan> plan;
  tpo::runtime::TargetUses targets = tpo::runtime::targetsOf(*plan);
  std::vector<tpo::runtime::Rounding> roundings = tpo::runtime::roundingsOf(*plan);
  std::optional<tpo::plan::Plan> serial = tpo::plan::serialPlanOf(*plan);
};

struct tpo_group_t {
  std::shared_ptr<tpo::runtime::Group> group;
  tpo::runtime::LinkReport report = {};
  tpo::runtime::TrialOptions trial = {};
  std::weak_ptr<tpo::runtime::Communicator> communicator = {};
};

struct tpo_executable_t {
  tpo::runtime::TriedExecutable executable;
};
// NOLINTEND(readability-identifier-naming)
