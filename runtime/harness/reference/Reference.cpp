#include "harness/reference/Reference.h"
#include "support/Arithmetic.h"

#include "harness/Model.h"
#include "harness/reference/Operators.h"
#include "plan/NodeValue.h"
#include "support/Error.h"

#include <map>

namespace tpo::harness {
namespace {

using plan::GraphNode;
using Kind = GraphNode::Kind;
using Role = plan::Tensor::Role;
/// Where the gradients that are wanted go, by name.
using Gradients = std::map<std::string, HostMatrix *>;

const plan::Graph &graphOf(const plan::Plan &plan) {
  if (!plan.reference)
    throw Error(ErrorKind::InvalidPlan, "the plan has no reference model to check against; "
                                        "compile it again with tpo compile");
  return *plan.reference;
}

/// For each node, the last node that needs it, or 0 if no result does. Results are needed to the
/// end, and in training so is all that leads to them.
std::vector<size_t> lastUses(const plan::Plan &plan) {
  const plan::Graph &graph = graphOf(plan);
  const size_t end = graph.nodes.size();
  std::vector<size_t> last(end);
  for (const int result : graph.results)
    last[result] = end;
  for (size_t index = end; index-- > 0;)
    if (last[index] != 0)
      for (const int operand : graph.nodes[index].operands)
        last[operand] = std::max(last[operand], plan.isTraining() ? end : index);
  return last;
}

class Interpreter {
public:
  Interpreter(Backend &backend, const plan::Plan &plan, const Values &given, const Batch &batch,
              std::optional<Rounding> rounding, const Targets &targets)
      : backend(backend), plan(plan), graph(graphOf(plan)), given(given), batch{batch},
        operators(backend, graph, batch, rounding, targets), values(graph.nodes.size()),
        grads(graph.nodes.size()) {
    this->batch.shardRows.clear();
    for (const Parameter &parameter : parametersOf(plan))
      parameterTypes.emplace(parameter.name, parameter.element);
  }

  void runForward(std::span<HostMatrix> outputs) {
    const std::vector<size_t> last = lastUses(plan);
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      const GraphNode &node = graph.nodes[index];
      if (last[index] == 0 || node.kind == Kind::Parameter)
        continue;
      values[index] = operators.allocate(node);
      if (node.kind == Kind::Input) {
        fill(*findTensor(Role::Input, node.name), values[index]);
      } else {
        operators.evaluate(node, loadOperands(node), floats(values[index]));
        round(node, values[index]);
      }
      for (const int operand : node.operands)
        if (last[operand] == index || isParameter(operand))
          values[operand].reset();
    }

    for (size_t index = 0; index < graph.results.size(); ++index)
      addTo(outputs[index], values[graph.results[index]]);
  }

  void runBackward(const Gradients &inputs, const Gradients &parameters) {
    auto result = graph.results.begin();
    for (const int output : plan.tensorsWith(Role::Output)) {
      const int index = *result++;
      if (const plan::Tensor *tensor =
              findTensor(Role::OutputGradient, plan::gradientName(plan.tensors[output].name))) {
        Buffer grad = operators.allocate(graph.nodes[index]);
        fill(*tensor, grad);
        contribute(index, std::move(grad));
      }
    }

    for (size_t index = graph.nodes.size(); index-- > 0;) {
      const Buffer grad = std::move(grads[index]);
      const GraphNode &node = graph.nodes[index];
      const Buffer value = std::move(values[index]);
      if (grad && node.kind != Kind::Input)
        propagate(node, value, grad, parameters);
      else if (grad)
        addIfWanted(inputs, plan::gradientName(node.name), grad);
    }
  }

private:
  [[nodiscard]] bool isParameter(int index) const {
    return graph.nodes[index].kind == Kind::Parameter;
  }

  [[nodiscard]] const plan::Tensor *findTensor(Role role, const std::string &name) const {
    const auto found = std::ranges::find_if(plan.tensors, [&](const plan::Tensor &tensor) {
      return tensor.role == role && tensor.name == name;
    });
    return found == plan.tensors.end() ? nullptr : &*found;
  }

  void fill(const plan::Tensor &tensor, const Buffer &buffer) {
    given.fillTensor(backend, tensor, batch, /*rank=*/0, /*tp=*/1, plan.dtype, /*widen=*/true,
                     buffer.get());
  }

  /// A parameter is made again for each use, so only one op's weights exist at a time.
  std::vector<const void *> loadOperands(const GraphNode &node) {
    std::vector<const void *> operands;
    operands.reserve(node.operands.size());
    for (const int index : node.operands) {
      if (const GraphNode &operand = graph.nodes[index]; !values[index]) {
        values[index] = operators.allocate(operand);
        const plan::DType element =
            parameterTypes.try_emplace(operand.name, plan.dtype).first->second;
        given.fillParameter(backend, operand.name, operand.columns,
                            {.rows = {0, operand.rows},
                             .columns = {0, operand.columns},
                             .dtype = element,
                             .widen = true,
                             .data = values[index].get()});
      }
      operands.push_back(values[index].get());
    }
    return operands;
  }

