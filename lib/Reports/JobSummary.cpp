#include "JobSummary.h"

#include "support/Error.h"
#include "tpo/Reports/Output.h"

#include "llvm/ADT/StringExtras.h"

namespace tpo {
namespace {

using namespace advisor;

class Phrases {
public:
  template <typename... Pieces>
  void add(const Pieces &...pieces) {
    phrases.push_back(concat(pieces...));
  }
  [[nodiscard]] std::string joined() const { return llvm::join(phrases, ", "); }

private:
  std::vector<std::string> phrases;
};

std::string describeModel(const ModelSpec &model) {
  Phrases phrases;
  phrases.add(formatCount(countParameters(model)), " parameters");
  phrases.add(model.layers.size(), " layers of width ", formatCount(model.hiddenSize));
  if (const auto count = llvm::count_if(
          model.layers, [](const LayerSpec &layer) { return layer.mixer == Mixer::Recurrent; }))
    phrases.add(count, " of them recurrent");
  phrases.add(model.heads, " heads (", model.latent ? "latent" : concat(model.kvHeads, " KV"),
              model.indexer ? ", sparse)" : ")");
  if (model.experts)
    phrases.add(model.experts->count, " experts (top ", model.experts->perToken, ")");
  phrases.add("vocabulary ", formatCount(model.vocabSize));
  if (const std::optional<WeightFormat> format = model.quantization.format;
      format != WeightFormat::Bf16)
    phrases.add(format ? toString(*format) : "quantized", " checkpoint");
  return concat(model.name, ", ", phrases.joined());
}

std::string describeWork(const Job &job) {
  const Recipe &recipe = job.recipe;
  Phrases phrases;
  phrases.add(toString(job.mode), " on ", formatCount(job.gpus), " x ", job.cluster.name,
              " with the stack ", job.stack.name);
  phrases.add("global batch ", formatCount(recipe.globalBatch), " x ",
              formatCount(job.sequenceTokens), " tokens");
  if (recipe.precision == Precision::Fp8)
    phrases.add("fp8 (", toString(recipe.fp8Recipe), ")");
  else
    phrases.add(toString(recipe.precision));
  if (!job.lengths.empty())
    phrases.add(packingNames[static_cast<int>(job.packing)], " documents");
  if (recipe.hasUnfusedAttention)
    phrases.add("unfused attention");
  if (recipe.usesCudaGraphs)
    phrases.add("CUDA graphs");
  if (job.mode != Mode::Train)
    return phrases.joined();
  phrases.add(recipe.hasF32Gradients ? "f32" : "16-bit", " gradients");
  if (!recipe.hasF32Moments)
    phrases.add("16-bit moments");
  if (const std::optional<Lora> &lora = recipe.lora)
    phrases.add("LoRA of rank ", lora->rank, lora->adaptsMlp ? "" : " on attention",
                lora->adaptsAttention ? "" : " on the MLPs");
  if (recipe.optimizerOffload > 0)
    phrases.add(formatShare(recipe.optimizerOffload), " of the optimizer on the CPU");
  if (recipe.offloadedLayers > 0)
    phrases.add("the activations of ", recipe.offloadedLayers, " layers of each chunk on the CPU");
  if (recipe.offloadedModules != OffloadedModules())
    phrases.add("the inputs of ", listOffloaded(recipe.offloadedModules), " on the CPU");
  if (recipe.predictionLayers > 0)
    phrases.add("multi-token prediction of depth ", recipe.predictionLayers);
  return phrases.joined();
}

std::string describeRecompute(const Job &job) {
  const Recipe &recipe = job.recipe;
  std::string text = concat("recompute ", toString(recipe.recompute));
  if (recipe.recompute == Recompute::Full && recipe.recomputedLayers)
    return concat(text, " (", *recipe.recomputedLayers, " layers of each chunk)");
  if (recipe.recompute != Recompute::Selective || job.stack.selective != SelectivePolicy::Attention)
    return text;
  return concat(text, " (", listModules(recipe.recomputedModules), ")");
}

std::string describeLayout(const Job &job) {
  const Recipe &recipe = job.recipe;
  Phrases phrases;
  phrases.add("tp ", recipe.tp,
              recipe.tp > 1 && !recipe.isSequenceParallel ? " without sequence parallelism" : "");
  phrases.add("pp ", recipe.pp);
  if (recipe.vpp > 1)
    phrases.add("vpp ", recipe.vpp);
  if (const std::vector<int64_t> chunks = layersByChunk(job, recipe); !llvm::all_equal(chunks))
    phrases.add(chunks.front(), " layers in the first chunk and ", chunks.back(), " in the last");
  phrases.add("cp ", recipe.cp);
  if (job.model.experts)
    phrases.add("ep ", recipe.ep, ", expert tp ", expertTpOf(job, recipe));
  phrases.add("dp ", dataParallelRanks(job, recipe));
  phrases.add("micro-batch ", formatCount(recipe.microBatch));
  if (job.mode == Mode::Train)
    phrases.add("sharding ", toString(recipe.sharding), ", ", describeRecompute(job));
  phrases.add("TP overlap ", toString(recipe.overlap));
  if (recipe.overlapsExperts)
    phrases.add("EP overlap on");
  if (job.mode == Mode::Train && !recipe.overlapsDataParallel)
    phrases.add("DP overlap off");
  return phrases.joined();
}

auto settingsOf(const Job &job) {
  return llvm::map_range(job.unmodelled, [](const Unmodelled &each) { return each.setting; });
}

} // namespace

std::vector<std::string> summarizeJob(const Job &job, SummaryOf report) {
  std::vector<std::string> lines{"Model:   " + describeModel(job.model),
                                 "Job:     " + describeWork(job)};
  if (report == SummaryOf::Advice)
    lines.push_back("Layout:  " + describeLayout(job));
  for (const std::string &assumption : job.assumptions)
    lines.push_back("Assumed: " + assumption);
  if (!job.unmodelled.empty())
    lines.push_back("Not modelled: " + llvm::join(llvm::to_vector(settingsOf(job)), "; ") + ".");
  return lines;
}

std::string describeDoubt(llvm::ArrayRef<std::string> settings) {
  if (settings.size() == 1)
    return settings.front() + " is not modelled";
  return llvm::join(settings.drop_back(), ", ") + " and " + settings.back() + " are not modelled";
}

void addCaveats(llvm::json::Object &object, const Job &job, const Doubts &doubts) {
  const auto toArray = [](const auto &texts) {
    return llvm::json::Array(llvm::map_range(texts, jsonText));
  };
  object["assumptions"] = toArray(job.assumptions);
  object["not_modelled"] = toArray(settingsOf(job));
  llvm::json::Object unknown;
  if (!doubts.ofFitting.empty())
    unknown["fits"] = toArray(doubts.ofFitting);
  if (!doubts.ofTime.empty())
    unknown["step_ms"] = toArray(doubts.ofTime);
  object["cannot_tell"] = std::move(unknown);
}

} // namespace tpo
