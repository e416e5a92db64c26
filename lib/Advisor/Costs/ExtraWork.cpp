#include "ExtraWork.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

using Works = std::vector<LayerOp>;

Works::iterator findFirst(Works &works, OpWork::Kind kind) {
  return std::ranges::find(works, kind, &OpWork::kind);
}

LayerOp rowsInAttention(llvm::StringRef name, int64_t inputWidth, int64_t outputWidth) {
  return {{.name = name,
           .inputWidth = inputWidth,
           .outputWidth = outputWidth,
           .savedWidth = inputWidth,
           .isInAttention = true}};
}

/// It keeps attention's two projections, with other widths, and so their collectives.
void makeRecurrent(const RecurrentSpec &mixer, int64_t tp, Works &works) {
  const int64_t convolved = mixer.convolvedWidth() / tp;
  const int64_t values = mixer.valueWidth() / tp;
  const auto in = findFirst(works, OpWork::Kind::Gemm);
  const auto out = std::ranges::find(in + 1, works.end(), OpWork::Kind::Gemm, &OpWork::kind);
  in->outputWidth = mixer.projectedWidth() / tp;
  out->inputWidth = out->savedWidth = values;

  LayerOp scan = rowsInAttention("recurrence", convolved, values);
  scan.kind = OpWork::Kind::Attention;
  scan.reach = LayerOp::Reach::State;
  scan.heads = mixer.valueHeads / tp;
  scan.kvHeads = mixer.keyHeads / tp;
  scan.keyDim = mixer.keyDim;
  scan.valueDim = mixer.valueDim;
  works.insert(works.erase(in + 1, out), {rowsInAttention("convolution", convolved, convolved),
                                          scan, rowsInAttention("gated_norm", 2 * values, values)});
}

void addIndexer(const ModelSpec &spec, const IndexerSpec &indexer, int64_t tp, Works &works) {
  const int64_t heads = llvm::divideCeilSigned(indexer.heads, tp);
  const auto project = [](int64_t inputWidth, int64_t outputWidth) {
    return LayerOp{{.kind = OpWork::Kind::Gemm,
                    .name = "index_linear",
                    .inputWidth = inputWidth,
                    .outputWidth = outputWidth,
                    .isInAttention = true}};
  };
  LayerOp index = rowsInAttention("index", (heads + 1) * indexer.headDim, indexer.chosenTokens);
  index.kind = OpWork::Kind::Attention;
  index.reach = LayerOp::Reach::Index;
  index.heads = heads;
  index.kvHeads = 1;
  index.keyDim = indexer.headDim;
  works.insert(std::ranges::find(works, "rotary", &OpWork::name),
               {project(spec.latent->queryRank, heads * indexer.headDim),
                project(spec.hiddenSize, indexer.headDim + indexer.heads), index});
}

void adjustAttention(const ModelSpec &spec, const LayerSpec &layer, int64_t tp, Works &works) {
  LayerOp &projection = *findFirst(works, OpWork::Kind::Gemm);
  const auto attention = findFirst(works, OpWork::Kind::Attention);
  if (layer.isChunked)
    attention->reach = LayerOp::Reach::Chunk;
  if (spec.kvOf(layer).keysAreValues)
    projection.outputWidth -= attention->kvHeads * attention->valueDim;
  if (spec.indexer) {
    attention->reach = LayerOp::Reach::Chosen;
    attention->window = spec.indexer->chosenTokens;
    if (!layer.sharesIndexer)
      addIndexer(spec, *spec.indexer, tp, works);
  } else if (spec.hasOutputGate) {
    const int64_t width = attention->outputWidth;
    projection.outputWidth += width;
    works.insert(attention + 1, rowsInAttention("gate", 2 * width, width));
  }
}

void narrowExperts(int64_t hidden, int64_t latent, Works &works) {
  for (LayerOp &op : works) {
    if (op.part != LayerOp::Part::RoutedExperts || op.name == "activate")
      continue;
    if (op.name != "experts_down") {
      op.inputWidth = op.inputWidth / hidden * latent;
      op.savedWidth = op.savedWidth / hidden * latent;
    }
    if (op.name != "experts_up")
      op.outputWidth = latent;
  }
  const auto last = std::ranges::find(works, "unpermute", &OpWork::name);
  const auto project = [rows = last->rowsPerToken](int64_t inputWidth, int64_t outputWidth) {
    return LayerOp{{OpWork::Kind::Gemm, "latent_linear", rows, inputWidth, outputWidth, inputWidth},
                   LayerOp::Part::RoutedExperts};
  };
  works.insert(last + 1, project(latent, hidden));
  works.insert(std::ranges::find(works, "permute", &OpWork::name), project(hidden, latent));
}

} // namespace

void addWorkWithoutOps(const ModelSpec &spec, const LayerSpec &layer, int64_t tp, Works &works) {
  if (layer.mixer == Mixer::Attention)
    adjustAttention(spec, layer, tp, works);
  else if (layer.mixer == Mixer::Recurrent && spec.recurrent)
    makeRecurrent(*spec.recurrent, tp, works);
  if (layer.hasExperts && spec.experts && spec.experts->latentSize > 0)
    narrowExperts(spec.hiddenSize, spec.experts->latentSize, works);
  std::erase_if(works, [&](const LayerOp &op) {
    return op.isInAttention ? layer.mixer == Mixer::None : !layer.hasMlp;
  });
}

} // namespace tpo::advisor
