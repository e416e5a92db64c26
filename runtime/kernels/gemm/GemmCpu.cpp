#include "device/GemmCalls.h"
#include "device/cpu/Blas.h"
#include "device/cpu/Blocks.h"
#include "device/cpu/Context.h"
#include "kernels/gemm/AdaptedGemm.h"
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

  /// `addend` may be absent.
  void run(const GemmCall &call, float scale = 1, const Matrix &addend = {});
  /// gradient += scale * outputGrad^T * input, over `count` rows.
  void addProduct(int64_t count, const Matrix &outputGrad, const Matrix &input, float scale,
                  float *gradient);
  /// The same for a gradient of the factors' type, which is rounded once.
  void addRoundedProduct(int64_t count, const Matrix &outputGrad, const Matrix &input, float scale,
                         const runtime::BoundOperand &weight);

private:
  struct Panel {
    const float *data = nullptr;
    int64_t pitch = 0;
  };

  /// A rectangle of `matrix` in f32: where it lies if it already is, and otherwise in `storage`.
  Panel widen(const Matrix &matrix, plan::Range rows, plan::Range columns,
              std::vector<float> &storage) const;
  /// Leaves the product and the bias in `outputPanel`.
  void computePanel(const GemmCall &call, float scale, plan::Range rows, plan::Range columns);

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

void PanelGemm::run(const GemmCall &call, float scale, const Matrix &addend) {
  forEachBlock({0, call.rows}, panelSize, [&](plan::Range rows) {
    forEachBlock({0, call.output.columns}, panelSize, [&](plan::Range columns) {
      computePanel(call, scale, rows, columns);
      if (addend.columns > 0) {
        const Panel added = widen(addend, rows, columns, leftPanel);
        for (int64_t row = 0; row < rows.count; ++row)
          add({added.data + (row * added.pitch), static_cast<size_t>(columns.count)},
              outputPanel.data() + (row * columns.count));
      }
      elements.storeBlock(outputPanel.data(), call.output, rows, columns);
    });
  });
}

void PanelGemm::computePanel(const GemmCall &call, float scale, plan::Range rows,
                             plan::Range columns) {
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
           .accumulate = call.bias != nullptr || depth.begin > 0,
           .scale = scale});
  });
}

void PanelGemm::addProduct(int64_t count, const Matrix &outputGrad, const Matrix &input,
                           float scale, float *gradient) {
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
               .accumulate = true,
               .scale = scale});
      });
    });
  });
}

void PanelGemm::addRoundedProduct(int64_t count, const Matrix &outputGrad, const Matrix &input,
                                  float scale, const runtime::BoundOperand &weight) {
  const Matrix gradient{weight.roundedGradient, input.columns, input.columns};
  const auto columnsOf = [&](const Matrix &matrix, plan::Range columns) {
    return Matrix{elements.at(matrix, 0, columns.begin), columns.count, matrix.pitch};
  };
  forEachBlock({0, outputGrad.columns}, panelSize, [&](plan::Range rows) {
    forEachBlock({0, input.columns}, panelSize, [&](plan::Range columns) {
      if (weight.isGradientUnset)
        std::fill_n(outputPanel.data(), rows.count * columns.count, 0.0F);
      else
        elements.loadBlock(gradient, rows, columns, outputPanel.data());
      addProduct(count, columnsOf(outputGrad, rows), columnsOf(input, columns), scale,
                 outputPanel.data());
      elements.storeBlock(outputPanel.data(), gradient, rows, columns);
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

Launcher ScaledGemm::prepare(cpu::Context &context, const Arguments &shapes) const {
  return [this, &panels = context.shared.get<PanelGemm>(context.dtype),
          transposes = shapes[transposesWeight],
          factor = static_cast<float>(shapes[scale])](const Arguments &args) {
    panels.run({args.rows, args[input], args[weight], args[bias], args[output], transposes}, factor,
               args[addend]);
  };
}

Launcher AdaptedGemm::prepare(cpu::Context &context, const Arguments & /*shapes*/) const {
  return [this, &panels = context.shared.get<PanelGemm>(context.dtype)](const Arguments &args) {
    forEachProduct(args, [&](const Product &each) {
      panels.run(each.call, each.scale, each.accumulates ? each.call.output : Matrix());
    });
  };
}

Launcher WeightGrad::prepare(cpu::Context &context, const Arguments &shapes) const {
  return [this, &panels = context.shared.get<PanelGemm>(context.dtype),
          factor = static_cast<float>(shapes[scale])](const Arguments &args) {
    if (args.at(weight).roundedGradient != nullptr)
      panels.addRoundedProduct(args.rows, args[outputGrad], args[input], factor, args.at(weight));
    else
      panels.addProduct(args.rows, args[outputGrad], args[input], factor, args.at(weight).gradient);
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
