#include "harness/Model.h"

#include "kernels/embed/Embed.h"
#include "kernels/experts/Experts.h"
#include "kernels/loss/Loss.h"
#include "kernels/qk_norm_rope/QkNormRope.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

namespace tpo::harness {
namespace {

/// Calls `visit(launch, call)` for each launch of `kernel` in the forward pass. A function's
/// variants do the same work, so one stands for all.
void forEachLaunch(const plan::Plan &plan, const plan::Kernel &kernel, const auto &visit) {
  for (const plan::Call &call : plan.calls)
    for (const plan::Step &step : plan.functions[call.function].variants.front().steps)
      if (const plan::Launch *launch = launchOf(kernel, step.operation))
        visit(*launch, call);
}

void lowerTo(std::optional<int64_t> &limit, int64_t value) {
  limit = std::min(limit.value_or(value), value);
}

} // namespace

std::vector<int64_t> Parameter::storedShape() const {
  if (source.isTransposed)
    return {columns.size, source.storedRows};
  if (columns.size == 1)
    return {source.storedRows};
  return {source.storedRows, columns.size};
}

std::vector<Parameter> parametersOf(const plan::Plan &plan) {
  std::vector<Parameter> parameters;
  for (size_t index = 0; index < plan.weights.size(); ++index) {
    const plan::Weight &weight = plan.weights[index];
    for (size_t part = 0; part < weight.names.size(); ++part) {
      const plan::Extent rows = weight.shape.parts[part];
      parameters.push_back({weight.names[part], index, part, rows, weight.shape.columns,
                            weight.sources.empty()
                                ? plan::WeightSource{weight.names[part], 0, rows.size}
                                : weight.sources[part],
                            plan.elementOf(weight.shape)});
    }
  }
  return parameters;
}

std::vector<Parameter> trainedParametersOf(const plan::Plan &plan) {
  std::vector<Parameter> parameters = parametersOf(plan);
  std::erase_if(parameters, [&](const Parameter &parameter) {
    return plan.weights[parameter.weight].gradient == plan::Gradient::None;
  });
  return parameters;
}

std::vector<const plan::Tensor *> resultTensorsOf(const plan::Plan &plan) {
  std::vector<const plan::Tensor *> tensors;
  for (const auto role : {plan::Tensor::Role::Output, plan::Tensor::Role::InputGradient})
    for (const int index : plan.tensorsWith(role))
      tensors.push_back(&plan.tensors[index]);
  return tensors;
}

plan::DType precisionOf(const plan::Plan &plan) {
  using enum plan::DType;
  std::set elements{plan.dtype};
  for (const plan::Tensor &tensor : plan.tensors)
    elements.insert(plan.elementOf(tensor.shape));
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      for (const plan::Buffer &buffer : variant.buffers)
        elements.insert(plan.elementOf(buffer.shape));
  if (elements.contains(BF16))
    return BF16;
  return elements.contains(F16) ? F16 : F32;
}

std::set<std::string> normWeightsOf(const plan::Plan &plan) {
  std::set<std::string> names;
  const auto note = [&](const plan::Kernel &kernel, plan::WeightOperand norm) {
    forEachLaunch(plan, kernel, [&](const plan::Launch &launch, const plan::Call &call) {
      if (launch.has(norm))
        for (const std::string &name : plan.weights[call.weights[launch[norm]]].names)
          names.insert(name);
    });
  };
  note(kernels::reduceAddNorm, kernels::reduceAddNorm.norm);
  for (const auto &section : kernels::qkNormRope.sections)
    note(kernels::qkNormRope, section.function.norm);
  return names;
}

std::set<std::string> labelInputsOf(const plan::Plan &plan) {
  const auto inputsOf = [&](const plan::Kernel &kernel, plan::BufferOperand operand) {
    std::set<std::string> names;
    forEachLaunch(plan, kernel, [&](const plan::Launch &launch, const plan::Call &call) {
      if (launch.has(operand))
        names.insert(plan.tensors[call.arguments[launch[operand].buffer]].name);
    });
    return names;
  };
  std::set<std::string> labels = inputsOf(kernels::loss, kernels::loss.labels);
  for (const std::string &ids : inputsOf(kernels::embed, kernels::embed.ids))
    labels.erase(ids);
  return labels;
}

std::map<std::string, int64_t> routingInputsOf(const plan::Plan &plan) {
  using kernels::groupedMlp;
  std::map<std::string, int64_t> inputs;
  if (!plan.reference)
    return inputs;
  // A step may read a reordered copy, so the reference says it more plainly.
  for (const plan::GraphNode &node : plan.reference->nodes) {
    if (node.kind != plan::GraphNode::Kind::Kernel)
      continue;
    if (const plan::Launch *launch = launchOf(groupedMlp, *node.launch))
      if (const plan::GraphNode &routing =
              plan.reference->nodes[node.operands[(*launch)[groupedMlp.routing].buffer]];
          routing.kind == plan::GraphNode::Kind::Input)
        inputs[routing.name] = (*launch)[groupedMlp.experts];
  }
  return inputs;
}

TokenLimits tokenLimitsOf(const plan::Plan &plan) {
  TokenLimits limits;
  forEachLaunch(plan, kernels::embed, [&](const plan::Launch &launch, const plan::Call &call) {
    lowerTo(launch.has(kernels::embed.ids) ? limits.vocabulary : limits.positions,
            plan.weights[call.weights[launch[kernels::embed.table]]].shape.parts.front().size);
  });
  forEachLaunch(plan, kernels::loss, [&](const plan::Launch &launch, const plan::Call & /*call*/) {
    lowerTo(limits.vocabulary, launch[kernels::loss.vocabularySize]);
  });
  return limits;
}

} // namespace tpo::harness
