#pragma once

#include "plan/Plan.h"
#include "tpo/tpo.h"

#include <map>
#include <memory>

namespace tpo::harness {

/// The functions of custom calls, by target.
using Targets = std::map<std::string, tpo_target_t, std::less<>>;

/// A shared library that defines `tpo_find_target`. It stays loaded, as CUDA code must.
class TargetLibrary {
public:
  /// An empty path stands for a library with no targets.
  explicit TargetLibrary(std::string file);

  /// These throw `Error` unless it has every function that the plan calls.
  [[nodiscard]] Targets targetsFor(const plan::Plan &plan, tpo_device_t device) const;
  [[nodiscard]] Targets targetsForReference(const plan::Plan &plan) const;

private:
  [[nodiscard]] Targets findAll(const plan::Plan &plan, tpo_device_t device,
                                const char *wayOut) const;

  std::string path;
  tpo_find_target_fn find = nullptr;
};

} // namespace tpo::harness
