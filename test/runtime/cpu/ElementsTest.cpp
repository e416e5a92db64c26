#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

TEST(Elements, Bf16RoundsTiesToEven) {
  EXPECT_EQ(roundToBf16(1.0F), 0x3F80);
  EXPECT_EQ(roundToBf16(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(roundToBf16(1 + 0x1p-8F + 0x1p-20F), 0x3F81);
  EXPECT_EQ(roundToBf16(1 + 0x3p-8F), 0x3F82);
  EXPECT_EQ(roundToBf16(-INFINITY), 0xFF80);
}

TEST(Elements, F16RoundsTiesToEvenDownToSubnormals) {
  EXPECT_EQ(roundToF16(-2.0F), 0xC000);
  EXPECT_EQ(roundToF16(1 + 0x1p-11F), 0x3C00);
  EXPECT_EQ(roundToF16(1 + 0x3p-11F), 0x3C02);
  EXPECT_EQ(roundToF16(0x1p-25F), 0);
  EXPECT_EQ(roundToF16(0x3p-25F), 2);
  EXPECT_EQ(roundToF16(0x1p-14F - 0x1p-26F), 0x0400);
}

TEST(Elements, F16OverflowsToInfinity) {
  EXPECT_EQ(widenF16(roundToF16(65519.0F)), 65504.0F);
  EXPECT_EQ(widenF16(roundToF16(65520.0F)), INFINITY);
  EXPECT_EQ(widenF16(roundToF16(-1e30F)), -INFINITY);
}

TEST(Elements, EveryBitPatternSurvivesARoundTrip) {
  for (const auto &[widen, round] :
       {std::pair(&widenBf16, &roundToBf16), std::pair(&widenF16, &roundToF16)}) {
    ASSERT_TRUE(std::isnan(widen(0xFFFF)));
    ASSERT_TRUE(std::isnan(widen(round(NAN))));
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits)
      ASSERT_TRUE(std::isnan(widen(bits)) || round(widen(bits)) == bits) << bits;
  }
}

} // namespace
} // namespace tpo::runtime::cpu
