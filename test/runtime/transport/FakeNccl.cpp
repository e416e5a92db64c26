#include "runtime/transport/FakeNccl.h"

#include "api/Handles.h"
#include "api/Status.h"
#include "device/cpu/CpuDevice.h"
#include "device/cpu/Elements.h"

#include <cstring>
#include <thread>

namespace tpo::test {

using runtime::NcclLibrary;

struct FakeNccl::Communicator {
  int rank = 0;
  int size = 0;
  bool isBlocking = false;
  std::atomic<NcclLibrary::Result> state = 0;
  /// Under the world's mutex.
  std::shared_ptr<bool> isAborted = std::make_shared<bool>();
  bool sharesWithSplits = false;
  std::atomic<bool> isInCall = false;
  std::jthread worker;
};

namespace {

using Fake = FakeNccl::Communicator;
using Result = NcclLibrary::Result;

constexpr Result invalidUsage = 5;
constexpr Result remoteError = 6;

FakeNccl *world = nullptr;

/// The thread's open group. Its sends go first.
thread_local struct {
  Fake *communicator = nullptr;
  std::deque<std::function<void()>> operations;
} openGroup;

void post(Fake &self, int peer, const void *data, size_t bytes) {
  const std::scoped_lock lock(world->mutex);
  const auto *first = static_cast<const std::byte *>(data);
  world->queues[{self.rank, peer}].emplace_back(first, first + bytes);
  world->bytesSent[{self.rank, peer}] += static_cast<int64_t>(bytes);
  world->changed.notify_all();
}

/// Throws a `Result`.
void take(Fake &self, int peer, void *data, size_t bytes) {
  std::unique_lock lock(world->mutex);
  if (world->failingRank == self.rank)
    throw Result{remoteError};
  auto &queue = world->queues[{peer, self.rank}];
  world->changed.wait(lock, [&] { return (!queue.empty() && !world->isStuck) || *self.isAborted; });
  if (*self.isAborted || queue.front().size() != bytes)
    throw Result{invalidUsage};
  std::memcpy(data, queue.front().data(), bytes);
  queue.pop_front();
  if (world->corruptsRankOne && self.rank == 1)
    *static_cast<std::byte *>(data) ^= std::byte{1};
}

plan::DType elementOfNccl(int type) {
  return type == NcclLibrary::bfloat16  ? plan::DType::BF16
         : type == NcclLibrary::float16 ? plan::DType::F16
                                        : plan::DType::F32;
}

void passRound(Fake &self, const void *source, void *destination, size_t bytes, int root) {
  if (self.rank == root)
    std::memmove(destination, source, bytes);
  else
    take(self, (self.rank + self.size - 1) % self.size, destination, bytes);
  if (const int next = (self.rank + 1) % self.size; next != root)
    post(self, next, destination, bytes);
}

void addRound(Fake &self, const void *source, void *destination, size_t count, int type, int root) {
  const runtime::cpu::Elements elements(elementOfNccl(type));
  std::vector<std::byte> bytes(elements.bytes(static_cast<int64_t>(count)));
  std::vector<float> sum(count);
  std::vector<float> earlier(count);
  elements.load(source, sum);
  if (const int previous = (self.rank + self.size - 1) % self.size; previous != root) {
    take(self, previous, bytes.data(), bytes.size());
    elements.load(bytes.data(), earlier);
    std::ranges::transform(sum, earlier, sum.begin(), std::plus());
  }
  elements.store(sum, self.rank == root ? destination : bytes.data());
  if (self.rank != root)
    post(self, (self.rank + 1) % self.size, bytes.data(), bytes.size());
}

void countCall(const char *name) {
  const std::scoped_lock lock(world->mutex);
  ++world->calls[name];
}

Result addToGroup(const char *name, void *handle, const std::function<void(Fake &)> &operation) {
  countCall(name);
  Fake &self = *(openGroup.communicator = static_cast<Fake *>(handle));
  const auto run = [&self, operation] { operation(self); };
  if (std::string_view(name) == "send")
    openGroup.operations.emplace_front(run);
  else
    openGroup.operations.emplace_back(run);
  return 0;
}

Result endGroup() {
  Fake &self = *openGroup.communicator;
  if (self.state != 0)
    return invalidUsage;
  self.state = NcclLibrary::inProgress;
  self.worker = std::jthread([&self, operations = std::exchange(openGroup.operations, {})] {
    std::this_thread::sleep_for(std::chrono::milliseconds(world->delayMillis));
    try {
      for (const std::function<void()> &operation : operations)
        operation();
      self.state = 0;
    } catch (const Result failure) {
      self.state = failure;
    }
  });
  if (!self.isBlocking)
    return countCall("thread"), NcclLibrary::inProgress;
  self.isInCall = true;
  self.worker.join();
  self.isInCall = false;
  return self.state;
}

Result stop(void *handle) {
  const std::scoped_lock lock(world->mutex);
  ++world->calls["abort"];
  *static_cast<Fake *>(handle)->isAborted = true;
  world->changed.notify_all();
  return 0;
}

void addCollectives(NcclLibrary &nccl) {
  nccl.broadcast = [](const void *in, void *out, size_t bytes, int, int root, void *handle,
                      void *) {
    return addToGroup("broadcast", handle,
                      [=](Fake &self) { passRound(self, in, out, bytes, root); });
  };
  nccl.allGather = [](const void *in, void *out, size_t bytes, int, void *handle, void *) {
    return addToGroup("allGather", handle, [=](Fake &self) {
      for (int root = 0; root < self.size; ++root)
        passRound(self, in, static_cast<std::byte *>(out) + (root * bytes), bytes, root);
    });
  };
  nccl.reduce = [](const void *in, void *out, size_t count, int type, int, int root, void *handle,
                   void *) {
    return addToGroup("reduce", handle,
                      [=](Fake &self) { addRound(self, in, out, count, type, root); });
  };
  nccl.reduceScatter = [](const void *in, void *out, size_t count, int type, int, void *handle,
                          void *) {
    return addToGroup("reduceScatter", handle, [=](Fake &self) {
      const size_t bytes = count * byteSize(elementOfNccl(type));
      for (int root = 0; root < self.size; ++root)
        addRound(self, static_cast<const std::byte *>(in) + (root * bytes), out, count, type, root);
    });
  };
  nccl.allReduce = [](const void *in, void *out, size_t count, int type, int, void *handle,
                      void *) {
    return addToGroup("allReduce", handle, [=](Fake &self) {
      addRound(self, in, out, count, type, 0);
      passRound(self, out, out, count * byteSize(elementOfNccl(type)), 0);
    });
  };
}

NcclLibrary makeLibrary() {
  NcclLibrary nccl{.version = 29901};
  nccl.getErrorString = [](Result result) {
    return result == remoteError ? "remote error" : "invalid usage";
  };
  nccl.getLastError = [](void *) { return ""; };
  nccl.getAsyncError = [](void *handle, Result *result) {
    *result = static_cast<Fake *>(handle)->state;
    return 0;
  };
  nccl.getUniqueId = [](NcclLibrary::UniqueId *) { return 0; };
  nccl.initRank = [](void **handle, int size, NcclLibrary::UniqueId, int rank,
                     NcclLibrary::Config *config) {
    countCall(config->isBlocking == 0 ? "init" : "blocking init");
    *handle = world->lend(rank, size, config->isBlocking != 0);
    static_cast<Fake *>(*handle)->sharesWithSplits = config->sharesWithSplits == 1;
    return NcclLibrary::inProgress;
  };
  nccl.split = [](void *handle, int, int, void **split, NcclLibrary::Config *config) {
    const Fake &root = *static_cast<Fake *>(handle);
    *split = world->lend(root.rank, root.size, config->isBlocking != 0);
    if (root.sharesWithSplits)
      static_cast<Fake *>(*split)->isAborted = root.isAborted;
    return 0;
  };
  nccl.count = [](void *handle, int *size) { return *size = static_cast<Fake *>(handle)->size, 0; };
  nccl.userRank = [](void *handle, int *rank) {
    return *rank = static_cast<Fake *>(handle)->rank, 0;
  };
  nccl.groupStart = [] { return 0; };
  nccl.groupEnd = endGroup;
  nccl.send = [](const void *data, size_t bytes, int, int peer, void *handle, void *) {
    return addToGroup("send", handle, [=](Fake &self) { post(self, peer, data, bytes); });
  };
  nccl.receive = [](void *data, size_t bytes, int, int peer, void *handle, void *) {
    return addToGroup("receive", handle, [=](Fake &self) { take(self, peer, data, bytes); });
  };
  nccl.abort = [](void *handle) {
    if (static_cast<Fake *>(handle)->isInCall)
      countCall("abort beside a call");
    return stop(handle);
  };
  nccl.revoke = [](void *handle, int) { return stop(handle); };
  nccl.destroy = [](void *) { return countCall("destroy"), 0; };
  addCollectives(nccl);
  return nccl;
}

} // namespace

FakeNccl::FakeNccl() { world = this; }

FakeNccl::~FakeNccl() {
  communicators.clear();
  world = nullptr;
}

const NcclLibrary &FakeNccl::library() {
  static const NcclLibrary nccl = makeLibrary();
  return nccl;
}

void *FakeNccl::lend(int rank, int size, bool isBlocking) {
  const std::scoped_lock lock(mutex);
  return &communicators.emplace_back(rank, size, isBlocking);
}

harness::SessionOptions FakeNccl::sessionOver(tpo_transport_t transport, const Adjust &adjust,
                                              std::vector<runtime::LinkReport> *reports) {
  return {.createGroup = [=](const tpo_group_options_t *request, tpo_group_t **group) {
    return runtime::guarded([&] {
      tpo_group_options_t options = *request;
      options.device = TPO_DEVICE_CUDA;
      options.transport = transport;
      runtime::Surroundings surroundings{library, []() -> const runtime::Nvml * { return nullptr; },
                                         [&](const runtime::DeviceId &) {
                                           return runtime::Place::ofThisProcess(
                                               {static_cast<uint8_t>(options.rank)});
                                         }};
      if (adjust)
        adjust(options, surroundings);
      auto [device, link, beside, report, communicator] =
          runtime::connectGroup(options, runtime::createCpuDevice, surroundings);
      if (reports != nullptr)
        reports->at(options.rank) = report;
      *group =
          new tpo_group_t{std::make_shared<runtime::Group>(options.rank, options.size, device,
                                                           std::move(link), 0, std::move(beside)),
                          report,
                          {},
                          communicator};
    });
  }};
}

} // namespace tpo::test
