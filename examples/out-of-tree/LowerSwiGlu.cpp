#include "Example.h"
#include "ExampleOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace example {
namespace {

void lower(SwiGluOp op) {
  OpBuilder builder(op);
  // Remarks and errors, down to a race between two steps, will point at this location.
  const Location loc = op.getLoc();
  const auto inner = RankedTensorType::get(
      {ShapedType::kDynamic, op.getGate().getType().getDimSize(0)}, op.getType().getElementType());
  const Value gate = tpo::LinearOp::create(builder, loc, inner, op.getInput(), op.getGate());
  const Value up = tpo::LinearOp::create(builder, loc, inner, op.getInput(), op.getUp());
  const Value gated = tpo::ActivateOp::create(builder, loc, inner, gate, up, tpo::Activation::Silu);
  const Value down = tpo::LinearOp::create(builder, loc, op.getType(), gated, op.getDown());
  op.replaceAllUsesWith(down);
  op.erase();
}

struct LowerSwiGluPass : PassWrapper<LowerSwiGluPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerSwiGluPass)

  [[nodiscard]] StringRef getArgument() const override { return "example-lower-swiglu"; }
  [[nodiscard]] StringRef getDescription() const override {
    return "Rewrites example.swiglu as ops that tpo can shard, differentiate and schedule";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<tpo::TpoDialect>();
  }
  void runOnOperation() override { getOperation().walk(lower); }
};

} // namespace

void registerLowerSwiGluPass() { PassRegistration<LowerSwiGluPass>(); }

} // namespace example
