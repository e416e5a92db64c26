#pragma once

#include "support/Posix.h"

#include <span>
#include <vector>

namespace tpo::runtime {

/// While it lives, a child that this process forks holds none of these sockets. A data loader's
/// worker would otherwise keep them open after its rank had died, and so hide the death.
class KeptFromForks {
public:
  explicit KeptFromForks(std::span<const Descriptor> sockets);
  KeptFromForks(const KeptFromForks &) = delete;
  KeptFromForks &operator=(const KeptFromForks &) = delete;
  ~KeptFromForks();

private:
  std::vector<int> numbers;
};

} // namespace tpo::runtime