  void propagate(const GraphNode &node, const Buffer &value, const Buffer &grad,
                 const Gradients &parameters) {
    std::vector<Buffer> shares =
        operators.differentiate(node, loadOperands(node), floats(value), floats(grad));
    for (size_t position = 0; position < shares.size(); ++position) {
      const int operand = node.operands[position];
      if (isParameter(operand)) {
        values[operand].reset();
        addIfWanted(parameters, graph.nodes[operand].name, shares[position]);
      } else if (shares[position]) {
        contribute(operand, std::move(shares[position]));
      }
    }
  }

  /// A plan keeps the loss in f32, as it does the gradients of parameters.
  void round(const GraphNode &node, const Buffer &buffer) {
    if (valueOf(node) == plan::NodeValue::Numbers)
      operators.round(floats(buffer), operators.elementsOf(node));
  }

  void contribute(int index, Buffer share) {
    if (grads[index]) {
      const int64_t elements = operators.elementsOf(graph.nodes[index]);
      backend.forEach(elements,
                      AddTask{floats(share), floats(grads[index]), elements, floats(share)});
    }
    round(graph.nodes[index], share);
    grads[index] = std::move(share);
  }

  void addIfWanted(const Gradients &wanted, const std::string &name, const Buffer &buffer) {
    if (const auto found = wanted.find(name); found != wanted.end())
      addTo(*found->second, buffer);
  }

  void addTo(HostMatrix &sum, const Buffer &buffer) {
    std::vector<float> addend(sum.values.size());
    backend.copy(addend.data(), buffer.get(), std::ssize(addend) * floatBytes);
    sum.add(addend);
  }

  Backend &backend;
  const plan::Plan &plan;
  const plan::Graph &graph;
  const Values &given;
  /// With no shards, since one rank has all rows here.
  Batch batch;
  Operators operators;
  std::map<std::string, plan::DType> parameterTypes;
  /// Null until a node is computed, and again once nothing needs it.
  std::vector<Buffer> values;
  /// The sums so far. Parameters have theirs on the host.
  std::vector<Buffer> grads;
};

HostMatrix zeros(int64_t rows, int64_t columns) {
  return {rows, columns, std::vector<float>(rows * columns)};
}

} // namespace

std::vector<HostMatrix> runReference(Backend &backend, const plan::Plan &plan, const Values &values,
                                     const Batch &batch, std::optional<Rounding> rounding,
                                     const Targets &targets) {
  const std::vector<const plan::Tensor *> tensors = resultTensorsOf(plan);
  const std::vector<Parameter> trained = trainedParametersOf(plan);
  std::vector<HostMatrix> results;
  // The maps point into it.
  results.reserve(tensors.size() + trained.size());
  Gradients inputs;
  Gradients parameters;
  for (const plan::Tensor *tensor : tensors) {
    results.push_back(zeros(tensor->shape.rowsIn(batch.tokens(), batch.tokens()),
                            tensor->shape.columnsOn(/*rank=*/0, /*tp=*/1)));
    if (tensor->role == Role::InputGradient)
      inputs[tensor->name] = &results.back();
  }
  for (const Parameter &parameter : trained)
    parameters[parameter.name] =
        &results.emplace_back(zeros(parameter.rows.size, parameter.columns.size));

  if (batch.tokens() > 0) {
    Interpreter interpreter(backend, plan, values, batch, rounding, targets);
    interpreter.runForward(results);
    if (plan.isTraining())
      interpreter.runBackward(inputs, parameters);
  }
  return results;
}

ReferenceMemory referenceMemory(const plan::Plan &plan) {
  const plan::Graph &graph = graphOf(plan);
  const std::vector<size_t> last = lastUses(plan);
  std::vector<int64_t> columnsFreedAfter(graph.nodes.size() + 1);
  int64_t largestParameter = 0;
  int64_t widest = 0;
  int64_t liveColumns = 0;
  int64_t peakColumns = 0;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const GraphNode &node = graph.nodes[index];
    if (node.kind == Kind::Parameter) {
      largestParameter = std::max(largestParameter, node.rows * node.columns);
    } else if (last[index] != 0) {
      widest = std::max(widest, node.columns);
      liveColumns += node.columns;
      columnsFreedAfter[last[index]] += node.columns;
      peakColumns = std::max(peakColumns, liveColumns);
      liveColumns -= columnsFreedAfter[index];
    }
  }
  const int64_t fixedBytes = Operators::scoreBytes + (largestParameter * floatBytes);
  if (!plan.isTraining())
    return {fixedBytes, peakColumns * floatBytes};
  // The scores and the parameter have gradients, and so have one node and its operands.
  return {2 * fixedBytes, (peakColumns + (3 * widest)) * floatBytes};
}

} // namespace tpo::harness
