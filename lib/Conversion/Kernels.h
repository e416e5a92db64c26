// Groups a function's ops into the kernels that the runtime has. No strategy is involved yet.
#pragma once

#include "PlanShapes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <variant>

namespace tpo {

/// Linears that share an input, as one product with their weights stacked.
struct GemmKernel {
  mlir::Value input;
  llvm::SmallVector<mlir::Value, 3> weights;
  /// Empty, or one for each weight.
  llvm::SmallVector<mlir::Value, 3> biases;
  /// One for each weight, unless the kernel `transposes`.
  llvm::SmallVector<mlir::Value, 3> outputs;
  /// It is the input gradient of such a product.
  bool transposes = false;
};

/// An RMS norm or a layer norm over whole rows. All null where there is none.
struct RowNorm {
  mlir::Value weight;
  mlir::Value bias;
  mlir::FloatAttr epsilon;
  bool isCentered = false;
  mlir::Value output;
};

/// Any stretch of: reduce-scatter or all-reduce, bias, add, norm. Absent values are null.
struct CombineKernel {
  enum class Reduction : uint8_t { None, Scatter, All };

  /// A partial sum, if there is a reduction.
  mlir::Value input;
  Reduction reduction = Reduction::None;
  mlir::Value bias;
  mlir::Value residual;
  mlir::Value sum;
  RowNorm norm;
  /// After an all-reduce: besides the norm, only later all-reduces read `sum`, as their residual.
  bool isSumOnlyResidual = false;
};

/// Per-head norms and rotary embeddings.
struct HeadsKernel {
  struct Section {
    mlir::Value input;
    RmsNormOp norm;
    RotaryOp rotary;
    /// The input itself, where the section only moves a result out of its packed buffer.
    mlir::Value output;
  };

  int64_t headDim = 0;
  llvm::SmallVector<Section, 3> sections;
};

/// The gradient of a norm over whole rows, with any reduce-scatter before it and add after it.
struct NormGradKernel {
  /// A partial sum, if the kernel `reduces`.
  mlir::Value outputGrad;
  bool reduces = false;
  NormGradOp norm;
  mlir::Value residual;
  mlir::Value inputGrad;
};

struct HeadsGradKernel {
  struct Section {
    mlir::Value outputGrad;
    RotaryGradOp rotary;
    NormGradOp norm;
    /// `outputGrad` itself, where the section only moves an argument into a pack.
    mlir::Value inputGrad;
  };

  int64_t headDim = 0;
  llvm::SmallVector<Section, 3> sections;
};

struct Kernel {
  std::variant<GemmKernel, CombineKernel, HeadsKernel, NormGradKernel, HeadsGradKernel,
               KernelOpInterface, AllGatherOp, LocalRowsOp, PackOp, UnpackOp, CrossEntropyOp,
               WeightGradOp, BiasGradOp>
      work;
  /// The ops that it stands for.
  llvm::SmallVector<mlir::Operation *> ops;

  [[nodiscard]] mlir::Location getLoc() const;
};

/// Every kernel comes after those it reads from. Reports an op that no kernel can stand for.
mlir::FailureOr<std::vector<Kernel>> formKernels(mlir::func::FuncOp function);

template <typename... Users>
bool isUsedBy(mlir::Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<Users...>);
}

template <typename... Ops>
bool holdsAnyOf(mlir::func::FuncOp function) {
  return llvm::any_of(function.getOps(), llvm::IsaPred<Ops...>);
}

/// Whether `function` is a private one that can be cut at any row, and so has a choice of schedule.
inline bool isRegion(mlir::func::FuncOp function) {
  return function.isPrivate() && llvm::none_of(function.getOps(), [](mlir::Operation &op) {
           return op.hasTrait<WholeBatch>();
         });
}

} // namespace tpo
