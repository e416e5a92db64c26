#pragma once

#include "executor/Pass.h"
#include "executor/steps/StepOperands.h"

#include <map>
#include <set>

namespace tpo::runtime {

/// Which of a target's functions are called.
struct TargetUse {
  bool callsForward = false;
  bool callsBackward = false;
};
using TargetUses = std::map<std::string, TargetUse, std::less<>>;

/// The targets of the plan's custom calls, in both passes.
TargetUses targetsOf(const plan::Plan &plan);

/// Hands a plan's custom calls to the functions that the engine has registered.
class CustomCalls {
public:
  CustomCalls(const plan::Plan &plan, Kernels &kernels);
  CustomCalls(const CustomCalls &) = delete;
  CustomCalls &operator=(const CustomCalls &) = delete;

  /// For a step that is a custom call. The launcher lives no longer than this object, and throws
  /// `Error` if the function reports a failure.
  [[nodiscard]] Launcher prepare(const plan::Binding &binding, const plan::Step &step);

  /// See tpo_executable_set_target.
  void setTarget(std::string_view name, const tpo_target_t &target);
  /// Throws `Error` unless every function that the pass calls is there.
  void requireTargets(const Pass &pass) const;
  void begin(const Pass &pass) { current = &pass; }

  [[nodiscard]] bool isAnyIn(const plan::Function &function) const {
    return callers.contains(&function);
  }

private:
  class Site;

  const plan::Plan &plan;
  Kernels &kernels;
  /// A backward pass calls forward functions too, where it recomputes.
  TargetUses ofForwardPass;
  TargetUses ofBackwardPass;
  std::set<const plan::Function *> callers;
  std::map<std::string, tpo_target_t, std::less<>> targets;
  const Pass *current = nullptr;
};

} // namespace tpo::runtime
