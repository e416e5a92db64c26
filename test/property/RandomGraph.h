// Random unsharded graphs, as the MLIR text that a user would write. Call inside a property.
#pragma once

#include <string>

namespace tpo::property {

enum class Shapes {
  /// f32, and mostly widths that neither tp nor 8 divides.
  Awkward,
  /// bf16 or f16, and widths that 8 divides on every rank, as the fused kernel needs.
  Fusable,
};

/// One or two decoder layers with random widths and features, whose heads `tp` ranks can split.
std::string drawDecoder(int tp, Shapes shapes);

/// Any ops on any earlier values, with one or two inputs and up to four outputs, of which
/// some may be token ids and a loss.
std::string drawDag(int tp, Shapes shapes);

/// One of these graphs with its element type changed to f32.
std::string inF32(const std::string &graph);

} // namespace tpo::property
