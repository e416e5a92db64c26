#include <cstdlib>
#include <gtest/gtest.h>

namespace tpo::property {
namespace {

/// Every run draws the same cases. To explore others, set RC_PARAMS="seed=7 max_success=1000".
class FixedSeed : public testing::Environment {
  void SetUp() override { setenv("RC_PARAMS", "seed=1 max_success=150", /*replace=*/0); }
};

const testing::Environment *const fixedSeed = testing::AddGlobalTestEnvironment(new FixedSeed);

} // namespace
} // namespace tpo::property
