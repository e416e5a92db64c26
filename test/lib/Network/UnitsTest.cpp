#include "tpo/Network/Units.h"
#include "Fixture.h"

#include <gmock/gmock.h>

namespace tpo::network {
namespace {

using testing::HasSubstr;

TEST(UnitsTest, TellsBitsFromBytes) {
  for (const char *bits : {"8Gbit/s", "8Gbps", "8 gbps", "8Gb/s", "8000Mbit/s", " 8 Gbits/sec "})
    EXPECT_DOUBLE_EQ(parseRate(bits, "--link"), 1) << bits;
  for (const char *bytes : {"8GB/s", "8GBps", "8000 MB/s", "0.008TB/s", "8 GBytes/sec"})
    EXPECT_DOUBLE_EQ(parseRate(bytes, "--link"), 8) << bytes;
  EXPECT_DOUBLE_EQ(parseRate("1GiB/s", "--link"), 1.073741824);
}

TEST(UnitsTest, RefusesARateThatCouldBeEither) {
  for (const char *text : {"2.5", "2.5G", "2.5gb/s", "2.5GBPS", "2.5GB", "2,5Gbit/s"})
    EXPECT_THAT(refusalOf([&] { parseRate(text, "--link"); }), HasSubstr("tells bits from bytes"));
  for (const char *text : {"", "fast", "nanGB/s", "-1GB/s", "0Gbps", "1e300GB/s"})
    EXPECT_THAT(refusalOf([&] { parseRate(text, "--link"); }), HasSubstr("--link cannot be"));
}

TEST(UnitsTest, ReadsSizes) {
  EXPECT_EQ(parseBytes("256MiB", "--bytes"), 1 << 28);
  EXPECT_EQ(parseBytes("256M", "--bytes"), 1 << 28);
  EXPECT_EQ(parseBytes("1.5 GB", "--bytes"), 1.5e9);
  EXPECT_EQ(parseBytes("4096", "--bytes"), 4096);
  for (const char *text : {"", "0", "1Gb", "1Gbit", "1GB/s", "1e30"})
    EXPECT_THAT(refusalOf([&] { parseBytes(text, "--bytes"); }), HasSubstr("give a size"));
}

TEST(UnitsTest, PrintsThreeDigits) {
  EXPECT_EQ(formatRate(0.17163), "0.172 GB/s (1.37 Gbit/s)");
  EXPECT_EQ(formatDecimalBytes(58.52e6), "58.5 MB");
  EXPECT_EQ(formatDecimalBytes(999.9e6), "1.00 GB");
  EXPECT_EQ(formatDecimalBytes(0), "0 B");
}

} // namespace
} // namespace tpo::network
