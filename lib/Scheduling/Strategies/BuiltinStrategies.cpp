#include "BuiltinStrategies.h"

#include "plan/Strategies.h"
#include "plan/fusion/FusedTiles.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {
namespace {

/// A decoder's region has four GEMMs, and a persistent kernel takes only so many stages.
constexpr int mostPersistentBlocks = plan::maxMultiGemmStages / 4;

/// One shot saves a round of latency and sends tp / 2 times the bytes, so it suits a few rows, or
/// two ranks.
std::vector<Cut> withOneShots(std::vector<Cut> cuts, int mostBlocks) {
  for (Cut &cut : generateCuts(mostBlocks))
    cuts.push_back({std::move(cut.blocks), /*isOneShot=*/true});
  return cuts;
}

class Serial final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::serial; }
  [[nodiscard]] std::vector<Cut> getCuts() const override { return withOneShots({Cut()}, 1); }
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
};

class Pipelined final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::pipelined; }
  /// A single block swaps whole collectives for peer copies, which weight gradients can hide.
  [[nodiscard]] std::vector<Cut> getCuts() const override {
    return withOneShots(generateCuts(6), 2);
  }
  [[nodiscard]] Route getRoute(const Transfer &transfer) const override {
    return Route::atOnce(transfer);
  }
};

/// --sched-assign-lanes knows it by name, and joins its GEMMs.
class Fused final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::fused; }
  [[nodiscard]] std::vector<Cut> getCuts() const override {
    return generateCuts(mostPersistentBlocks - 1);
  }
  [[nodiscard]] Route getRoute(const Transfer &transfer) const override {
    return transfer.blockCount == 1 ? Route::byRank(transfer) : Route::atOnce(transfer);
  }
};

class Direct final : public Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return plan::strategies::direct; }
  [[nodiscard]] std::vector<Cut> getCuts() const override {
    return withOneShots(generateCuts(mostPersistentBlocks), 1);
  }
  [[nodiscard]] Route getRoute(const Transfer & /*transfer*/) const override {
    return Route::direct();
  }
};

} // namespace

std::vector<Cut> generateCuts(int mostBlocks) {
  std::vector<Cut> cuts;
  for (int count = 1; count <= mostBlocks; ++count)
    // Shares rise by one up to the peak, and fall to one less than it, or to 1.
    for (const int peak : {1, 2, 3}) {
      Cut cut{.blocks = {}};
      for (int block = 0; block < count; ++block)
        cut.blocks.push_back(
            std::min({block + 1, peak, std::max(peak - 1, 1) + (count - 1 - block)}));
      if (!llvm::is_contained(cuts, cut))
        cuts.push_back(std::move(cut));
    }
  return cuts;
}

std::vector<std::unique_ptr<Strategy>> createBuiltinStrategies() {
  std::vector<std::unique_ptr<Strategy>> strategies;
  strategies.push_back(std::make_unique<Serial>());
  strategies.push_back(std::make_unique<Chunked>());
  strategies.push_back(std::make_unique<Pipelined>());
  strategies.push_back(std::make_unique<Fused>());
  strategies.push_back(std::make_unique<Direct>());
  return strategies;
}

} // namespace tpo
