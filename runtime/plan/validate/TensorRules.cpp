// The rules of the plan's tensors and weights, each by itself.
#include "plan/Limits.h"
#include "plan/Plan.h"
#include "plan/validate/Rules.h"

#include <map>
#include <utility>

namespace tpo::plan::rules {
namespace {

using Role = Tensor::Role;

/// The shapes of one role's tensors, by what their gradients are called.
std::map<std::string, const Shape *> shapesByGradientName(const Plan &plan, Role role) {
  std::map<std::string, const Shape *> shapes;
  for (const int index : plan.tensorsWith(role)) {
    const Tensor &tensor = plan.tensors[index];
    const bool isNew = shapes.emplace(gradientName(tensor.name), &tensor.shape).second;
    Place("tensor ", index)
        .require(isNew || role != Role::Input, "another input is also called '", tensor.name, "'");
  }
  return shapes;
}

void checkGradientsOf(const Plan &plan, Role role, Role gradientRole) {
  std::map<std::string, const Shape *> shapes = shapesByGradientName(plan, role);
  for (const int index : plan.tensorsWith(gradientRole)) {
    const Tensor &gradient = plan.tensors[index];
    const Shape *shape = std::exchange(shapes[gradient.name], nullptr);
    Place("tensor ", index)
        .require(shape != nullptr && *shape == gradient.shape, "'", gradient.name,
                 "' is not the one gradient of an ", toString(role), " of its shape");
  }
}

void checkSources(const Place &place, const Weight &weight) {
  if (weight.sources.empty())
    return;
  place.require(weight.sources.size() == weight.names.size(), "it has ", weight.sources.size(),
                " sources for ", weight.names.size(), " parts");
  for (size_t part = 0; part < weight.sources.size(); ++part) {
    const WeightSource &source = weight.sources[part];
    const int64_t rows = weight.shape.parts[part].size;
    place.requireName(source.tensor);
    place.requireWithin("a source's stored_rows", source.storedRows, rows, limits::width);
    place.requireWithin("a source's first_row", source.firstRow, 0, source.storedRows - rows);
  }
}

} // namespace

void checkTensors(const Plan &plan) {
  int64_t savedBytes = 0;
  for (size_t index = 0; index < plan.tensors.size(); ++index) {
    const Tensor &tensor = plan.tensors[index];
    const Place place("tensor ", index);
    place.requireName(tensor.name);
    checkPassedShape(place, tensor.shape, plan.tp);
    place.require(tensor.role <= Role::Temporary || plan.isTraining(), "its role is ",
                  toString(tensor.role), ", but the plan has no backward calls");
    if (tensor.role == Role::Temporary) {
      checkPlacement(place, plan, Arena::Scratch, tensor.offsetBytes, plan.bytesOf(tensor));
    } else if (tensor.role == Role::Saved) {
      savedBytes += plan.bytesOf(tensor);
      place.require(savedBytes <= limits::memoryBytes, "the saved tensors pass the limit of ",
                    limits::memoryBytes, " bytes");
    } else {
      place.require(tensor.shape.space != RowSpace::Blocks,
                    "a tensor of the caller's cannot be in block order");
    }
  }
  checkGradientsOf(plan, Role::Input, Role::InputGradient);
  checkGradientsOf(plan, Role::Output, Role::OutputGradient);
}

void checkWeights(const Plan &plan) {
  int64_t bytes = 0;
  for (size_t index = 0; index < plan.weights.size(); ++index) {
    const Weight &weight = plan.weights[index];
    const Place place("weight ", index);
    checkShape(place, weight.shape, plan.tp);
    place.require(weight.names.size() == weight.shape.parts.size(), "it has ", weight.names.size(),
                  " names for ", weight.shape.parts.size(), " parts");
    for (const std::string &name : weight.names)
      place.requireName(name);
    checkSources(place, weight);
    bytes +=
        totalSize(weight.shape.parts) * weight.shape.columns.size * plan.elementBytes(weight.shape);
    place.require(bytes <= limits::memoryBytes, "the weights pass the limit of ",
                  limits::memoryBytes, " bytes");
  }
}

} // namespace tpo::plan::rules
