#include "device/GemmCalls.h"
#include "device/cpu/Blas.h"
#include "device/cpu/Blocks.h"
#include "device/cpu/Context.h"
#include "kernels/gemm/Gemm.h"

namespace tpo::kernels {

using namespace cpu;

using runtime::GemmCall;

namespace {

/// Each converted element then takes part in this many multiplications, which hides its cost.
constexpr int64_t panelSize = 512;

/// Multiplies panel by panel, so that 16-bit operands need only a fixed amount of f32 memory.
/// Sums stay in f32 until an output panel is complete.
class PanelGemm {
public:
  explicit PanelGemm(plan::DType dtype);

  void run(const GemmCall &call);
  /// gradient += outputGrad^T * input, over `count` rows.
  void addProduct(int64_t count, const Matrix &outputGrad, const Matrix &input, float *gradient);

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

PanelGemm::PanelGemm(plan::DType dtype)
    : elements(dtype), leftPanel(elements.isF32() ? 0 : panelSize * panelSize),
      rightPanel(leftPanel.size()), outputPanel(panelSize * panelSize) {}

PanelGemm::Panel PanelGemm::widen(const Matrix &matrix, plan::Range rows, plan::Range columns,
                                  std::vector<float> &storage) const {
  if (elements.isF32())
    return {static_cast<const float *>(elements.at(matrix, rows.begin, columns.begin)),
            matrix.pitch};
  elements.loadBlock(matrix, rows, columns, storage.data());
  return {storage.data(), columns.count};
}

void PanelGemm::run(const GemmCall &call) {
  forEachBlock({0, call.rows}, panelSize, [&](plan::Range rows) {
    forEachBlock({0, call.output.columns}, panelSize,
                 [&](plan::Range columns) { computePanel(call, rows, columns); });
  });
}

void PanelGemm::computePanel(const GemmCall &call, plan::Range rows, plan::Range columns) {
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

void PanelGemm::addProduct(int64_t count, const Matrix &outputGrad, const Matrix &input,
                           float *gradient) {
  const int64_t pitch = input.columns;
  forEachBlock({0, count}, panelSize, [&](plan::Range tokens) {
    forEachBlock({0, outputGrad.columns}, panelSize, [&](plan::Range rows) {
      const Panel left = widen(outputGrad, tokens, rows, leftPanel);
      forEachBlock({0, input.columns}, panelSize, [&](plan::Range columns) {
        const Panel right = widen(input, tokens, columns, rightPanel);
        sgemm({.rows = rows.count,
               .columns = columns.count,
               .depth = tokens.count,
               .left = left.data,
               .leftPitch = left.pitch,
               .transposeLeft = true,
               .right = right.data,
               .rightPitch = right.pitch,
               .output = gradient + (rows.begin * pitch) + columns.begin,
               .outputPitch = pitch,
               .accumulate = true});
      });
    });
  });
}

} // namespace

Launcher Gemm::prepare(cpu::Context &context, const Arguments &shapes) const {
  return [this, &panels = context.shared.get<PanelGemm>(context.dtype),
          transposes = shapes[transposesWeight]](const Arguments &args) {
    panels.run({args.rows, args[input], args[weight], args[bias], args[output], transposes});
  };
}

Launcher WeightGrad::prepare(cpu::Context &context, const Arguments & /*shapes*/) const {
  return [this, &panels = context.shared.get<PanelGemm>(context.dtype)](const Arguments &args) {
    panels.addProduct(args.rows, args[outputGrad], args[input], args.at(weight).gradient);
  };
}

Launcher BiasGrad::prepare(cpu::Context & /*context*/, const Arguments &shapes) const {
  const cpu::Elements elements(shapes.at(outputGrad).element);
  return [this,
          values = cpu::Row(elements, shapes[outputGrad].columns)](const Arguments &args) mutable {
    for (int64_t row = 0; row < args.rows; ++row)
      add(values.load(args[outputGrad], row), args.at(bias).gradient);
  };
}

} // namespace tpo::kernels
