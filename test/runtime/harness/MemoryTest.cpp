#include "harness/Memory.h"

#include "runtime/plan/Example.h"

namespace tpo::harness {
namespace {

using testing::HasSubstr;

constexpr int64_t gibibyte = int64_t{1} << 30;

/// Each of its four ranks takes 1 GiB for every 16 tokens, and little else.
std::string verdictOn(int64_t freeBytes, bool isChecked = false,
                      tpo_device_t device = TPO_DEVICE_CPU, int64_t tokens = 64) {
  plan::Plan plan = plan::example::makePlan(4);
  plan.scratchBytes = 3 * gibibyte;
  plan.sharedBytes = gibibyte;
  return plan::example::errorOf([&] { requireMemory(plan, device, tokens, isChecked, freeBytes); });
}

TEST(Memory, NamesABatchThatFits) {
  EXPECT_EQ(verdictOn(8 * gibibyte),
            "running all ranks of this tp=4 plan takes 16.0 GiB of memory, but this machine has "
            "8.0 GiB free; use batches of at most 30 tokens");
}

TEST(Memory, OnlyTheCpuGoesByTheBatch) {
  EXPECT_EQ(verdictOn(8 * gibibyte, false, TPO_DEVICE_CPU, /*tokens=*/30), "(no error)");
  EXPECT_THAT(verdictOn(8 * gibibyte, false, TPO_DEVICE_CUDA, /*tokens=*/1),
              HasSubstr("the GPU has 8.0 GiB free; compile with --max-tokens 2"));
}

TEST(Memory, SaysWhenNoCapacityFits) {
  EXPECT_THAT(verdictOn(1024), HasSubstr("compile with fewer --layers"));
}

TEST(Memory, CountsTheReferenceOnlyForACheck) {
  const int64_t enoughToRun = (16 * gibibyte) + (gibibyte / 8);
  EXPECT_EQ(verdictOn(enoughToRun), "(no error)");
  EXPECT_THAT(verdictOn(enoughToRun, /*isChecked=*/true), HasSubstr("and its check takes"));
}

} // namespace
} // namespace tpo::harness
