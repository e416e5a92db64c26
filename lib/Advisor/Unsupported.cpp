// Says why a recipe cannot run, and which nearby values would.
#include "tpo/Advisor/Job.h"

#include "plan/Plan.h"
#include "support/Error.h"
#include "tpo/Advisor/Megatron.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tpo::advisor {
namespace {

using Finding = std::optional<Unsupported>;

/// Far more than any GPU holds in one micro-batch.
constexpr int64_t mostMicroBatchTokens = int64_t{1} << 27;

/// "use --tp 4 or 8": the nearest values on either side of `given`, up to `most`, that `works`.
std::string suggest(const char *flag, int64_t given, int64_t most,
                    llvm::function_ref<bool(int64_t)> works) {
  int64_t below = std::min(given - 1, most);
  while (below > 0 && !works(below))
    --below;
  int64_t above = given + 1;
  while (above <= most && !works(above))
    ++above;
  if (below == 0 && above > most)
    return "";
  return concat("use ", flag, " ", below > 0 ? concat(below) : "",
                below > 0 && above <= most ? " or " : "", above <= most ? concat(above) : "");
}

/// "16 or 24": the multiples of `unit` on either side of `given`.
std::string nearestMultiples(int64_t given, int64_t unit) {
  const int64_t below = given / unit * unit;
  return below == 0 ? concat(unit) : concat(below, " or ", below + unit);
}

Finding checkHeads(const Job &job, const Recipe &recipe) {
  const ModelSpec &model = job.model;
  if (splitsHeads(model, recipe.tp))
    return std::nullopt;
  const std::string heads =
      model.recurrent ? concat(model.heads, " attention heads, ", model.kvHeads, " KV heads and ",
                               model.recurrent->keyHeads, " key heads of the recurrent layers")
                      : concat(model.heads, " attention heads and ", model.kvHeads, " KV heads");
  return Unsupported{"tp does not divide the heads",
                     concat(heads, " cannot be split over tp=", recipe.tp, "; ",
                            suggest("--tp", recipe.tp, model.heads, [&](int64_t tp) {
                              return splitsHeads(model, tp) && job.gpus % tp == 0;
                            }))};
}

Finding checkGpus(const Job &job, const Recipe &recipe) {
  const int64_t replica = recipe.tp * recipe.pp * recipe.cp;
  if (job.gpus % replica == 0)
    return std::nullopt;
  const auto works = [&](int64_t tp, int64_t pp, int64_t cp) {
    return job.gpus % (tp * pp * cp) == 0 && splitsHeads(job.model, tp) &&
           pp <= std::ssize(job.model.layers);
  };
  std::string remedies;
  for (const std::string &remedy :
       {suggest("--tp", recipe.tp, job.model.heads,
                [&](int64_t tp) { return works(tp, recipe.pp, recipe.cp); }),
        suggest("--pp", recipe.pp, std::ssize(job.model.layers),
                [&](int64_t pp) { return works(recipe.tp, pp, recipe.cp); }),
        suggest("--cp", recipe.cp, job.gpus,
                [&](int64_t cp) { return works(recipe.tp, recipe.pp, cp); })})
    if (!remedy.empty())
      remedies += remedy + ", or ";
  return Unsupported{"tp x pp x cp does not divide the GPUs",
                     concat(job.gpus, " GPUs cannot be divided by tp x pp x cp = ", recipe.tp,
                            " x ", recipe.pp, " x ", recipe.cp, "; ", remedies, "use --gpus ",
                            nearestMultiples(job.gpus, replica))};
}

Finding checkExperts(const Job &job, const Recipe &recipe) {
  if (!job.model.experts) {
    if (recipe.ep == 1)
      return std::nullopt;
    return Unsupported{
        "the model has no experts",
        concat("the model has no experts to split over ep=", recipe.ep, "; use --ep 1")};
  }
  const ExpertsSpec &experts = *job.model.experts;
  const int64_t stageGpus = job.gpus / recipe.pp;
  const int64_t expertTp = expertTpOf(job, recipe);
  if (recipe.tp % expertTp != 0)
    return Unsupported{"the experts' tp does not divide tp",
                       concat("the experts' tp=", expertTp, " does not divide tp=", recipe.tp, "; ",
                              suggest("--expert-tp", expertTp, recipe.tp,
                                      [&](int64_t size) { return recipe.tp % size == 0; }))};
  const auto works = [&](int64_t ep) {
    return experts.count % ep == 0 && stageGpus % (ep * recipe.expertTp.value_or(1)) == 0;
  };
  if (works(recipe.ep))
    return std::nullopt;
  return Unsupported{"ep does not divide the experts or a stage's GPUs",
                     concat("ep=", recipe.ep, " must divide both the ", experts.count,
                            " experts and the ", stageGpus / recipe.expertTp.value_or(1),
                            " ranks that a stage has for them; ",
                            suggest("--ep", recipe.ep, experts.count, works))};
}

Finding checkBatch(const Job &job, const Recipe &recipe) {
  const int64_t dp = dataParallelRanks(job, recipe);
  if (recipe.globalBatch % (recipe.microBatch * dp) != 0) {
    const std::string other = suggest(
        "--mbs", recipe.microBatch, std::min(recipe.globalBatch / dp, 2 * recipe.microBatch),
        [&](int64_t size) { return recipe.globalBatch % (size * dp) == 0; });
    return Unsupported{"mbs x dp does not divide the global batch",
                       concat("a global batch of ", recipe.globalBatch,
                              " cannot be divided by mbs x dp = ", recipe.microBatch, " x ", dp,
                              "; use --gbs ",
                              nearestMultiples(recipe.globalBatch, recipe.microBatch * dp),
                              other.empty() ? "" : ", or ", other)};
  }
  if (microBatchTokens(job, recipe) > mostMicroBatchTokens)
    return Unsupported{"the micro-batch is too large",
                       concat("a micro-batch of ", microBatchTokens(job, recipe),
                              " tokens is over the limit of ", mostMicroBatchTokens,
                              "; lower --mbs or --seq")};
  return std::nullopt;
}

Finding checkContext(const Job &job, const Recipe &recipe) {
  if (recipe.cp == 1)
    return std::nullopt;
  if (job.mode == Mode::Decode)
    return Unsupported{"decoding has no cp",
                       "decoding with cp above 1 is not modelled; use --cp 1"};
  // Each rank takes one piece from either end, which balances causal attention.
  if (job.sequenceTokens % (2 * recipe.cp) != 0)
    return Unsupported{"2 x cp does not divide the sequence",
                       concat("a sequence of ", job.sequenceTokens,
                              " tokens cannot be divided by 2 x cp = ", 2 * recipe.cp,
                              "; use --seq ", nearestMultiples(job.sequenceTokens, 2 * recipe.cp))};
  const int64_t heads = job.model.heads / recipe.tp;
  if (recipe.contextExchange == ContextExchange::AllToAll && heads % recipe.cp != 0)
    return Unsupported{"cp does not divide a rank's heads",
                       concat("an all-to-all cannot deal ", heads, " heads to cp=", recipe.cp,
                              " ranks; use --cp-exchange ring")};
  return std::nullopt;
}

Finding checkListedChunks(const Job &job, const Recipe &recipe) {
  const std::vector<int64_t> &chunks = recipe.chunkLayers;
  const int64_t layers = std::reduce(chunks.begin(), chunks.end());
  if (std::ssize(chunks) == recipe.pp * recipe.vpp && layers == std::ssize(job.model.layers))
    return std::nullopt;
  return Unsupported{"the pipeline's layout does not match",
                     concat("the pipeline's layout has ", layers, " layers in ", chunks.size(),
                            " chunks, but the job has ", job.model.layers.size(), " in pp x vpp = ",
                            recipe.pp, " x ", recipe.vpp, "; change the layout, --pp or --vpp")};
}

Finding checkStages(const Job &job, const Recipe &recipe) {
  if (!recipe.chunkLayers.empty())
    return checkListedChunks(job, recipe);
  const int64_t layers = std::ssize(job.model.layers);
  // The chunks with the embedding and with the loss need no layer.
  const int64_t places =
      layers + (recipe.firstStageLayers ? 0 : 1) + (recipe.lastStageLayers ? 0 : 1);
  if (recipe.pp == 1 && (recipe.vpp > 1 || recipe.firstStageLayers || recipe.lastStageLayers))
    return Unsupported{
        "pp=1 has no stages",
        "one pipeline stage cannot be interleaved or uneven; raise --pp, or leave out "
        "--vpp and the stages' layers"};
  if (recipe.pp * recipe.vpp > places)
    return Unsupported{
        "there are more chunks than layers",
        concat(layers, " layers cannot fill pp x vpp = ", recipe.pp, " x ", recipe.vpp,
               " chunks; use ",
               recipe.pp > places ? concat("--pp ", places) : concat("--vpp ", places / recipe.pp),
               " or less")};
  const int64_t rest =
      layers - recipe.firstStageLayers.value_or(0) - recipe.lastStageLayers.value_or(0);
  const int64_t others =
      recipe.pp - (recipe.firstStageLayers ? 1 : 0) - (recipe.lastStageLayers ? 1 : 0);
  if (rest < 0 || rest + places - layers < others * recipe.vpp || (others == 0 && rest != 0))
    return Unsupported{"the uneven stages do not add up",
                       concat("the first and last stages leave ", rest, " of ", layers,
                              " layers for the other ", others,
                              " stages; change --first-stage-layers or --last-stage-layers")};
  return std::nullopt;
}

Finding checkInterleaving(const Job &job, const Recipe &recipe) {
  if (recipe.vpp == 1)
    return std::nullopt;
  const int64_t count = microBatchCount(job, recipe);
  const int64_t group = recipe.microBatchGroup.value_or(recipe.pp);
  const int64_t last = count % group;
  if (group != recipe.pp && (group < recipe.pp || group > count || (last > 0 && last < recipe.pp)))
    return Unsupported{
        "a group of micro-batches cannot fill the pipeline",
        concat("each group of micro-batches, and the last one too, needs at least pp=", recipe.pp,
               ", but ", count, " are dealt in groups of ", group,
               "; change the group's size, or use --vpp 1")};
  if (group == recipe.pp && last != 0)
    return Unsupported{
        "pp does not divide an interleaved pipeline's micro-batches",
        concat("interleaving needs pp=", recipe.pp, " to divide the ", count,
               " micro-batches; use --vpp 1, or use --gbs ",
               nearestMultiples(recipe.globalBatch, recipe.globalBatch / count * recipe.pp))};
  return std::nullopt;
}

Finding checkExpertOverlap(const Job & /*job*/, const Recipe &recipe) {
  if (!recipe.overlapsExperts)
    return std::nullopt;
  const auto needs = [](const char *what) {
    return Unsupported{"expert traffic cannot be overlapped",
                       concat("the overlap of expert traffic needs ", what, ", or leave it out")};
  };
  if (recipe.ep == 1)
    return needs("expert parallelism; raise --ep");
  if (recipe.pp > 1 && recipe.vpp == 1)
    return needs("an interleaved pipeline; raise --vpp");
  if (recipe.recompute == Recompute::Full ||
      (recipe.recompute == Recompute::Selective && recipe.recomputedModules.expertLayer))
    return needs("expert layers that are not recomputed; change --recompute");
  return std::nullopt;
}

Finding checkPrecision(const Job &job, const Recipe &recipe) {
  if (recipe.precision == Precision::Fp4 && job.cluster.training.fp4Speedup == 0)
    return Unsupported{"the GPU has no FP4",
                       job.cluster.name + " has no FP4 GEMMs; use --precision bf16"};
  if (recipe.precision != Precision::Fp8 || job.cluster.training.fp8Speedup > 0)
    return std::nullopt;
  return Unsupported{"the GPU has no FP8",
                     job.cluster.name + " has no FP8 GEMMs; use --precision bf16"};
}

} // namespace

