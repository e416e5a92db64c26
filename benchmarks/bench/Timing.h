// What every benchmark takes from the timing library.
#pragma once

#include "timing/HostLink.h"
#include "timing/RandomFill.h"
#include "timing/Stopwatch.h"

namespace tpo::bench {

using timing::fillRandomly;
using timing::HostLink;
using timing::Measurement;
using timing::median;
using timing::Stopwatch;

} // namespace tpo::bench
