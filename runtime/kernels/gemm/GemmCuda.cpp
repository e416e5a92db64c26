#include "device/cuda/Context.h"
#include "kernels/gemm/AdaptedGemm.h"
#include "kernels/gemm/Gemm.h"
#include "kernels/gemm/cuda/AdaptedGemms.h"
#include "kernels/gemm/cuda/Gemms.h"
#include "kernels/gemm/cuda/ThinGemm.h"

#include <utility>

namespace tpo::kernels {
namespace {

cuda::Gemms &prepareLibrary(cuda::Context &context, const runtime::BoundOperand &input,
                            const runtime::BoundOperand &output, bool hasBias, plan::GemmKind kind,
                            bool isRounded = false, const runtime::BoundOperand &addend = {},
                            int64_t mostRows = INT64_MAX) {
  auto &library =
      context.shared.get<cuda::Gemms>(context.dtype, context.maxTokens, context.gemmChoices);
  library.prepare({input.matrix, output.matrix, hasBias,
                   cuda::alignmentBytes(input.firstColumn, input.matrix.pitch),
                   std::min(cuda::alignmentBytes(output.firstColumn, output.matrix.pitch),
                            cuda::alignmentBytes(addend.firstColumn, addend.matrix.pitch)),
                   kind, isRounded, addend.matrix.pitch},
                  mostRows);
  return library;
}

} // namespace

Launcher Gemm::prepare(cuda::Context &context, const Arguments &shapes) const {
  const bool transposes = shapes[transposesWeight];
  const auto *thin =
      cuda::isHopper() ? &context.shared.get<cuda::ThinGemm>(context.dtype) : nullptr;
  cuda::Gemms &library =
      prepareLibrary(context, shapes.at(input), shapes.at(output), shapes.has(bias),
                     transposes ? plan::GemmKind::InputGrad : plan::GemmKind::Forward);
  return [this, &context, &library, thin, transposes](const Arguments &args) {
    const runtime::GemmCall call{args.rows,  args[input],  args[weight],
                                 args[bias], args[output], transposes};
    library.useSms(context.gemmSms);
    if (thin && thin->takes(call))
      thin->launch(call, std::exchange(context.areWeightsSettled, true), context.queue.stream);
    else
      library.launch(call, context.queue.stream);
  };
}

Launcher ScaledGemm::prepare(cuda::Context &context, const Arguments &shapes) const {
  const bool transposes = shapes[transposesWeight];
  cuda::Gemms &library =
      prepareLibrary(context, shapes.at(input), shapes.at(output), shapes.has(bias),
                     transposes ? plan::GemmKind::InputGrad : plan::GemmKind::Forward,
                     /*isRounded=*/false, shapes.at(addend));
  return [this, &context, &library, transposes,
          factor = static_cast<float>(shapes[scale])](const Arguments &args) {
    library.useSms(context.gemmSms);
    library.launch(runtime::GemmCall{args.rows, args[input], args[weight], args[bias], args[output],
                                     transposes},
                   context.queue.stream, factor, args[addend]);
  };
}

Launcher AdaptedGemm::prepare(cuda::Context &context, const Arguments &shapes) const {
  const auto kind = shapes[transposesWeight] ? plan::GemmKind::InputGrad : plan::GemmKind::Forward;
  const auto *own =
      cuda::isHopper() ? &context.shared.get<cuda::AdaptedGemms>(context.dtype) : nullptr;
  runtime::GemmCall large = gemmOf(shapes);
  large.rows = plan::fewestRowsOfAdaptedKernel;
  const int64_t mostRows =
      own && cuda::AdaptedGemms::takes(large, adapterOf(shapes)) ? large.rows : INT64_MAX;
  cuda::Gemms *library = nullptr;
  forEachProduct(shapes, [&](const Product &each) {
    const runtime::BoundOperand to{.matrix = each.call.output, .firstColumn = each.outputColumn};
    library = &prepareLibrary(context, {.matrix = each.call.input, .firstColumn = each.inputColumn},
                              to, each.accumulates && shapes.has(bias), kind, /*isRounded=*/false,
                              each.accumulates ? to : runtime::BoundOperand(), mostRows);
  });
  return [this, &context, library, own](const Arguments &args) {
    const runtime::GemmCall call = gemmOf(args);
    if (const runtime::AdapterCall adapter = adapterOf(args);
        own && cuda::AdaptedGemms::takes(call, adapter)) {
      own->launch(call, adapter, context.gemmSms, context.queue.stream);
      return;
    }
    library->useSms(context.gemmSms);
    forEachProduct(args, [library, &context](const Product &each) {
      library->launch(each.call, context.queue.stream, each.scale,
                      each.accumulates ? each.call.output : runtime::Matrix());
    });
  };
}

Launcher WeightGrad::prepare(cuda::Context &context, const Arguments &shapes) const {
  cuda::Gemms &library = prepareLibrary(context, shapes.at(input), shapes.at(outputGrad),
                                        /*hasBias=*/false, plan::GemmKind::WeightGrad);
  prepareLibrary(context, shapes.at(input), shapes.at(outputGrad), /*hasBias=*/false,
                 plan::GemmKind::WeightGrad, /*isRounded=*/true);
  return [this, &context, &library,
          factor = static_cast<float>(shapes[scale])](const Arguments &args) {
    const runtime::BoundOperand &target = args.at(weight);
    const bool isRounded = target.roundedGradient != nullptr;
    library.useSms(context.gemmSms);
    library.launch(cuda::WeightGradCall{args.rows, args[outputGrad], args[input],
                                        isRounded ? target.roundedGradient : target.gradient,
                                        isRounded, target.isGradientUnset, factor},
                   context.queue.stream);
  };
}

} // namespace tpo::kernels
