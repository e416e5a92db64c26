#include "device/cpu/Context.h"
#include "device/cpu/Norm.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

namespace tpo::kernels {

using namespace cpu;

Launcher ReduceAddNorm::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const Elements &elements = context.elements;
    const int64_t columns = args[input].columns;
    const Norm rowNorm{context.factors.load(args[norm], columns), args[epsilon], args[isCentered],
                       args[offset]};
    const int64_t rows = args.rowCount ? std::min<int64_t>(args.rows, *args.rowCount) : args.rows;
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<float> values = context.sumOf(args.partials, row);
      add(context.operand.load(args[bias], columns), values.data());
      add(context.operand.load(args[residual], row), values.data());
      if (args.has(sum))
        elements.store(values, elements.at(args[sum], row));
      if (args.has(norm)) {
        elements.round(values);
        rowNorm.apply(values);
        add(context.operand.load(args[normBias], columns), values.data());
        elements.store(values, elements.at(args[normed], row));
      }
    }
  };
}

Launcher NormGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const Norm rowNorm{context.factors.load(args[norm], args[input].columns), args[epsilon],
                       args[isCentered], args[offset]};
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<float> grad = context.sumOf(args.partials, row);
      if (float *gradient = args.at(normBias).gradient)
        add(grad, gradient);
      rowNorm.differentiate(context.operand.load(args[input], row), grad, args.at(norm).gradient);
      add(context.operand.load(args[residual], row), grad.data());
      context.elements.store(grad, context.elements.at(args[inputGrad], row));
    }
  };
}

} // namespace tpo::kernels
