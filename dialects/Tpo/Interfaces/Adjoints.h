// The gradients of a sharded graph's values, while its backward pass is being written.
//
// A gradient is a sum of terms, each with whatever layout its producer gave it. Collectives are
// written only when an op asks for the sum, which is how an all-gather's adjoint comes to be a
// reduce-scatter and the reverse.
//
// What the forward pass computes on every rank alike is differentiated on each rank's own rows. So
// every rank that holds a copy of a parameter computes a share of its gradient, never the whole,
// and the shares can be summed once however the parameter was used.
#pragma once

#include "Tpo/Layout.h"

#include "mlir/IR/Builders.h"

namespace tpo {

class Adjoints {
public:
  /// `needed` holds the values that depend on an input or a parameter that gets a gradient.
  Adjoints(mlir::ImplicitLocOpBuilder &builder, llvm::DenseSet<mlir::Value> needed)
      : builder(builder), needed(std::move(needed)) {}

  /// Appends an op to the backward pass. It may read any value of the forward pass.
  template <typename Op, typename... Arguments>
  Op create(Arguments &&...arguments) {
    return Op::create(builder, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] mlir::OpBuilder &getBuilder() const { return builder; }

  [[nodiscard]] bool isNeeded(mlir::Value value) const { return needed.contains(value); }
  [[nodiscard]] bool hasTerms(mlir::Value value) const { return terms.contains(value); }

  /// Adds `term` to the gradient of `value`, if that is needed.
  void add(mlir::Value value, mlir::Value term);
  /// Gives the terms of `result` to `operand`, which is the same value in another layout.
  void pass(mlir::Value result, mlir::Value operand);

  /// The sum of the terms of `value`, which has some. An activation's is split<1> if the value is,
  /// and otherwise split<0>.
  mlir::Value sum(mlir::Value value);
  /// The same sum on every rank.
  mlir::Value replicatedSum(mlir::Value value);

  /// The sum of terms that are all partial, with no collective.
  mlir::Value partialSum(mlir::Value value) { return addUp(terms.at(value)); }

  /// An activation as it lines up with a `sum`: a replicated one is cut to the rank's own rows.
  mlir::Value ownRows(mlir::Value activation);

private:
  /// Null if there are none.
  mlir::Value addUp(llvm::ArrayRef<mlir::Value> addends);

  mlir::ImplicitLocOpBuilder &builder;
  llvm::DenseSet<mlir::Value> needed;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 2>> terms;
  /// For a shard, its all-gather.
  llvm::DenseMap<mlir::Value, mlir::Value> gathers;
};

} // namespace tpo
