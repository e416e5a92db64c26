#pragma once

#include "device/AdapterCall.h"
#include "device/Kernels.h"
#include "executor/RoundedGradients.h"
#include "plan/Binding.h"
#include "plan/memory/ScratchLayout.h"

#include <cstddef>

namespace tpo::runtime {

/// The caller's scratch memory.
struct Scratch {
  std::byte *data = nullptr;
  /// Null if the memory has room for the plan's own offsets.
  const plan::ScratchLayout *packing = nullptr;

  [[nodiscard]] std::byte *at(int64_t offsetBytes) const {
    return data + (packing == nullptr ? offsetBytes : packing->placeOf(offsetBytes));
  }
};

/// Where one call of a function finds its memory.
struct Frame {
  std::vector<std::byte *> arguments;
  std::vector<const void *> weights;
  /// By weight, in a backward pass. Null where it is frozen.
  std::vector<float *> gradients;
  /// By weight, or empty.
  std::vector<RoundedGradient *> roundedGradients;
  Scratch scratch;
  std::byte *shared = nullptr;
  /// If set, it runs in place of the device's attention.
  Launcher attention;
};

/// A launch step that the device is ready to run. Each run fills in its rows and addresses.
struct PreparedLaunch {
  /// Reads no rows of `binding`.
  PreparedLaunch(const plan::Binding &binding, const plan::Step &step, Kernels &kernels);

  Arguments arguments;
  Launcher launcher;
  bool isAttention;
};

/// By step. Empty for those that are no launches.
using PreparedLaunches = std::vector<std::optional<PreparedLaunch>>;

/// Turns a step's symbolic operands into addresses.
class StepOperands {
public:
  explicit StepOperands(int tp);

  /// Both must outlive the steps that follow.
  void bind(const plan::Binding &binding, const Frame &frame);
  /// Does nothing for a step with no rows.
  void launch(const plan::Step &step, PreparedLaunch &prepared, const InKernelWaits &waits);
  /// Only fills in the rows and, if there are any, the addresses. Returns the buffers that stand
  /// for the input rows and for the output rows.
  std::array<int, 2> locate(const plan::Step &step, Arguments &arguments);

  [[nodiscard]] Matrix matrixAt(plan::View view, int64_t row) const;
  [[nodiscard]] GemmCall gemmCall(const plan::Gemm &gemm, int64_t count, int64_t inputRow,
                                  int64_t outputRow) const;
  /// Over the window's rows. `activation` is a step for its epilogue, or null.
  [[nodiscard]] MultiGemmProduct productOf(const plan::Gemm &gemm,
                                           const plan::Operation *activation) const;
  /// Over the same rows. It has no parts unless `gemm` has adapters.
  [[nodiscard]] AdapterCall adapterCallOf(const plan::Operation &gemm) const;
  /// Among the rows of that product.
  [[nodiscard]] plan::Range stageRows(const plan::Step &gemm) const;

  /// If set, by buffer: the inboxes whose first slot holds the whole sum, own rows included.
  const std::vector<bool> *summedInboxes = nullptr;

private:
  [[nodiscard]] std::byte *baseOf(int buffer) const;
  /// Every rank's partial result in rank order: `own`, and the slots of `inbox` from `row` on.
  void findPartials(const Matrix &own, plan::View inbox, int64_t row);
  /// Launches once, unless the rows span several blocks.
  void launchRuns(plan::Rows rows, int input, int output, Arguments &arguments,
                  const Launcher &launcher);
  /// Returns false, and adds nothing, if `runs` is full.
  bool addRun(int input, int output, const plan::Piece &piece);

  const plan::Binding *bound = nullptr;
  const Frame *memory = nullptr;

  // Sized once.
  std::vector<Matrix> partials;
  std::vector<RowRun> runs;
};

} // namespace tpo::runtime
