#include "transport/mirror/Recording.h"

#include "support/Error.h"

namespace tpo::runtime {
namespace {

class RecordingTransport final : public Transport {
public:
  RecordingTransport(std::unique_ptr<Transport> inner, std::shared_ptr<Device> device, int rank,
                     Recording &recording)
      : inner(std::move(inner)), device(std::move(device)), rank(rank), recording(recording) {}

  void send(int lane, std::span<const Message> messages) override {
    store(lane, messages);
    inner->send(lane, messages);
  }

  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const Message> messages) override {
    store(lane, messages);
    inner->collective(lane, kind, wholeBytes, messages);
  }

  [[nodiscard]] std::span<std::byte> sharedArena() const override { return inner->sharedArena(); }
  void signal(int lane, std::span<const SignalCount> counts) override {
    inner->signal(lane, counts);
  }
  void wait(int lane, std::span<const SignalCount> counts) override { inner->wait(lane, counts); }
  [[nodiscard]] bool isTwoSided() const override { return inner->isTwoSided(); }
  [[nodiscard]] ReadyFlags *readyFlags() override { return inner->readyFlags(); }
  [[nodiscard]] Watchdog *watchdog() override { return inner->watchdog(); }

private:
  void store(int lane, std::span<const Message> messages) {
    const std::scoped_lock lock(recording.mutex);
    size_t &nextExchange = recording.exchangesByRank[rank];
    if (recording.exchanges.size() == nextExchange)
      recording.exchanges.emplace_back();
    Recording::Exchange &exchange = recording.exchanges[nextExchange++];
    Recording::Store &store = rank == 0 ? recording.outgoing : recording.incoming;

    for (const Message &message : messages) {
      if (rank != 0 && message.receiver != 0)
        continue;
      if (store.usedBytes + message.bytes > store.capacityBytes)
        throw Error(ErrorKind::OutOfMemory, "the messages outgrow the recording's ",
                    store.capacityBytes, " bytes");
      (rank == 0 ? exchange.outgoing : exchange.incoming)
          .push_back({message.offsetBytes, message.bytes, store.usedBytes, rank});
      const ByteCopy copy{store.data.get() + store.usedBytes, message.source, message.bytes};
      if (message.bytes > 0)
        device->copy(lane, {&copy, 1});
      store.usedBytes += message.bytes;
    }
  }

  std::unique_ptr<Transport> inner;
  std::shared_ptr<Device> device;
  int rank;
  Recording &recording;
};

} // namespace

std::unique_ptr<Transport> recordMessages(std::unique_ptr<Transport> transport,
                                          std::shared_ptr<Device> device, int rank,
                                          Recording &recording) {
  return std::make_unique<RecordingTransport>(std::move(transport), std::move(device), rank,
                                              recording);
}

} // namespace tpo::runtime
