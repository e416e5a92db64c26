#pragma once

#include "runtime/kernels/Samples.h"
#include "tpo/tpo.h"

#include <set>

namespace tpo::test {

/// Launches the sample as the executor would, on memory that is poisoned wherever the descriptor
/// declares no read. Returns each way in which the kernel and its descriptor disagree.
std::set<std::string> probe(const Sample &sample, tpo_device_t device);

} // namespace tpo::test
