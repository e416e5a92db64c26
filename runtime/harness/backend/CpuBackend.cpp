#include "harness/backend/Backend.h"
#include "harness/backend/Threads.h"

#include <cstring>
#include <fstream>
#include <limits>
#include <sched.h>
#include <sys/mman.h>

namespace tpo::harness {
namespace {

constexpr std::align_val_t alignment{plan::bufferAlignmentBytes};
/// From this size on, memory is only address space until it is used. A small batch can then run in
/// a plan whose capacity the machine could not hold. It is also the size of a huge page.
constexpr int64_t lazyBytes = int64_t{2} << 20;
/// Less work than this does not pay for starting a thread.
constexpr int64_t indicesPerThread = 8192;
constexpr int64_t multiplicationsPerThread = int64_t{1} << 25;

int64_t availableHostBytes() {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  std::ifstream meminfo("/proc/meminfo");
  int64_t kibibytes = 0;
  for (std::string word; meminfo >> word;)
    if (word == "MemAvailable:" && meminfo >> kibibytes)
      bytes = kibibytes * 1024;
  // In a container, the figure above is the whole machine's.
  for (const char *path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    if (int64_t limit = 0; std::ifstream(path) >> limit)
      bytes = std::min(bytes, limit);
  return bytes;
}

/// Deals `count` items to at most `usefulThreads` threads.
void share(int64_t count, int64_t usefulThreads, const std::function<void(plan::Range)> &body) {
  static const int64_t cores = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }();
  const auto threads = static_cast<int>(std::min({count, usefulThreads, cores}));
  if (threads <= 1)
    body({0, count});
  else
    runOnThreads(threads, [&](int index) { body(plan::evenShare(count, threads, index)); });
}

class CpuBackend final : public Backend {
public:
  [[nodiscard]] int64_t freeBytes() const override { return availableHostBytes(); }

  Buffer allocate(int64_t bytes) override {
    if (bytes < lazyBytes)
      return {::operator new(bytes, alignment),
              [](void *data) { ::operator delete(data, alignment); }};
    void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
      throw std::bad_alloc();
    // A real model would otherwise spend as long on page faults as on its GEMMs.
    madvise(pages, bytes, MADV_HUGEPAGE);
    return {pages, [bytes](void *data) { munmap(data, bytes); }};
  }

  [[nodiscard]] tpo_stream_t stream() const override { return nullptr; }
  void synchronize() override {}

  void fill(void *data, int64_t bytes, uint8_t value) override { std::memset(data, value, bytes); }

  void copy(void *destination, const void *source, int64_t bytes) override {
    std::copy_n(static_cast<const char *>(source), bytes, static_cast<char *>(destination));
  }

  void sgemm(const Sgemm &call) override {
    const int64_t multiplications = call.rows * call.columns * call.depth;
    share(call.rows, multiplications / multiplicationsPerThread, [&](plan::Range rows) {
      Sgemm part = call;
      part.rows = rows.count;
      part.left += rows.begin * (call.transposeLeft ? 1 : call.leftPitch);
      part.output += rows.begin * call.outputPitch;
      runtime::cpu::sgemm(part);
    });
  }

  void forEach(int64_t count, const Task &task) override {
    share(count, count / indicesPerThread, [&](plan::Range indices) {
      std::visit(
          [indices](const auto &body) {
            for (int64_t index = indices.begin; index < indices.end(); ++index)
              body(index);
          },
          task);
    });
  }
};

} // namespace

std::unique_ptr<Backend> createCpuBackend() { return std::make_unique<CpuBackend>(); }

} // namespace tpo::harness
