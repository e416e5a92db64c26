// The transports behind the benchmark, on the CPU.
#include "device/cpu/CpuDevice.h"
#include "transport/mirror/MirrorTransport.h"

#include <gmock/gmock.h>

namespace tpo::runtime {
namespace {

constexpr int64_t arenaBytes = 1024;

class MirrorTest : public testing::Test {
protected:
  Memory filled(int64_t bytes, int value) {
    Memory memory = device->allocateHost(bytes);
    std::fill_n(memory.get(), bytes, static_cast<std::byte>(value));
    return memory;
  }

  static int64_t count(const std::byte *data, int64_t bytes, int value) {
    return std::count(data, data + bytes, static_cast<std::byte>(value));
  }

  std::shared_ptr<Device> device = createCpuDevice();
};

TEST_F(MirrorTest, PacedTransfersLastAsLongAsTheLinkWouldTake) {
  constexpr int64_t clockBytes = 8192;
  const Pace pace{.clockSource = filled(clockBytes, 1),
                  .clockSink = filled(clockBytes, 0),
                  .clockBytes = clockBytes,
                  .hostBytesPerMicro = 256,
                  .copyOverheadMicros = 2,
                  .linkBytesPerMicro = 1024,
                  .collectiveMicros = [](plan::CollectiveKind, int64_t bytes) { return bytes; }};
  PacedTransport transport(device, 3, arenaBytes, pace);

  const std::vector<Message> messages = {{1, nullptr, 0, 4096}, {2, nullptr, 0, 0}};
  transport.send(1, messages);
  EXPECT_EQ(count(pace.clockSink.get(), clockBytes, 1), 4 * 256);
  transport.collective(plan::computeLane, plan::CollectiveKind::AllGather, 12, messages);
  EXPECT_EQ(count(pace.clockSink.get(), clockBytes, 1), (12 - 2) * 256);
  EXPECT_THROW(
      transport.collective(plan::computeLane, plan::CollectiveKind::AllGather, 100, messages),
      Error);
}

TEST_F(MirrorTest, AReplayDeliversWhatRankZeroWasSent) {
  const Pace unused{filled(arenaBytes, 0), filled(arenaBytes, 0), arenaBytes, 1, 0, 1};
  Recording recording{{filled(64, 0), 64}, {filled(64, 0), 64}};
  for (int rank = 0; rank < 3; ++rank) {
    const Memory rows = filled(8, 10 + rank);
    const std::vector<Message> messages = {{(rank + 1) % 3, rows.get(), 16 * rank, 8},
                                           {(rank + 2) % 3, rows.get(), 16 * rank, 8}};
    recordMessages(std::make_unique<PacedTransport>(device, 3, arenaBytes, unused), device, rank,
                   recording)
        ->send(1, messages);
  }
  EXPECT_EQ(count(recording.outgoing.data.get(), 64, 10), 16);

  const Memory outbox = filled(64, 0);
  const Memory rows = filled(8, 7);
  ReplayTransport replay(device, 3, arenaBytes, recording, outbox.get());
  std::ranges::fill(replay.sharedArena(), std::byte{0});
  replay.send(1, std::vector<Message>{{1, rows.get(), 0, 8}, {2, rows.get(), 0, 8}});
  const std::byte *arena = replay.sharedArena().data();
  EXPECT_EQ(count(arena + 16, 8, 11), 8);
  EXPECT_EQ(count(arena + 32, 8, 12), 8);
  EXPECT_EQ(count(arena, arenaBytes, 0), arenaBytes - 16);
  EXPECT_EQ(count(outbox.get(), 64, 7), 16);
}

} // namespace
} // namespace tpo::runtime
