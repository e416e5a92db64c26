// Builds a model's graph from its Hugging Face config.
#pragma once

#include "tpo/Import/ModelSpec.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <optional>
#include <string>

namespace tpo {

/// From layer `begin` up to, but not including, `end`, which is the layer count if empty.
struct LayerRange {
  int64_t begin = 0;
  std::optional<int64_t> end;
};

/// Which ends of the model a graph has. The head includes the final norm and, in training, the
/// loss.
enum class Ends : uint8_t { None, Embedding, Head, Both };

/// Whether each layer's routing is also an output, or is an input in the place of the router's own.
enum class RoutingUse : uint8_t { Internal, Output, Input };
constexpr auto namesOf(RoutingUse /*tag*/) { return std::array{"internal", "output", "input"}; }

/// These read "4:8", "4:" or ":8", and "none", "embedding", "head" or "both". They throw `Error`.
LayerRange parseLayerRange(llvm::StringRef text);
Ends parseEnds(llvm::StringRef text);

/// The default is the whole model, for inference.
struct ImportOptions {
  /// Import only the first so many layers, by default with neither end.
  std::optional<int64_t> layers;
  /// bf16, f16 or f32. If empty: f16 where the config says float16, and otherwise bf16.
  std::string dtype;
  /// In place of `layers`. By default it has the ends that it reaches, and it may be empty.
  std::optional<LayerRange> range;
  std::optional<Ends> ends;
  /// A head then also takes `labels` and gives `loss`, and a config with dropout is refused.
  bool isTraining = false;
  bool ignoresDropout = false;
  /// In training, the logits then take a gradient from the caller's own loss.
  bool omitsLoss = false;
  /// Build a model that the runtime cannot run, for its layouts and costs, if it has ops. Any
  /// experts then have the ops that the advisor prices.
  bool allowsUnsupported = false;
  /// If not 0, each linear of a layer gets a LoRA adapter of this rank, and the rest is frozen.
  int64_t loraRank = 0;
  RoutingUse routing = RoutingUse::Internal;
};

/// On failure, emits one error and returns null.
mlir::OwningOpRef<mlir::ModuleOp> buildModel(const ModelSpec &spec, const ImportOptions &options,
                                             mlir::MLIRContext *context);

/// The same for a config.json, a folder that holds one, or a built-in name.
mlir::OwningOpRef<mlir::ModuleOp> importModel(llvm::StringRef model, const ImportOptions &options,
                                              mlir::MLIRContext *context);

} // namespace tpo
