#pragma once

#include "device/Device.h"
#include "executor/Batch.h"
#include "executor/Pass.h"
#include "executor/steps/StepOperands.h"

#include <cstddef>
#include <span>

namespace tpo::runtime {

/// Where each of a plan's tensors lies during one pass of one rank.
class TensorTable {
public:
  TensorTable(const plan::Plan &plan, int rank, const Device &device);

  /// Checks every pointer that the pass will use. If it `flows`, `scratch()` is the flow's. Throws
  /// `Error`.
  void locate(const Pass &pass, const Batch &batch, bool flows);

  [[nodiscard]] std::byte *address(int tensor) const { return addresses[tensor]; }
  /// What the caller will read after the pass: the outputs, or all gradients. None is empty.
  [[nodiscard]] std::span<const std::span<std::byte>> results() const { return resultSpans; }
  [[nodiscard]] const Scratch &scratch() const { return scratchMemory; }
  /// What every rank has of it, whatever their callers have passed.
  [[nodiscard]] int64_t scratchBytes() const { return packedBytes; }
  RoundedGradients &roundedGradients() { return rounded; }

private:
  void checkPointer(const void *pointer, int64_t alignmentBytes, const char *kind,
                    std::string_view name);
  void checkArenas(const Pass &pass, const Batch &batch, bool flows);
  void locateActivations(const Pass &pass, const Batch &batch);
  void locateGradients(const tpo_gradients_t &gradients);

  const plan::Plan &plan;
  int rank;
  const Device &device;
  /// A cache of pointers that the device owns: asking it takes too long for every weight of every
  /// launch.
  std::vector<const void *> owned;
  /// The backward needs no pointer to an input or an output that it does not read.
  std::vector<bool> isUsedByBackward;
  std::vector<std::byte *> addresses;
  std::vector<std::span<std::byte>> resultSpans;
  /// By program.
  std::vector<plan::ScratchLayout> packings;
  int64_t packedBytes = 0;
  Scratch scratchMemory;
  RoundedGradients rounded;
};

} // namespace tpo::runtime
