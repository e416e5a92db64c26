#include "Example.h"
#include "tpo/Conversion/Strategy.h"

namespace example {
namespace {

using tpo::Route;
using tpo::Transfer;

/// A pipeline leaves two transfers exposed: the first block's gather and the last block's scatter.
/// This cuts just those two by rank, so that they hide under their own GEMMs.
class Edges final : public tpo::Strategy {
public:
  [[nodiscard]] llvm::StringRef getName() const override { return "edges"; }

  [[nodiscard]] std::vector<tpo::Cut> getCuts() const override {
    return {{.blocks = {1, 1}}, {.blocks = {1, 1, 1}}};
  }

  [[nodiscard]] Route getRoute(const Transfer &transfer) const override {
    const int exposed = transfer.kind == Transfer::Kind::Gather ? 0 : transfer.blockCount - 1;
    return transfer.block == exposed ? Route::byRank(transfer) : Route::atOnce(transfer);
  }
};

} // namespace

llvm::Error registerEdgesStrategy() { return tpo::registerStrategy(std::make_unique<Edges>()); }

} // namespace example
