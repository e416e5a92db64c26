#include "ModelGraph.h"

#include "Adapters.h"
#include "LayerGraph.h"
#include "Tpo/TpoOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace tpo {
namespace {

Value loadTable(ModuleBuilder &ops, StringRef name, int64_t rows) {
  return ops.parameter(name + ".weight", {rows, ops.spec.hiddenSize});
}

Value embed(ModuleBuilder &ops, Value ids, Value sequences) {
  const ModelSpec &spec = ops.spec;
  const RankedTensorType type = ops.activationType(spec.hiddenSize);
  const IntegerAttr padding =
      spec.paddingId ? ops.builder.getI64IntegerAttr(*spec.paddingId) : IntegerAttr();
  Value hidden = EmbeddingOp::create(
      ops.builder, type, loadTable(ops, ops.names.embedding, spec.vocabSize), ids, padding);
  hidden = ops.scale(
      hidden, spec.roundsEmbeddingScale
                  ? FloatAttr::get(type.getElementType(), spec.embeddingScale).getValueAsDouble()
                  : spec.embeddingScale);
  if (spec.positions != PositionKind::Learned)
    return hidden;
  const Value table = loadTable(ops, ops.names.positions, spec.maxPositions);
  return ops.add(PositionsOp::create(ops.builder, type, table, sequences), hidden);
}

Value predict(ModuleBuilder &ops, Value hidden) {
  const ModelSpec &spec = ops.spec;
  const Type type = ops.activationType(spec.vocabSize);
  const Value normed = ops.norm(hidden, ops.names.finalNorm, spec.hiddenSize);
  const Value head =
      loadTable(ops, spec.tiesEmbeddings ? ops.names.embedding : "lm_head", spec.vocabSize);
  Value logits = LinearOp::create(ops.builder, type, normed, head);
  if (spec.hasHeadBias)
    logits =
        BiasOp::create(ops.builder, type, logits, ops.parameter("lm_head.bias", spec.vocabSize));
  logits = ops.scale(logits, spec.logitScale);
  if (spec.logitSoftCap != 0)
    logits = SoftCapOp::create(ops.builder, type, logits, APFloat(spec.logitSoftCap));
  return logits;
}

func::FuncOp createEntry(ModuleBuilder &ops, const GraphExtent &extent) {
  ImplicitLocOpBuilder &builder = ops.builder;
  const Type hidden = ops.activationType(ops.spec.hiddenSize);
  const Type ids = builder.getType<IdsType>();
  SmallVector<Type> inputs = {extent.hasEmbedding ? ids : hidden, builder.getType<SequencesType>()};
  SmallVector<Type> results = {extent.hasHead ? ops.activationType(ops.spec.vocabSize) : hidden};
  if (extent.hasLoss) {
    inputs.push_back(ids);
    results.push_back(builder.getType<TotalsType>());
  }

  auto entry = func::FuncOp::create(builder, "main", builder.getFunctionType(inputs, results));
  entry.setArgAttr(0, TpoDialect::nameAttrName,
                   builder.getStringAttr(extent.hasEmbedding ? "token_ids" : "hidden_states"));
  entry.setResultAttr(0, TpoDialect::nameAttrName,
                      builder.getStringAttr(extent.hasHead ? "logits" : "output"));
  if (extent.hasLoss) {
    entry.setArgAttr(2, TpoDialect::nameAttrName, builder.getStringAttr("labels"));
    entry.setResultAttr(1, TpoDialect::nameAttrName, builder.getStringAttr("loss"));
  }
  return entry;
}

/// Gives the entry point what the routers take and yield, after its other arguments and results.
class Routers {
public:
  Routers(ModuleBuilder &ops, const GraphExtent &extent, func::FuncOp entry)
      : ops(ops), extent(extent), entry(entry) {}

  /// Null for a layer with no experts that run.
  RouterValues *begin(int64_t layer) {
    current = {};
    if (!extent.runsExperts || !ops.spec.layers[layer].hasExperts)
      return nullptr;
    name = ("routing." + Twine(layer)).str();
    if (extent.routing == RoutingUse::Input) {
      const ExpertsSpec &experts = *ops.spec.experts;
      (void)entry.insertArgument(entry.getNumArguments(),
                                 ops.builder.getType<RoutingType>(experts.perToken, experts.count),
                                 named(name), entry.getLoc());
      current.routing = entry.getArguments().back();
    }
    return &current;
  }

  void end() {
    if (!current.logits)
      return;
    ++count;
    if (extent.routing == RoutingUse::Output)
      routings.emplace_back(name, current.routing);
    if (!extent.balanceCoefficient)
      return;
    const Value own = RouterLoadOp::create(
        ops.builder,
        ops.activationType(2 * ops.spec.experts->count).clone(ops.builder.getF32Type()),
        current.logits, current.routing);
    load = load ? ops.add(load, own) : own;
  }

  void addResults(SmallVectorImpl<Value> &results) {
    const auto add = [&](StringRef resultName, Value value) {
      (void)entry.insertResult(results.size(), value.getType(), named(resultName));
      results.push_back(value);
    };
    if (load)
      add("balance_loss", BalanceLossOp::create(
                              ops.builder, ops.builder.getType<TotalsType>(), load,
                              /*labels=*/entry.getArgument(2), count, *extent.balanceCoefficient));
    for (const auto &[routingName, routing] : routings)
      add(routingName, routing);
  }

private:
  [[nodiscard]] DictionaryAttr named(StringRef text) const {
    return ops.builder.getDictionaryAttr(
        {{TpoDialect::nameAttrName, ops.builder.getStringAttr(text)}});
  }

  ModuleBuilder &ops;
  const GraphExtent &extent;
  func::FuncOp entry;
  RouterValues current;
  /// Of the current layer's routing.
  std::string name;
  int64_t count = 0;
  Value load;
  SmallVector<std::pair<std::string, Value>> routings;
};

} // namespace

void buildModelGraph(ModuleOp module, const ModelSpec &spec, const GraphExtent &extent,
                     Type elementType) {
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  ModuleBuilder ops(builder, spec, elementType, "");
  func::FuncOp entry = createEntry(ops, extent);
  builder.setInsertionPointToStart(entry.addEntryBlock());

  const Value sequences = entry.getArgument(1);
  Value hidden = entry.getArgument(0);
  if (extent.hasEmbedding)
    hidden = embed(ops, hidden, sequences);
  Routers routers(ops, extent, entry);
  for (int64_t index = extent.beginLayer; index < extent.endLayer; ++index) {
    ModuleBuilder layerOps(builder, spec, elementType,
                           (ops.names.layers + "." + Twine(index) + ".").str());
    hidden = buildLayer(layerOps, spec.layers[index], hidden, sequences, routers.begin(index));
    routers.end();
  }

  SmallVector<Value> results = {extent.hasHead ? predict(ops, hidden) : hidden};
  if (extent.hasLoss) {
    const Value labels = entry.getArgument(2);
    const Value losses = CrossEntropyOp::create(builder, results.front(), labels);
    results.push_back(LossSumOp::create(builder, losses, labels));
  }
  routers.addResults(results);
  func::ReturnOp::create(builder, results);
  if (extent.loraRank > 0)
    addAdapters(entry, ops.names.layers, extent.loraRank);
}

} // namespace tpo
