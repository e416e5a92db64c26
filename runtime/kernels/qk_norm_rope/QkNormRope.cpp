#include "kernels/qk_norm_rope/QkNormRope.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {

std::vector<float> HeadFunction::frequencies(const Arguments &shapes, int64_t headDim) const {
  if (shapes[rotaryBase] == 0)
    return {};
  const int64_t turned = shapes[rotaryDim] == 0 ? headDim : shapes[rotaryDim];
  return plan::rotaryFrequencies(shapes[rotaryBase], turned, shapes[scaling]);
}

void HeadKernel::verifySection(const LaunchScope &scope, BufferOperand heads,
                               const HeadFunction &function) const {
  const plan::Launch &launch = scope.launch;
  const bool rotates = launch.attributes.find(function.rotaryBase.index) != nullptr;
  scope.place.require(rotates || launch[function.scaling] == plan::RotaryScaling{},
                      "a scaling needs a rotary base");
  scope.place.require(rotates ||
                          (launch[function.rotaryDim] == 0 && !launch[function.isInterleaved]),
                      "a partial or interleaved rotation needs a rotary base");
  scope.place.require(launch.has(function.norm) || launch[function.offset] == 0,
                      "an offset needs a norm");
  if (!launch.has(heads)) {
    scope.place.require(!launch.has(function.norm) && !rotates, "it lacks ", scope.nameOf(heads));
    return;
  }
  const plan::rules::Widths widths = scope.widthsOf(heads);
  scope.requireWholeHeads(scope.nameOf(heads), widths, launch[headDim]);
  if (const int64_t groups = scope.bufferOf(heads).groups; groups > 1) {
    scope.place.require(launch[heads].part != plan::View::allParts, scope.nameOf(heads),
                        " is interleaved, so it must be taken part by part");
    scope.requireWholeHeads("a group", plan::rules::Widths(widths.size(), widths[0] / groups),
                            launch[headDim]);
  }
  if (launch.has(function.norm)) {
    scope.place.requireEpsilon(launch[function.epsilon]);
    scope.requireSame(scope.nameOf(function.norm), scope.widthsOf(function.norm), "a head",
                      plan::rules::Widths(widths.size(), launch[headDim]));
  }
  if (rotates)
    scope.place.requireRotary(launch[function.rotaryBase], launch[headDim],
                              launch[function.rotaryDim], launch[function.scaling]);
}

void QkNormRope::verify(const LaunchScope &scope) const {
  for (const Section &section : sections)
    verifySection(scope, section.input, section.function);
}

void QkNormRopeGrad::verify(const LaunchScope &scope) const {
  for (const Section &section : sections) {
    verifySection(scope, section.inputGrad, section.function);
    if (scope.launch.has(section.input))
      verifySection(scope, section.input, section.function);
  }
}

} // namespace tpo::kernels
