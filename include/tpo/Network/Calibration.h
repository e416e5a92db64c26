// From measurements to a topology.
#pragma once

#include "tpo/Network/NcclLog.h"

namespace tpo::network {

/// A curve through `points` whose time never falls as the size rises. It is continued towards small
/// sizes, and towards large ones if the points stop before the bandwidth levels off; `links` bounds
/// those parts.
Curve fitCurve(const Topology &links, Op op, const Group &group, std::vector<CurvePoint> points);

/// The line rate at which the NICs of `links`, never idle, would give the fastest test across
/// nodes. Empty if no such test has messages large enough to tell.
std::optional<double> neededLineRate(const Topology &links, const Measurements &measurements);

/// The slowest of Ethernet's speeds that is about `neededGigabytesPerSecond` or more.
double ethernetLineRate(double neededGigabytesPerSecond);

/// `base` with a curve for each test, and with link rates that agree with the tests, so that other
/// operations and groups follow them too. The line rate changes only if no efficiency explains
/// them.
Topology calibrate(const Topology &base, const Measurements &measurements);

} // namespace tpo::network
