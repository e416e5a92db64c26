#include "tpo/Import/HfConfig.h"

#include "Import/Config/ConfigObject.h"
#include "ModelGraph.h"
#include "Tpo/TpoDialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

GraphExtent findExtent(const ModelSpec &spec, const ImportOptions &options) {
  const int64_t count = std::ssize(spec.layers);
  GraphExtent extent;
  if (options.layers && options.range)
    throw badConfig("--layers and --layer-range both choose the layers; give one of them");
  if (options.layers) {
    if (*options.layers < 1 || *options.layers > count)
      throw badConfig("cannot take ", *options.layers, " of the model's ", count,
                      " layers; use 1 to ", count);
    extent.endLayer = *options.layers;
  } else {
    const LayerRange range = options.range.value_or(LayerRange());
    extent.beginLayer = range.begin;
    extent.endLayer = range.end.value_or(count);
    if (extent.beginLayer < 0 || extent.beginLayer > extent.endLayer || extent.endLayer > count)
      throw badConfig("cannot take layers ", extent.beginLayer, ':', extent.endLayer,
                      " of the model's ", count, "; use A:B with 0 <= A <= B <= ", count);
    extent.hasEmbedding = extent.beginLayer == 0;
    extent.hasHead = extent.endLayer == count;
  }
  if (options.ends) {
    extent.hasEmbedding = options.ends == Ends::Embedding || options.ends == Ends::Both;
    extent.hasHead = options.ends == Ends::Head || options.ends == Ends::Both;
  }
  if (extent.beginLayer == extent.endLayer && !extent.hasEmbedding && !extent.hasHead)
    throw badConfig("layers ", extent.beginLayer, ':', extent.endLayer,
                    " are empty, since A:B stops before B; widen the range, or give --ends");
  extent.loraRank = options.loraRank;
  extent.hasLoss = extent.hasHead && options.isTraining && !options.omitsLoss;
  return extent;
}

void refuseFeatures(const ModelSpec &spec, std::vector<std::string> features) {
  if (features.empty())
    return;
  const std::string last = std::move(features.back());
  features.pop_back();
  const bool isOne = features.empty();
  throw Error(ErrorKind::Unsupported, spec.name, ": ", llvm::join(features, ", "),
              isOne ? "" : " and ", last, isOne ? " is" : " are",
              " not supported by the runtime; use a model without ", isOne ? "it" : "them",
              ", or `tpo advise` for a prediction");
}

void refuseDropout(const ModelSpec &spec, const GraphExtent &extent) {
  const bool hasLayers = extent.beginLayer < extent.endLayer;
  for (const auto &[place, probability] :
       {std::pair("attention", hasLayers ? spec.dropout.attention : 0),
        std::pair("the residuals", hasLayers ? spec.dropout.residual : 0),
        std::pair("the embedding", extent.hasEmbedding ? spec.dropout.embedding : 0)})
    if (probability > 0)
      throw Error(ErrorKind::Unsupported, spec.name,
                  ": dropout is not supported, and the config asks for ", probability, " on ",
                  place, "; give --no-dropout to train without it");
}

void describeRouters(const ModelSpec &spec, const ImportOptions &options, GraphExtent &extent) {
  extent.routing = options.routing;
  extent.runsExperts =
      !options.allowsUnsupported &&
      std::any_of(spec.layers.begin() + extent.beginLayer, spec.layers.begin() + extent.endLayer,
                  [](const LayerSpec &layer) { return layer.hasExperts; });
  if (!extent.runsExperts && options.routing != RoutingUse::Internal)
    throw badConfig(spec.name, ": these layers have no experts; leave out --routing");
  if (!extent.runsExperts || !options.isTraining)
    return;
  const RouterSpec &router = *spec.experts->router;
  if (router.jitter > 0 && !options.ignoresDropout)
    throw Error(ErrorKind::Unsupported, spec.name,
                ": router jitter is not supported, and the config asks for ", router.jitter,
                "; give --no-dropout to train without it");
  extent.balanceCoefficient = router.balanceCoefficient;
  if (router.balanceCoefficient && !extent.hasLoss)
    throw Error(ErrorKind::Unsupported, spec.name,
                ": the balancing loss needs a plan with the head and its loss; compile those too, "
                "or set \"output_router_logits\" to false");
}

Type getElementType(const std::string &dtype, const ModelSpec &spec, MLIRContext *context) {
  if (dtype == "f16" || (dtype.empty() && spec.isFloat16))
    return Float16Type::get(context);
  if (dtype == "bf16" || dtype.empty())
    return BFloat16Type::get(context);
  if (dtype == "f32")
    return Float32Type::get(context);
  throw badConfig("unknown dtype '", dtype, "'; use bf16, f16 or f32");
}

} // namespace

LayerRange parseLayerRange(StringRef text) {
  const auto [begin, end] = text.split(':');
  LayerRange range;
  if (!text.contains(':') || (!begin.empty() && begin.getAsInteger(10, range.begin)) ||
      (!end.empty() && end.getAsInteger(10, range.end.emplace())))
    throw badConfig("'", text.str(), "' is no layer range; write 4:8 for layers 4 to 7");
  return range;
}

Ends parseEnds(StringRef text) {
  if (const auto ends = llvm::StringSwitch<std::optional<Ends>>(text)
                            .Case("none", Ends::None)
                            .Case("embedding", Ends::Embedding)
                            .Case("head", Ends::Head)
                            .Case("both", Ends::Both)
                            .Default(std::nullopt))
    return *ends;
  throw badConfig("unknown ends '", text.str(), "'; use none, embedding, head or both");
}

OwningOpRef<ModuleOp> buildModel(const ModelSpec &spec, const ImportOptions &options,
                                 MLIRContext *context) {
  const Location loc = UnknownLoc::get(context);
  GraphExtent extent;
  Type elementType;
  try {
    extent = findExtent(spec, options);
    elementType = getElementType(options.dtype, spec, context);
    refuseFeatures(spec, options.allowsUnsupported ? listFeaturesWithoutOps(spec)
                                                   : listUnsupportedFeatures(spec));
    if (options.isTraining && !options.ignoresDropout)
      refuseDropout(spec, extent);
    describeRouters(spec, options, extent);
  } catch (const Error &error) {
    emitError(loc, error.what());
    return nullptr;
  }

  context->loadDialect<TpoDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  module.get()->setAttr(TpoDialect::modelAttrName,
                        StringAttr::get(context, spec.name.empty() ? "model" : spec.name));
  buildModelGraph(*module, spec, extent, elementType);
  return module;
}

OwningOpRef<ModuleOp> importModel(StringRef model, const ImportOptions &options,
                                  MLIRContext *context) {
  ModelSpec spec;
  try {
    spec = loadModelSpec(model);
  } catch (const Error &error) {
    emitError(UnknownLoc::get(context), error.what());
    return nullptr;
  }
  return buildModel(spec, options, context);
}

} // namespace tpo
