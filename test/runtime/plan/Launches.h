// Short ways to write and edit a launch by hand.
#pragma once

#include "kernels/Kernels.h"
#include "kernels/map/Activations.h"
#include "plan/Gemm.h"

#include <stdexcept>

namespace tpo::plan {

constexpr View noBuffer{View::absent};
constexpr WeightIndex noWeight = View::absent;

/// `operands` are those that the kernel cannot do without, in the order it declares them.
inline Launch makeLaunch(const Kernel &kernel, std::initializer_list<View> operands) {
  if (std::ranges::count(kernel.operands, false, &OperandSpec::isOptional) != std::ssize(operands))
    throw std::logic_error(kernel.name + " takes another number of operands");
  Launch launch(kernel);
  const View *next = operands.begin();
  for (size_t index = 0; index < kernel.operands.size(); ++index)
    if (!kernel.operands[index].isOptional)
      launch.operands[index] = *next++;
  return launch;
}

inline Launch copyOf(View input, View output) { return makeLaunch(kernels::copy, {input, output}); }

inline Launch activationOf(Activation function, View input, View multiplier, View output) {
  const auto &kernel = kernels::map;
  return makeLaunch(kernel, {input, output})
      .set(kernel.x[1], multiplier)
      .set(kernel.body, scalar::Activation(function, multiplier.isPresent()).body());
}

inline Launch sumOf(View input, View inbox, View residual, View sum) {
  const auto &kernel = kernels::reduceAddNorm;
  return makeLaunch(kernel, {input})
      .set(kernel.inbox, inbox)
      .set(kernel.residual, residual)
      .set(kernel.sum, sum);
}

/// Each section is an input and an output.
inline Launch headsOf(int64_t headDim, const std::vector<std::pair<View, View>> &sections) {
  const auto &kernel = kernels::qkNormRope;
  Launch launch(kernel);
  for (size_t index = 0; index < sections.size(); ++index)
    launch.set(kernel.sections[index].input, sections[index].first)
        .set(kernel.sections[index].output, sections[index].second);
  return launch.set(kernel.headDim, headDim);
}

/// A later member of a fused group.
inline Launch joined(const Gemm &gemm) {
  Launch launch = launchOf(gemm);
  launch.joinsPrevious = true;
  return launch;
}

template <typename T>
Launch &leaveOut(Launch &launch, const Attribute<T> &attribute) {
  Attributes others;
  for (const auto &[index, value] : launch.attributes.entries())
    if (index != attribute.index)
      others.set(index, value);
  launch.attributes = others;
  return launch;
}

} // namespace tpo::plan
