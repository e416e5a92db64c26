// Any log is either refused, or gives curves with rising sizes and finite, positive times.
#include "Fixture.h"
#include "tpo/Network/Calibration.h"

#include <cmath>

using namespace tpo::network;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const LogHints hints = size % 2 == 0 ? LogHints{} : LogHints{Op::AllGather, Group{8, 2}};
  Measurements measurements;
  try {
    for (const char *origin : {"first", "second"}) {
      std::istringstream log(std::string(data, data + size));
      readNcclLog(log, origin, hints, measurements);
    }
  } catch (const tpo::Error &) {
    return 0;
  }
  for (const Curve &curve : calibrate(rdmaCluster(), measurements).curves) {
    double previousBytes = 0;
    for (const CurvePoint &point : curve.points) {
      if (point.bytes <= previousBytes || !std::isfinite(point.micros) || point.micros <= 0)
        std::abort();
      previousBytes = point.bytes;
    }
  }
  return 0;
}
