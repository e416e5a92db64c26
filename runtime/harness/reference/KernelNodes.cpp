#include "harness/reference/CustomCalls.h"
#include "harness/reference/Operators.h"
#include "kernels/Kernels.h"
#include "plan/NodeValue.h"
#include "support/Arithmetic.h"
#include "support/Error.h"

#include <bit>

namespace tpo::harness {
namespace {

void runReferenceOf(const kernels::ReferenceCall &call, bool differentiates) {
  kernels::forEachKernel([&](const auto &kernel) {
    if (!call.launch.is(kernel))
      return;
    if constexpr (requires { kernel.evaluate(call); }) {
      kernel.evaluate(call);
      if (differentiates)
        kernel.differentiate(call);
    } else {
      throw Error(ErrorKind::Unsupported, "the kernel ", kernel.name,
                  " has no reference arithmetic; run without --check");
    }
  });
}

} // namespace

void Operators::runKernel(const plan::GraphNode &node, Operands operands, float *output,
                          const float *outputGrad, std::span<float *const> grads) const {
  const bool differentiates = output == nullptr;
  const auto bytesOf = [](const std::vector<float> &list) { return std::ssize(list) * floatBytes; };
  std::vector<std::vector<float>> values;
  std::vector<int64_t> columns;
  for (size_t position = 0; position < operands.size(); ++position) {
    std::vector<float> &given = values.emplace_back(elementsOf(operandOf(node, position)));
    backend.copy(given.data(), operands[position], bytesOf(given));
    columns.push_back(operandOf(node, position).columns);
  }
  for (const int64_t width : node.outputColumns) {
    values.emplace_back(rowsOf(node) * width);
    columns.push_back(width);
  }
  const size_t own = operands.size() + node.output;
  std::vector<std::vector<float>> sums(values.size());
  if (differentiates) {
    for (size_t index = 0; index < values.size(); ++index)
      sums[index].resize(values[index].size());
    backend.copy(sums[own].data(), outputGrad, bytesOf(sums[own]));
  }

  kernels::ReferenceCall call{std::get<plan::Launch>(*node.launch), hostPositions};
  for (const plan::View view : call.launch.operands)
    call.operands.push_back(
        view.isPresent()
            ? kernels::ReferenceMatrix{values[view.buffer], sums[view.buffer], columns[view.buffer]}
            : kernels::ReferenceMatrix());
  // The caller's integers become numbers, as those of a kernel are.
  for (size_t index = 0; index < call.operands.size(); ++index)
    if (const plan::View view = call.launch.operands[index];
        takesIndices(call.launch.kernel->operands[index]) &&
        plan::Range{0, std::ssize(operands)}.contains(view.buffer) &&
        operandOf(node, view.buffer).kind == plan::GraphNode::Kind::Input)
      for (float &value : values[view.buffer])
        value = static_cast<float>(std::bit_cast<int32_t>(value));
  if (const kernels::CustomCall *custom = kernels::customCallOf(*node.launch))
    runCustomCall(*custom, call, targets, differentiates);
  else
    runReferenceOf(call, differentiates);

  if (!differentiates)
    backend.copy(output, values[own].data(), bytesOf(values[own]));
  for (size_t position = 0; position < grads.size(); ++position)
    backend.copy(grads[position], sums[position].data(), bytesOf(sums[position]));
}

} // namespace tpo::harness
