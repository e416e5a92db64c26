#pragma once

#include "device/cpu/Elements.h"

namespace tpo::runtime::cpu {

/// Multiplies panel by panel, so that 16-bit operands need only a fixed amount of f32 memory.
/// Sums stay in f32 until an output panel is complete.
class Gemm {
public:
  explicit Gemm(plan::DType dtype);

  void run(const GemmCall &call);
  void run(const WeightGradCall &call);

private:
  struct Panel {
    const float *data = nullptr;
    int64_t pitch = 0;
  };

  /// A rectangle of `matrix` in f32: where it lies if it already is, and otherwise in `storage`.
  Panel widen(const Matrix &matrix, plan::Range rows, plan::Range columns,
              std::vector<float> &storage) const;
  void computePanel(const GemmCall &call, plan::Range rows, plan::Range columns);

  Elements elements;
  std::vector<float> leftPanel;
  std::vector<float> rightPanel;
  std::vector<float> outputPanel;
};

} // namespace tpo::runtime::cpu
