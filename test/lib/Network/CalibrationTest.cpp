#include "tpo/Network/Calibration.h"
#include "Fixture.h"
#include "tpo/Network/Model.h"

#include <gtest/gtest.h>

namespace tpo::network {
namespace {

/// 100 us, and 10 GB/s.
double lineMicros(double bytes) { return 100 + (bytes / 1e4); }

Measurements measure(Op op, Group group, int firstPower, int lastPower) {
  Measurements measurements{.tests = {{op, group}}};
  for (int power = firstPower; power <= lastPower; power += 2)
    measurements.tests[0].samples.add({1.0 * (1LL << power), lineMicros(1LL << power)});
  return measurements;
}

TEST(CalibrationTest, ACurveContinuesBothWays) {
  for (const int first : {16, 24}) {
    const Topology fitted = calibrate(rdmaCluster(), measure(Op::AllGather, {8}, first, first + 4));
    for (const double bytes : {1e2, 1e5, 1e7, 1e10})
      EXPECT_NEAR(estimate(fitted, {Op::AllGather, {8}, bytes}).micros, lineMicros(bytes),
                  0.08 * lineMicros(bytes));
  }
}

TEST(CalibrationTest, GapsFollowLatencyPlusSizeOverRate) {
  const Curve curve =
      fitCurve(rdmaCluster(), Op::AllGather, {8}, {{1e5, lineMicros(1e5)}, {1e8, lineMicros(1e8)}});
  EXPECT_NEAR(curve.microsAt(1e6), lineMicros(1e6), 0.02 * lineMicros(1e6));
}

TEST(CalibrationTest, TimesNeverFall) {
  const Curve curve = fitCurve(rdmaCluster(), Op::AllGather, {8}, {{1, 10}, {2, 40}, {4, 10}});
  EXPECT_DOUBLE_EQ(curve.microsAt(1), 10);
  EXPECT_DOUBLE_EQ(curve.microsAt(2), 20);
  EXPECT_DOUBLE_EQ(curve.microsAt(4), 20);
}

TEST(CalibrationTest, OtherOperationsFollowTheMeasuredLink) {
  for (const Group &group : {Group{4, 1}, Group{4, 4}, Group{16, 2}}) {
    const Topology fitted = calibrate(rdmaCluster(), measure(Op::AllGather, group, 20, 30));
    EXPECT_NEAR(rateOf(1e10, estimate(fitted, {Op::ReduceScatter, group, 1e10}).micros), 10, 0.1);
    EXPECT_EQ(fitted.gpusPerNode, group.nodes == 1 ? 8 : group.ranksPerNode());
  }
}

TEST(CalibrationTest, KeepsTheBasesCurvesOnlyWhereNothingWasMeasured) {
  Topology base = rdmaCluster();
  base.curves = {{Op::AllToAll, {8}, {{1, 1}}}};
  EXPECT_EQ(calibrate(base, measure(Op::AllGather, {16, 2}, 20, 30)).curves.size(), 2U);
  EXPECT_EQ(calibrate(base, measure(Op::AllGather, {4}, 20, 30)).curves.size(), 1U);
}

TEST(CalibrationTest, TheLineRateChangesOnlyIfNoEfficiencyFits) {
  // A ring of four moves 7.5 GB/s of payload through each NIC.
  const Measurements measurements = measure(Op::AllGather, {4, 4}, 20, 34);
  const double needed = 7.5 * 1538 / 1448;
  Topology base = ethernetCluster();
  EXPECT_NEAR(neededLineRate(base, measurements).value_or(0), needed, 0.01);
  EXPECT_NEAR(calibrate(base, measurements).nics.lineGigabytesPerSecond, needed, 0.01);
  base.nics.lineGigabytesPerSecond = 7.8;
  EXPECT_EQ(calibrate(base, measurements).nics.lineGigabytesPerSecond, 7.8);
  EXPECT_EQ(ethernetLineRate(needed) * 8, 100);
  EXPECT_EQ(ethernetLineRate(2.51 / 8) * 8, 2.5);
}

} // namespace
} // namespace tpo::network
