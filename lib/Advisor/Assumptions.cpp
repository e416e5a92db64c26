// What an answer rests on besides its input, and what could overturn it.
#include "tpo/Advisor/Job.h"

#include "Advisor/Costs/Rates.h"
#include "support/Error.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

void addQuantization(Job &job) {
  const ModelSpec &model = job.model;
  const std::optional<WeightFormat> stored = model.quantization.format;
  const bool isKept = job.mode != Mode::Train || job.recipe.lora;
  const auto doubt = [&](std::string setting) {
    job.unmodelled.push_back({.setting = std::move(setting) + " (--weights sets the format)",
                              .maySaveMemory = true,
                              .mayChangeTime = job.mode != Mode::Train});
  };
  if (!stored && isKept) {
    doubt("the config's method of quantization");
  } else if (stored == WeightFormat::Bf16) {
    // Some checkpoints say how they are quantized only in a second file.
    const std::string name = llvm::StringRef(model.name).lower();
    for (const char *word : {"fp8", "fp4", "int4", "int8", "awq", "gptq", "4bit"})
      if (job.mode != Mode::Train && !job.recipe.hasNarrowGemms() && !model.quantization.isGiven &&
          llvm::StringRef(name).contains(word))
        return doubt("the quantization that the model's name shows and its config does not");
  } else if (quantizationOf(job, job.recipe).format == WeightFormat::Bf16) {
    job.assumptions.emplace_back("the quantized checkpoint is widened to 16 bits for training");
  } else {
    const Kernels kernels = kernelsOf(job, job.recipe);
    job.assumptions.push_back(concat("GEMMs read their weights in ", toString(*stored),
                                     " and compute in ",
                                     kernels.isFp4 ? "FP4" : (kernels.fp8 ? "FP8" : "16 bits")));
  }
}

} // namespace

void addModelAssumptions(Job &job) {
  const ModelSpec &model = job.model;
  llvm::append_range(job.assumptions, model.assumptions);
  addQuantization(job);
  if (job.lengths.empty() && job.mode == Mode::Train)
    job.assumptions.emplace_back(
        "one document fills each sequence (--lengths-file gives real lengths)");
  if (job.mode != Mode::Train)
    job.assumptions.emplace_back("the KV cache is in 16 bits");
  if (job.mode == Mode::Train && model.predictionLayers > 0 && job.recipe.predictionLayers == 0)
    job.assumptions.push_back(
        concat("the config's multi-token prediction is not trained (--mtp-layers ",
               model.predictionLayers, " trains it)"));
  if (job.recipe.offloadsActivations())
    job.assumptions.push_back(concat("each GPU copies activations at ",
                                     job.cluster.training.hostGigabytesPerSecond,
                                     " GB/s, and the CPU's memory holds them all"));
  if (model.experts)
    job.assumptions.emplace_back("tokens spread evenly over the experts");
}

Doubts findDoubts(const Job &job, bool fits) {
  Doubts doubts;
  for (const Unmodelled &each : job.unmodelled) {
    if (fits ? each.mayAddMemory : each.maySaveMemory)
      doubts.ofFitting.push_back(each.setting);
    if (each.mayChangeTime)
      doubts.ofTime.push_back(each.setting);
  }
  return doubts;
}

} // namespace tpo::advisor
