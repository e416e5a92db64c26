#pragma once

#include "cpu/Elements.h"

namespace tpo::runtime::cpu {

/// Multiplies panel by panel, so that 16-bit operands need only a fixed amount of f32 memory.
/// Sums stay in f32 until an output panel is complete.
class Gemm {
public:
  explicit Gemm(plan::DType dtype);

  void run(const GemmCall &call);

private:
  void computePanel(const GemmCall &call, plan::Range rows, plan::Range columns);

  Elements elements;
  std::vector<float> inputPanel;
  std::vector<float> weightPanel;
  std::vector<float> outputPanel;
};

} // namespace tpo::runtime::cpu
