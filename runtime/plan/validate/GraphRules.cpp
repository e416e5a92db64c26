#include "plan/Limits.h"
#include "plan/NodeValue.h"
#include "plan/Plan.h"
#include "plan/validate/StepScope.h"

#include <map>
#include <set>
#include <utility>

namespace tpo::plan::rules {
namespace {

using Kind = GraphNode::Kind;

/// The rules that one node must obey, given that the nodes before it do.
class NodeRules {
public:
  NodeRules(const Graph &graph, size_t index, const std::set<std::string_view> &idInputs)
      : place("reference node ", index, " (", toString(graph.nodes[index].kind), ")"), graph(graph),
        node(graph.nodes[index]), index(index), idInputs(idInputs) {}

  void check() const {
    place.requireName(node.name);
    place.requireWithin("columns", node.columns, 1, limits::width);
    if (node.kind == Kind::Parameter)
      place.requireWithin("rows", node.rows, 1, limits::width);
    else
      place.require(node.rows == 0, "only a parameter has rows");
    for (const int operand : node.operands)
      place.require(operand >= 0 && std::cmp_less(operand, index), "operand ", operand,
                    " is not an earlier node");
    checkKind();
  }

private:
  void checkKind() const {
    switch (node.kind) {
    case Kind::Input:
    case Kind::Parameter:
      requireOperands(0, 0);
      break;
    case Kind::Linear:
      requireOperands(2, 2);
      requireParameter(1, node.columns, activation(0).columns);
      break;
    case Kind::Bias:
      requireOperands(2, 2);
      requireColumns(0, node.columns);
      requireParameter(1, node.columns, 1);
      break;
    case Kind::Add:
    case Kind::Activate:
      requireOperands(node.kind == Kind::Add ? 2 : 1, 2);
      for (size_t position = 0; position < node.operands.size(); ++position)
        requireColumns(position, node.columns);
      break;
    case Kind::RmsNorm:
      requireOperands(2, 2);
      requireColumns(0, node.columns);
      requireParameter(1, operand(1).rows, 1);
      requireWholeRuns(node.columns, operand(1).rows);
      place.requireEpsilon(node.epsilon);
      break;
    case Kind::Rotary:
      requireOperands(1, 1);
      requireColumns(0, node.columns);
      requireWholeRuns(node.columns, node.headDim);
      place.requireRotary(node.rotaryBase, node.headDim, node.rotaryDim, node.scaling);
      break;
    case Kind::Attention:
      requireOperands(3, 3);
      requireColumns(0, node.columns);
      requireColumns(2, activation(1).columns);
      requireWholeRuns(activation(1).columns, node.headDim);
      requireWholeRuns(node.columns, activation(1).columns);
      place.require(node.window >= 0, "the window is negative");
      place.requireScores(node.scale, node.softCap);
      break;
    case Kind::Embedding:
      requireOperands(2, 2);
      requireIds(0);
      requireParameter(1, operand(1).rows, node.columns);
      break;
    case Kind::Positions:
      requireOperands(1, 1);
      requireParameter(0, operand(0).rows, node.columns);
      break;
    case Kind::LayerNorm:
      requireOperands(2, 3);
      requireColumns(0, node.columns);
      for (size_t position = 1; position < node.operands.size(); ++position)
        requireParameter(position, node.columns, 1);
      place.requireEpsilon(node.epsilon);
      break;
    case Kind::CrossEntropy:
      requireOperands(2, 2);
      requireColumns(0, operand(0).columns);
      requireIds(1);
      place.require(node.columns == 2, "it has two columns, a sum and a count");
      break;
    case Kind::Kernel:
      checkKernel();
      break;
    }
  }

  /// Holds the launch to its kernel's rules, as one rank would run it.
  void checkKernel() const {
    const Launch *launch = node.launch ? std::get_if<Launch>(&*node.launch) : nullptr;
    place.require(launch != nullptr, "it has no launch of a kernel");
    place.requireIndex("output", node.output, node.outputColumns.size());
    place.require(node.outputColumns[node.output] == node.columns, "it differs from its output");

    const size_t given = node.operands.size();
    Function function;
    for (size_t position = 0; position < given; ++position) {
      function.arguments.push_back({{.parts = {{operand(position).columns}}}});
      function.weights.push_back({{{operand(position).rows}}, {operand(position).columns}});
    }
    for (const int64_t columns : node.outputColumns) {
      place.requireWithin("an output's columns", columns, 1, limits::width);
      function.arguments.push_back({{.parts = {{columns}}}});
    }
    for (size_t slot = 0; slot < launch->operands.size(); ++slot) {
      const OperandSpec &spec = launch->kernel->operands[slot];
      const View view = launch->operands[slot];
      if (!view.isPresent())
        continue;
      const bool isOutput = std::cmp_greater_equal(view.buffer, given);
      place.require(
          view.part == View::allParts && isOutput == (spec.access == Access::Write) &&
              (isOutput || spec.isWeight() == (operand(view.buffer).kind == Kind::Parameter)),
          "it cannot take operand ", view.buffer, " as '", spec.name, "'");
      if (!isOutput && !spec.isWeight())
        requireTakenAs(view.buffer, spec);
      place.requireIndex("operand", view.buffer, function.arguments.size());
      if (isOutput && spec.addressing == Addressing::SingleRow)
        function.arguments[view.buffer].shape.space = RowSpace::Single;
      (spec.isWeight() ? function.weights[view.buffer].element
                       : function.arguments[view.buffer].shape.element) = spec.element;
    }
    const Variant variant{.steps = {{*launch}}};
    checkLaunch({{place, Plan(), function, variant, variant.steps.front()}});
  }