bool splitsHeads(const ModelSpec &model, int64_t tp) {
  const auto splitsOrShares = [&](int64_t heads) { return heads % tp == 0 || tp % heads == 0; };
  return tp <= plan::maxRanks && model.heads % tp == 0 && splitsOrShares(model.kvHeads) &&
         (!model.globalKv || splitsOrShares(model.globalKv->heads)) &&
         (!model.recurrent || model.recurrent->keyHeads % tp == 0);
}

std::optional<Unsupported> whyUnsupported(const Job &job, const Recipe &recipe) {
  // Each check may rely on those before it.
  for (const auto check : {checkHeads, checkGpus, checkExperts, checkContext, checkBatch,
                           checkStages, checkInterleaving, checkExpertOverlap, checkPrecision})
    if (Finding finding = check(job, recipe))
      return finding;
  return std::nullopt;
}

std::optional<Unsupported> whyNotProposable(const Job &job, const Recipe &recipe) {
  if (Finding finding = whyUnsupported(job, recipe); finding || !job.stack.isMegatron)
    return finding;
  const std::string message = job.mode == Mode::Train ? whyMegatronRejects(job, recipe) : "";
  if (message.empty())
    return std::nullopt;
  return Unsupported{"Megatron rejects it", message};
}

} // namespace tpo::advisor
