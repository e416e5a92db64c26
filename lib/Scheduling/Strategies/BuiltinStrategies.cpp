// Nothing hides the first block's first transfer or the last block's last, so small blocks at the
// ends often pay. One shot saves a round of latency and sends tp / 2 times the bytes, so it suits a
// few rows, or two ranks.
#include "BuiltinStrategies.h"

#include "plan/Strategies.h"

namespace tpo {
namespace {

/// Each of many small sends starts late, and the GEMMs wait for them one by one.
constexpr double smallSendsHandicap = 1.11;

class Serial final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::serial; }
  [[nodiscard]] std::vector<Cut> getCuts() const override { return {{}, {.isOneShot = true}}; }
  [[nodiscard]] Route getRoute(const Transfer & /*transfer*/) const override {
    return Route::collective();
  }
};

class Chunked final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::chunked; }
  [[nodiscard]] std::vector<Cut> getCuts() const override { return {Cut()}; }
  [[nodiscard]] Route getRoute(const Transfer &transfer) const override {
    return Route::byRank(transfer);
  }
  [[nodiscard]] double getHandicap(const Cut & /*cut*/, int64_t /*tokens*/) const override {
    return smallSendsHandicap;
  }
};

class Pipelined final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::pipelined; }
  /// A single block overlaps nothing, but swaps whole collectives for peer copies.
  [[nodiscard]] std::vector<Cut> getCuts() const override {
    return {
        {.blocks = {1}},
        {.blocks = {1, 1}},
        {.blocks = {1, 1, 1}},
        {.blocks = {1, 2, 1}},
        {.blocks = {3, 3, 2}},
        {.blocks = {1, 3, 4}},
        {.blocks = {1, 1, 1, 1}},
        {.blocks = {1, 2, 2, 1}},
        {.blocks = {1, 2, 3, 2}},
        {.blocks = {1, 3, 3, 1}},
        {.blocks = {1, 3, 4, 3, 1}},
        {.blocks = {1, 2, 2, 2, 1}},
        {.blocks = {1, 1, 1, 1, 1, 1}},
        {.blocks = {1, 1, 1, 1, 1, 1, 1, 1}},
        {.blocks = {1}, .isOneShot = true},
        {.blocks = {1, 1}, .isOneShot = true},
        {.blocks = {1, 2, 2, 1}, .isOneShot = true},
    };
  }
  [[nodiscard]] Route getRoute(const Transfer &transfer) const override {
    return Route::atOnce(transfer);
  }
  /// Its reduces take SMs from cuBLASLt's GEMMs, whose waves then end unevenly.
  [[nodiscard]] double getHandicap(const Cut & /*cut*/, int64_t /*tokens*/) const override {
    return 1.06;
  }
};

/// --sched-assign-lanes knows it by name, and joins its GEMMs.
class Fused final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::fused; }
  [[nodiscard]] std::vector<Cut> getCuts() const override {
    return {
        {.blocks = {1}},
        {.blocks = {1, 1}},
        {.blocks = {1, 1, 1}},
        {.blocks = {1, 2, 1}},
        {.blocks = {1, 1, 1, 1}},
        {.blocks = {1, 2, 3, 2}},
        {.blocks = {1, 3, 3, 1}},
        {.blocks = {1, 1, 1, 1, 1}},
        {.blocks = {1, 2, 2, 2, 1}},
        {.blocks = {1, 1, 1, 1, 1, 1}},
        {.blocks = {1, 2, 2, 2, 2, 1}},
        {.blocks = {1, 2, 3, 4, 4, 2}},
        {.blocks = {1, 2, 2, 2, 2, 2, 1}},
        {.blocks = {1, 1, 1, 1, 1, 1, 1, 1}},
    };
  }
  [[nodiscard]] Route getRoute(const Transfer &transfer) const override {
    return transfer.blockCount == 1 ? Route::byRank(transfer) : Route::atOnce(transfer);
  }
  [[nodiscard]] double getHandicap(const Cut &cut, int64_t tokens) const override {
    constexpr int64_t mostTokensOfSmallSends = 1536;
    return cut.blocks.size() == 1 && tokens <= mostTokensOfSmallSends ? smallSendsHandicap : 1;
  }
};

} // namespace

std::vector<std::unique_ptr<Strategy>> createBuiltinStrategies() {
  std::vector<std::unique_ptr<Strategy>> strategies;
  strategies.push_back(std::make_unique<Serial>());
  strategies.push_back(std::make_unique<Chunked>());
  strategies.push_back(std::make_unique<Pipelined>());
  strategies.push_back(std::make_unique<Fused>());
  return strategies;
}

} // namespace tpo
