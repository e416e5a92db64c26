// What every benchmark takes from the timing library.
#pragma once

#include "Profiling/Timing/HostLink.h"
#include "Profiling/Timing/RandomFill.h"
#include "Profiling/Timing/Stopwatch.h"

namespace tpo::bench {

using timing::fillRandomly;
using timing::HostLink;
using timing::Measurement;
using timing::median;
using timing::Stopwatch;

} // namespace tpo::bench
