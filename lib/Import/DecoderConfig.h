// Everything that decides the arithmetic of a stack of decoder layers.
#pragma once

#include "Tpo/TpoDialect.h"

#include <string>
#include <vector>

namespace tpo {

struct DecoderConfig {
  int64_t hiddenSize = 0;
  int64_t intermediateSize = 0;
  int64_t heads = 0;
  int64_t kvHeads = 0;
  int64_t headDim = 0;
  /// One for each layer; 0 where a token sees its whole sequence.
  std::vector<int64_t> windows;
  double normEpsilon = 0;
  double rotaryBase = 0;
  Activation activation = Activation::Silu;
  bool hasQkvBias = false;
  bool hasOutputBias = false;
  bool hasMlpBias = false;
  bool hasQkNorm = false;
  bool isFloat16 = false;
};

/// Reads the text of a config.json. Throws `Error`.
DecoderConfig parseDecoderConfig(llvm::StringRef text);

/// The config.json of a built-in model, whose name may be in any case.
std::optional<std::string> findBuiltinConfig(llvm::StringRef name);

/// The built-in names, with commas between them.
std::string listBuiltinModels();

} // namespace tpo