  [[nodiscard]] const GraphNode &operand(size_t position) const {
    return graph.nodes[node.operands[position]];
  }

  [[nodiscard]] const GraphNode &activation(size_t position) const {
    place.require(operand(position).kind != Kind::Parameter, "node ", node.operands[position],
                  " is a parameter, where an activation is needed");
    place.require(valueOf(operand(position)) == NodeValue::Numbers && !holdsIds(position), "node ",
                  node.operands[position], " holds ids or a loss, where an activation is needed");
    return operand(position);
  }

  [[nodiscard]] bool holdsIds(size_t position) const {
    return operand(position).kind == Kind::Input && idInputs.contains(operand(position).name);
  }

  void requireTakenAs(size_t position, const OperandSpec &spec) const {
    if (takesIndices(spec))
      place.require(holdsIds(position) || valueOf(operand(position)) == NodeValue::Indices, "node ",
                    node.operands[position], " holds no integers, which '", spec.name, "' needs");
    else
      static_cast<void>(activation(position));
  }

  void requireIds(size_t position) const {
    place.require(holdsIds(position) && operand(position).columns == 1, "node ",
                  node.operands[position], " is not an input of one i32 column");
  }

  void requireOperands(int64_t least, int64_t most) const {
    place.requireCount("operands", node.operands.size(), least, most);
  }

  void requireColumns(size_t position, int64_t columns) const {
    place.require(activation(position).columns == columns, "node ", node.operands[position],
                  " has ", operand(position).columns, " columns, where ", columns, " are needed");
  }

  void requireParameter(size_t position, int64_t rows, int64_t columns) const {
    const GraphNode &weight = operand(position);
    place.require(
        weight.kind == Kind::Parameter && weight.rows == rows && weight.columns == columns, "node ",
        node.operands[position], " is not a parameter of ", rows, " x ", columns);
  }

  void requireWholeRuns(int64_t columns, int64_t run) const {
    place.require(run > 0 && columns % run == 0, columns, " columns cannot be cut into runs of ",
                  run);
  }

  const Place place;
  const Graph &graph;
  const GraphNode &node;
  const size_t index;
  /// The names of the inputs that hold integers.
  const std::set<std::string_view> &idInputs;
};

void checkInputs(const Place &place, const Plan &plan, const Graph &graph) {
  std::map<std::string_view, int64_t> columnsByName;
  for (const Tensor &tensor : plan.tensors)
    if (tensor.role == Tensor::Role::Input && tensor.shape.space != RowSpace::Single)
      columnsByName[tensor.name] = totalSize(tensor.shape.parts);
  for (const GraphNode &node : graph.nodes)
    if (node.kind == Kind::Input)
      place.require(columnsByName[node.name] == node.columns, "the plan has no input '", node.name,
                    "' of ", node.columns, " columns");
}

/// The reference may have more parameters than the plan, which drops those that no output needs.
void checkParameters(const Place &place, const Plan &plan, const Graph &graph) {
  using Size = std::pair<int64_t, int64_t>;
  std::map<std::string_view, Size> sizeByName;
  for (const GraphNode &node : graph.nodes)
    if (const Size size{node.rows, node.columns}; node.kind == Kind::Parameter)
      place.require(sizeByName.emplace(node.name, size).first->second == size, "parameter '",
                    node.name, "' has two shapes");
  for (const Weight &weight : plan.weights)
    for (size_t part = 0; part < weight.names.size(); ++part) {
      const Size size{weight.shape.parts[part].size, weight.shape.columns.size};
      place.require(sizeByName[weight.names[part]] == size, "it has no parameter '",
                    weight.names[part], "' of ", size.first, " x ", size.second);
    }
}

void checkResults(const Place &place, const Plan &plan, const Graph &graph) {
  const std::vector<int> outputs = plan.tensorsWith(Tensor::Role::Output);
  place.require(graph.results.size() == outputs.size(), "it has ", graph.results.size(),
                " results for ", outputs.size(), " outputs");
  for (size_t index = 0; index < outputs.size(); ++index) {
    place.requireIndex("node", graph.results[index], graph.nodes.size());
    const GraphNode &node = graph.nodes[graph.results[index]];
    const Shape &shape = plan.tensors[outputs[index]].shape;
    const int64_t columns = totalSize(shape.parts);
    const bool isLoss = valueOf(node) == NodeValue::Totals;
    const bool isIndices = valueOf(node) == NodeValue::Indices;
    place.require(
        isLoss == (shape.space == RowSpace::Single) &&
            (isLoss ? shape.element == DType::F32 : (shape.element == DType::I32) == isIndices),
        "result ", index, " differs from its output in its rows or its elements");
    place.require(node.kind != Kind::Parameter && node.columns == columns, "result ", index,
                  " is not an activation of ", columns, " columns");
  }
}

} // namespace

void checkReference(const Plan &plan, const Graph &graph) {
  const Place place("reference");
  place.requireCount("nodes", graph.nodes.size(), 1, limits::listLength);
  std::set<std::string_view> idInputs;
  for (const Tensor &tensor : plan.tensors)
    if (tensor.role == Tensor::Role::Input && tensor.shape.element == DType::I32)
      idInputs.insert(tensor.name);
  for (size_t index = 0; index < graph.nodes.size(); ++index)
    NodeRules(graph, index, idInputs).check();
  checkInputs(place, plan, graph);
  checkParameters(place, plan, graph);
  checkResults(place, plan, graph);
}

} // namespace tpo::plan::rules
