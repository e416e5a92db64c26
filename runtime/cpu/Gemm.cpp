#include "cpu/Gemm.h"

#include "cpu/Blas.h"
#include "cpu/Blocks.h"

namespace tpo::runtime::cpu {
namespace {

/// Each converted element then takes part in this many multiplications, which hides its cost.
constexpr int64_t panelSize = 512;

} // namespace

Gemm::Gemm(plan::DType dtype)
    : elements(dtype), inputPanel(panelSize * panelSize), weightPanel(panelSize * panelSize),
      outputPanel(panelSize * panelSize) {}

void Gemm::run(const GemmCall &call) {
  forEachBlock({0, call.rows}, panelSize, [&](plan::Range rows) {
    forEachBlock({0, call.output.columns}, panelSize,
                 [&](plan::Range columns) { computePanel(call, rows, columns); });
  });
}

void Gemm::computePanel(const GemmCall &call, plan::Range rows, plan::Range columns) {
  if (call.bias) {
    const Matrix biasInEveryRow{const_cast<void *>(call.bias), call.output.columns, 0};
    elements.loadBlock(biasInEveryRow, rows, columns, outputPanel.data());
  }
  const Matrix weight{const_cast<void *>(call.weight), call.input.columns, call.input.columns};
  forEachBlock({0, call.input.columns}, panelSize, [&](plan::Range depth) {
    elements.loadBlock(call.input, rows, depth, inputPanel.data());
    elements.loadBlock(weight, columns, depth, weightPanel.data());
    sgemm({.rows = rows.count,
           .columns = columns.count,
           .depth = depth.count,
           .left = inputPanel.data(),
           .leftPitch = depth.count,
           .right = weightPanel.data(),
           .rightPitch = depth.count,
           .transposeRight = true,
           .output = outputPanel.data(),
           .outputPitch = columns.count,
           .accumulate = call.bias != nullptr || depth.begin > 0});
  });
  elements.storeBlock(outputPanel.data(), call.output, rows, columns);
}

} // namespace tpo::runtime::cpu
