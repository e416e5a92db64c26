#include "device/cpu/Gemm.h"

#include "device/cpu/Blas.h"
#include "device/cpu/Blocks.h"

namespace tpo::runtime::cpu {
namespace {

/// Each converted element then takes part in this many multiplications, which hides its cost.
constexpr int64_t panelSize = 512;

} // namespace

Gemm::Gemm(plan::DType dtype)
    : elements(dtype), leftPanel(elements.isF32() ? 0 : panelSize * panelSize),
      rightPanel(leftPanel.size()), outputPanel(panelSize * panelSize) {}

Gemm::Panel Gemm::widen(const Matrix &matrix, plan::Range rows, plan::Range columns,
                        std::vector<float> &storage) const {
  if (elements.isF32())
    return {static_cast<const float *>(elements.at(matrix, rows.begin, columns.begin)),
            matrix.pitch};
  elements.loadBlock(matrix, rows, columns, storage.data());
  return {storage.data(), columns.count};
}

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
  const int64_t weightColumns = call.transposesWeight ? call.output.columns : call.input.columns;
  const Matrix weight{const_cast<void *>(call.weight), weightColumns, weightColumns};
  forEachBlock({0, call.input.columns}, panelSize, [&](plan::Range depth) {
    const Panel left = widen(call.input, rows, depth, leftPanel);
    const Panel right = call.transposesWeight ? widen(weight, depth, columns, rightPanel)
                                              : widen(weight, columns, depth, rightPanel);
    sgemm({.rows = rows.count,
           .columns = columns.count,
           .depth = depth.count,
           .left = left.data,
           .leftPitch = left.pitch,
           .right = right.data,
           .rightPitch = right.pitch,
           .transposeRight = !call.transposesWeight,
           .output = outputPanel.data(),
           .outputPitch = columns.count,
           .accumulate = call.bias != nullptr || depth.begin > 0});
  });
  elements.storeBlock(outputPanel.data(), call.output, rows, columns);
}

void Gemm::run(const WeightGradCall &call) {
  const int64_t pitch = call.input.columns;
  forEachBlock({0, call.rows}, panelSize, [&](plan::Range tokens) {
    forEachBlock({0, call.outputGrad.columns}, panelSize, [&](plan::Range rows) {
      const Panel left = widen(call.outputGrad, tokens, rows, leftPanel);
      forEachBlock({0, call.input.columns}, panelSize, [&](plan::Range columns) {
        const Panel right = widen(call.input, tokens, columns, rightPanel);
        sgemm({.rows = rows.count,
               .columns = columns.count,
               .depth = tokens.count,
               .left = left.data,
               .leftPitch = left.pitch,
               .transposeLeft = true,
               .right = right.data,
               .rightPitch = right.pitch,
               .output = call.weightGrad + (rows.begin * pitch) + columns.begin,
               .outputPitch = pitch,
               .accumulate = true});
      });
    });
  });
}

} // namespace tpo::runtime::cpu
