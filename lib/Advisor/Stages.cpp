#include "Stages.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

Parameters parametersOf(LayerCosts &costs, const LayerSpec &layer, const Recipe &recipe) {
  Parameters parameters{static_cast<double>(countLayerParameters(costs.job.model, layer).norms)};
  for (const OpWork &op : costs.model.workOf(layer, recipe)) {
    if (op.kind != OpWork::Kind::Gemm)
      continue;
    const double weights = static_cast<double>(op.groups) * op.inputWidth * op.outputWidth;
    if (op.isExpert)
      parameters.expert += weights / recipe.ep;
    else
      parameters.dense += weights;
  }
  return parameters;
}

} // namespace

Stages::Stages(LayerCosts &costs, const Recipe &recipe) {
  const Job &job = costs.job;
  for (const LayerSpec &kind : costs.kinds)
    layerParameters.push_back(parametersOf(costs, kind, recipe));

  const llvm::SmallVector<int64_t, 4> none(costs.kinds.size());
  stages.assign(recipe.pp, {none});
  auto kindOfNext = costs.kindOfLayer.begin();
  for (const int64_t count : layersByChunk(job, recipe)) {
    Stage &stage = stages[chunks.size() % stages.size()];
    Chunk &chunk = chunks.emplace_back(Chunk{none});
    for (int64_t layer = 0; layer < count; ++layer) {
      const size_t kind = *kindOfNext++;
      ++chunk.layers[kind];
      ++stage.layers[kind];
      stage.parameters.dense += layerParameters[kind].dense;
      stage.parameters.expert += layerParameters[kind].expert;
    }
  }

  const EndParameters ends = countEndParameters(job.model);
  tableParameters = static_cast<double>(ends.embedding) / recipe.tp;
  // The last of several stages holds its own copy of a tied table.
  const bool sharesTable = job.model.tiesEmbeddings && recipe.pp == 1;
  stages.front().endParameters += tableParameters + ends.positions;
  stages.back().endParameters += (sharesTable ? 0 : tableParameters) + ends.finalNorm;
  for (Stage &stage : stages)
    stage.parameters.dense += stage.endParameters;
}

double shardOf(const Job &job, const Recipe &recipe, const Parameters &parameters) {
  return (parameters.dense / replicaGroup(job, recipe, false).group.ranks) +
         (parameters.expert / replicaGroup(job, recipe, true).group.ranks);
}

} // namespace tpo::advisor
