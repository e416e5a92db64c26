#pragma once

#include "harness/Slice.h"
#include "harness/Values.h"

namespace tpo::harness {

/// Writes one batch's whole tensors as f32 NumPy files, so that other tools can check them:
/// lengths.npy, and NAME.npy in the subfolders weights, inputs and outputs. In a name, '/' and '%'
/// are written as in a URL.
void dump(const std::string &folder, const plan::Plan &plan, const Values &values,
          const Batch &batch, std::span<const Output> outputs);

} // namespace tpo::harness
