// Builds the ops of one module of a checkpoint, with its parameters' names.
#pragma once

#include "tpo/Import/ModelSpec.h"

#include "mlir/IR/Builders.h"

namespace tpo {

/// What a kind of checkpoint calls its modules. The names of a layer's modules follow its prefix.
struct CheckpointNames {
  llvm::StringRef embedding = "model.embed_tokens";
  llvm::StringRef positions = "model.embed_positions";
  llvm::StringRef layers = "model.layers";
  llvm::StringRef finalNorm = "model.norm";
  llvm::StringRef attentionNorm = "input_layernorm";
  llvm::StringRef mlpNorm = "post_attention_layernorm";
  /// These two are empty where each of their parts is a tensor of its own.
  llvm::StringRef fusedQkv;
  llvm::StringRef fusedGateUp;
  llvm::StringRef output = "self_attn.o_proj";
  llvm::StringRef up = "mlp.up_proj";
  llvm::StringRef down = "mlp.down_proj";
  /// Whether a layer's weights are stored with their inputs first.
  bool isTransposed = false;
};

CheckpointNames getCheckpointNames(CheckpointKind kind);

class ModuleBuilder {
public:
  /// `prefix` starts every name.
  ModuleBuilder(mlir::ImplicitLocOpBuilder &builder, const ModelSpec &spec, mlir::Type elementType,
                std::string prefix)
      : builder(builder), spec(spec), names(getCheckpointNames(spec.checkpoint)),
        elementType(elementType), prefix(std::move(prefix)) {}

  struct Part {
    llvm::StringRef name;
    int64_t width;
  };

  mlir::Value parameter(const llvm::Twine &name, llvm::ArrayRef<int64_t> shape);
  mlir::Value linear(mlir::Value input, const llvm::Twine &name, int64_t width, bool hasBias);
  /// One linear for each part of a tensor that the checkpoint stores whole under `name`.
  llvm::SmallVector<mlir::Value, 3> fusedLinears(mlir::Value input, llvm::StringRef name,
                                                 llvm::ArrayRef<Part> parts, bool hasBias);
  /// The model's kind of norm, over runs of `width` columns.
  mlir::Value norm(mlir::Value input, llvm::StringRef name, int64_t width);
  /// Adds no op for a factor of 1.
  mlir::Value scale(mlir::Value input, double factor);
  mlir::Value add(mlir::Value lhs, mlir::Value rhs);

  [[nodiscard]] mlir::RankedTensorType activationType(int64_t width) const;

  mlir::ImplicitLocOpBuilder &builder;
  const ModelSpec &spec;
  const CheckpointNames names;

private:
  /// Where a linear's rows lie in the module that the checkpoint calls `name`.
  struct Storage {
    std::string name;
    int64_t firstRow = 0;
    int64_t storedRows = 0;
  };

  mlir::Value linear(mlir::Value input, const std::string &name, int64_t width, bool hasBias,
                     const Storage &storage);

  mlir::Type elementType;
  std::string prefix;
};

} // namespace tpo
