#include "ExportGraph.h"

#include "Tpo/TpoOps.h"
#include "tpo/Export/TensorNames.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

using Node = plan::GraphNode;
using Kind = Node::Kind;

/// The node for `op`, less its operands and an activation's width.
std::optional<Node> describe(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<Node>>(op)
      .Case([](ParameterOp parameter) {
        const RankedTensorType type = parameter.getType();
        return Node{.kind = Kind::Parameter,
                    .name = parameter.getName().str(),
                    .rows = type.getDimSize(0),
                    .columns = isVector(type) ? 1 : type.getDimSize(1)};
      })
      .Case([](LinearOp) { return Node{Kind::Linear}; })
      .Case([](BiasOp) { return Node{Kind::Bias}; })
      .Case([](AddOp) { return Node{Kind::Add}; })
      .Case([](RmsNormOp norm) {
        return Node{.kind = Kind::RmsNorm,
                    .epsilon = norm.getEpsilon().convertToDouble(),
                    .offset = norm.getOffset()};
      })
      .Case([](LayerNormOp norm) {
        return Node{.kind = Kind::LayerNorm, .epsilon = norm.getEpsilon().convertToDouble()};
      })
      .Case([](EmbeddingOp lookup) {
        return Node{.kind = Kind::Embedding, .padding = lookup.getPadding()};
      })
      .Case([](PositionsOp) { return Node{Kind::Positions}; })
      .Case([](CrossEntropyOp) { return Node{.kind = Kind::CrossEntropy, .columns = 2}; })
      .Case([](ActivateOp activate) -> std::optional<Node> {
        const auto function = plan::fromString<plan::Activation>(activate.getFunction());
        if (!function)
          return std::nullopt;
        return Node{.kind = Kind::Activate, .function = *function};
      })
      .Case([](RotaryOp rotary) {
        const RotaryScalingAttr scaling = rotary.getScalingAttr();
        return Node{.kind = Kind::Rotary,
                    .headDim = static_cast<int64_t>(rotary.getHeadDim()),
                    .rotaryBase = rotary.getBase().convertToDouble(),
                    .scaling = scaling ? scaling.getValue() : plan::RotaryScaling(),
                    .rotaryDim = static_cast<int64_t>(rotary.getRotaryDim()),
                    .isInterleaved = rotary.getInterleaved()};
      })
      .Case([](AttentionOp attention) {
        return Node{.kind = Kind::Attention,
                    .headDim = static_cast<int64_t>(attention.getHeadDim()),
                    .window = static_cast<int64_t>(attention.getWindow()),
                    .scale = attention.getScale().value_or(APFloat(0.0)).convertToDouble(),
                    .softCap = attention.getSoftCap().value_or(APFloat(0.0)).convertToDouble(),
                    .isCausal = attention.getCausal()};
      })
      .Default(std::nullopt);
}

/// Of an input, or of a kernel's result. Nothing for what the reference cannot hold.
std::optional<int64_t> getColumns(Type type) {
  if (isActivation(type))
    return getWidth(type);
  if (const auto routing = dyn_cast<RoutingType>(type))
    return routing.getSlots();
  if (isa<IdsType>(type))
    return 1;
  return isa<TotalsType>(type) ? std::optional<int64_t>(2) : std::nullopt;
}

/// The node for the first result of an op that the reference knows only by its kernel.
Node describeKernel(KernelOpInterface op, const DenseMap<Value, int> &nodes) {
  const KernelUse use = op.getKernelUse();
  plan::Launch launch(*use.kernel);
  launch.attributes = use.attributes;
  Node node{Kind::Kernel};
  for (auto [value, view] : llvm::zip_equal(use.operands, launch.operands))
    if (value && value.getDefiningOp() != op) {
      view = {static_cast<int>(node.operands.size())};
      node.operands.push_back(nodes.at(value));
    }
  for (const OpResult result : op->getResults()) {
    node.outputColumns.push_back(getColumns(result.getType()).value_or(0));
    launch.operands[llvm::find(use.operands, result) - use.operands.begin()] = {
        static_cast<int>(node.operands.size() + result.getResultNumber())};
  }
  node.launch = std::move(launch);
  return node;
}

} // namespace

FailureOr<plan::Graph> exportGraph(ModuleOp reference) {
  auto functions = reference.getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions) || !(*functions.begin()).getBody().hasOneBlock())
    return emitError(reference.getLoc(), "the reference must be one function of one block; let "
                                         "--tpo-keep-reference make it");
  func::FuncOp entry = *functions.begin();

  plan::Graph graph;
  DenseMap<Value, int> nodes;
  const auto add = [&](Value value, Node node) {
    node.columns = getColumns(value.getType()).value_or(node.columns);
    nodes[value] = static_cast<int>(graph.nodes.size());
    graph.nodes.push_back(std::move(node));
  };
  for (const auto &[argument, name] : getNamedInputs(entry))
    add(argument, {.kind = Kind::Input, .name = name});

  Block &body = entry.getBody().front();
  for (Operation &op : body) {
    std::vector<int> operands;
    for (const Value operand : op.getOperands())
      if (nodes.contains(operand))
        operands.push_back(nodes.at(operand));
      else if (!isa<SequencesType>(operand.getType()))
        return emitError(operand.getLoc(), "a weight cannot be an argument; use tpo.parameter");

    if (&op == body.getTerminator()) {
      graph.results = std::move(operands);
    } else if (op.hasTrait<Relayout>() || isa<LossSumOp>(op)) {
      // The reference's cross-entropy includes its sum.
      nodes[op.getResult(0)] = operands.front();
    } else if (std::optional<Node> node = describe(&op)) {
      node->operands = std::move(operands);
      // A node takes its data first, and the op its table.
      if (isa<EmbeddingOp>(op))
        std::ranges::reverse(node->operands);
      add(op.getResult(0), std::move(*node));
    } else if (auto kernel = dyn_cast<KernelOpInterface>(op);
               kernel && op.getNumResults() > 0 && llvm::all_of(op.getResultTypes(), [](Type type) {
                 return getColumns(type).has_value();
               })) {
      for (Node each = describeKernel(kernel, nodes); const Value result : op.getResults()) {
        add(result, each);
        ++each.output;
      }
    } else {
      return emitError(op.getLoc()) << "a reference graph cannot hold '" << op.getName()
                                    << "'; use only ops of the tpo dialect";
    }
  }
  return graph;
}

} // namespace tpo
