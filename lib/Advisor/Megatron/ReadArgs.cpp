// A recipe from Megatron's flags, with Megatron's defaults.
#include "Patterns.h"
#include "ReadModel.h"
#include "support/Files.h"
#include "tpo/Advisor/Megatron.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using llvm::StringRef;

namespace tpo::advisor {
namespace {

/// A training log may be long. A script has a lower limit of its own.
constexpr int64_t maxTextBytes = 64 << 20;
constexpr int64_t maxRanks = 1 << 20;
constexpr int64_t maxStages = 1024;
constexpr int64_t maxLoraRank = 1 << 16;

std::optional<int64_t> readRanks(Flags &flags, StringRef name) {
  return flags.integer(name, 1, maxRanks);
}

/// Rejects a flag whose value is not among those that the estimate assumes.
void expectOneOf(Flags &flags, StringRef name, llvm::ArrayRef<StringRef> modelled,
                 const char *instead, Unmodelled effect = {}) {
  const auto isModelled = [&](StringRef item) { return llvm::is_contained(modelled, item); };
  if (!flags.isKnown(name) || !llvm::all_of(flags.items(name), isModelled))
    flags.reject(name, instead, std::move(effect));
}

void readLauncher(Flags &flags, MegatronJob &job) {
  // A scheduler often supplies these, and torchrun takes words such as "gpu". Then the caller must.
  const auto readIfNumber = [&](StringRef name) -> std::optional<int64_t> {
    const std::optional<std::string> text = flags.word(name);
    return text && llvm::all_of(*text, llvm::isDigit) ? readRanks(flags, name) : std::nullopt;
  };
  job.gpusPerNode = readIfNumber("nproc-per-node");
  const std::optional<int64_t> nodes = readIfNumber("nnodes");
  job.gpus = readIfNumber("world-size");
  if (job.gpusPerNode && (nodes || !flags.has("nnodes")))
    job.gpus = *job.gpusPerNode * nodes.value_or(1);
}

void readBatch(Flags &flags, MegatronJob &job) {
  const std::optional<int64_t> encoderTokens = flags.integer("encoder-seq-length", 1, maxCount);
  job.sequenceTokens = flags.integer("seq-length", 1, maxCount);
  if (!job.sequenceTokens)
    job.sequenceTokens = encoderTokens;
  const std::optional<int64_t> microBatch = flags.integer("micro-batch-size", 1, maxCount);
  std::optional<int64_t> globalBatch = flags.integer("global-batch-size", 1, maxCount);
  if (const std::optional<std::string> schedule = flags.words("step-batch-size-schedule")) {
    int64_t last = 0;
    if (StringRef(*schedule).rsplit(':').second.consumeInteger(10, last) || last < 1 ||
        last > maxCount)
      throw flags.error("step-batch-size-schedule", "is not valid; write it as in \"0:16 1B:32\"");
    globalBatch = last;
    flags.reject("step-batch-size-schedule", concat("counted at its last size, ", last));
  }
  job.hasMicroBatch = microBatch.has_value();
  job.hasGlobalBatch = globalBatch.has_value();
  job.recipe.microBatch = microBatch.value_or(1);
  job.recipe.globalBatch = globalBatch.value_or(1);
}

void readPipelineLayout(Flags &flags, StringRef text, Recipe &recipe) {
  constexpr StringRef name = "pipeline-model-parallel-layout";
  const std::optional<std::string> letters = expandPattern(text);
  if (!letters || letters->find_first_not_of("EtmL|") != std::string::npos)
    throw flags.error(name, "is not valid; write it as in \"Et*3|(t*4|)*2,t*3L\"");
  llvm::SmallVector<StringRef> chunks;
  StringRef(*letters).split(chunks, '|');
  if (std::ssize(chunks) % recipe.pp != 0)
    throw flags.error(name, concat("has ", chunks.size(), " chunks, which pp=", recipe.pp,
                                   " does not divide; correct one of them"));
  recipe.vpp = std::ssize(chunks) / recipe.pp;
  recipe.firstStageLayers = recipe.lastStageLayers = std::nullopt;
  for (const StringRef chunk : chunks)
    recipe.chunkLayers.push_back(std::ranges::count(chunk, 't'));
}

/// `layers` is 0 if the depth is not known.
void readPipeline(Flags &flags, int64_t layers, Recipe &recipe) {
  recipe.pp = flags.integer("pipeline-model-parallel-size", 1, maxStages).value_or(1);
  recipe.vpp = flags.integer("num-virtual-stages-per-pipeline-rank", 1, maxStages).value_or(1);
  recipe.firstStageLayers = flags.integer("decoder-first-pipeline-num-layers", 0, maxStages);
  recipe.lastStageLayers = flags.integer("decoder-last-pipeline-num-layers", 0, maxStages);
  recipe.microBatchGroup =
      flags.integer("microbatch-group-size-per-virtual-pipeline-stage", 1, maxCount);
  recipe.countsEmbeddingAsLayer = flags.isOn("account-for-embedding-in-pipeline-split");
  recipe.countsLossAsLayer = flags.isOn("account-for-loss-in-pipeline-split");

  constexpr StringRef chunkFlag = "num-layers-per-virtual-pipeline-stage";
  if (const std::optional<int64_t> chunk = flags.integer(chunkFlag, 1, maxStages);
      chunk && layers > 0) {
    const int64_t slots =
        layers + (recipe.countsEmbeddingAsLayer ? 1 : 0) + (recipe.countsLossAsLayer ? 1 : 0);
    if (slots % (recipe.pp * *chunk) == 0)
      recipe.vpp = slots / (recipe.pp * *chunk);
    else if (!flags.isOverridden(chunkFlag))
      throw flags.error(chunkFlag, concat("does not divide ", slots, " layers over pp=", recipe.pp,
                                          "; use a divisor of a stage's layers"));
  }
  if (const std::optional<std::string> layout = flags.words("pipeline-model-parallel-layout"))
    readPipelineLayout(flags, *layout, recipe);
  recipe.overlapsPipeline = !flags.isOn("no-overlap-p2p-communication");
}

void readLayout(Flags &flags, Recipe &recipe) {
  recipe.tp = readRanks(flags, "tensor-model-parallel-size").value_or(1);
  recipe.cp = readRanks(flags, "context-parallel-size").value_or(1);
  recipe.ep = readRanks(flags, "expert-model-parallel-size").value_or(1);
  recipe.expertTp = readRanks(flags, "expert-tensor-parallel-size");
  recipe.isSequenceParallel = flags.isOn("sequence-parallel") || recipe.tp == 1;
  expectOneOf(flags, "cp-comm-type", {"p2p", "a2a"}, "counted as p2p");
  if (llvm::equal(flags.items("cp-comm-type"), std::array{"a2a"}))
    recipe.contextExchange = ContextExchange::AllToAll;

  recipe.overlapsExperts = flags.isOn("overlap-moe-expert-parallel-comm");
  if (flags.isOn("tp-comm-overlap")) {
    if (!flags.isOn("sequence-parallel") && !flags.isOverridden("sequence-parallel") &&
        !flags.isOverridden("tp-comm-overlap"))
      throw flags.error("tp-comm-overlap", "needs --sequence-parallel, as Megatron asserts; add "
                                           "that, or remove this");
    recipe.overlap = Overlap::Userbuffers;
  }
  flags.reject("tp-comm-overlap-cfg", "the file is not read");
}

void readDataParallel(Flags &flags, Recipe &recipe) {
  recipe.sharding = flags.isOn("use-distributed-optimizer") ? Sharding::Zero1 : Sharding::None;
  const std::optional<std::string> strategy =
      flags.choice("data-parallel-sharding-strategy",
                   {"no_shard", "optim", "optim_grads", "optim_grads_params"});
  const bool isTorchFsdp = flags.isOn("use-torch-fsdp2");
  const bool isCustomFsdp = flags.isOn("use-custom-fsdp");
  if (flags.isOn("use-megatron-fsdp") || isCustomFsdp) {
    if (strategy != "no_shard")
      recipe.sharding = strategy.value_or("optim_grads_params") == "optim_grads_params"
                            ? Sharding::Fsdp
                            : Sharding::Zero1;
    if (strategy == "optim_grads")
      flags.reject("data-parallel-sharding-strategy", "counted as optim", {.maySaveMemory = true});
  }
  // Megatron-DeepSpeed's.
  if (const int64_t stage = flags.integer("zero-stage", 0, 3).value_or(0); stage > 0)
    recipe.sharding = stage == 3 ? Sharding::Fsdp : Sharding::Zero1;
  if (flags.word("zero-stage") == "2")
    flags.reject("zero-stage", "counted as 1", {.maySaveMemory = true});
  if (isTorchFsdp)
    recipe.sharding = Sharding::Fsdp;

  const bool overlapsGradients = flags.isOn("overlap-grad-reduce");
  const bool overlapsWeights = flags.isOn("overlap-param-gather");
  recipe.overlapsDataParallel = overlapsGradients || recipe.sharding == Sharding::Fsdp;
  if (recipe.sharding == Sharding::Zero1 && overlapsGradients != overlapsWeights)
    flags.reject(overlapsGradients ? "overlap-grad-reduce" : "overlap-param-gather",
                 overlapsGradients ? "counted with --overlap-param-gather"
                                   : "it needs --overlap-grad-reduce");
}

void readFp4(Flags &flags, Recipe &recipe) {
  const bool gathersInFp4 = flags.isOn("fp4-param-gather");
  const auto scaling = flags.choice("fp4-recipe", {"nvfp4", "custom"});
  if (!flags.choice("fp4-format", {"e2m1", "nvfp4"}))
    return;
  if (recipe.precision == Precision::Fp8 && !flags.isOverridden("fp4-format"))
    throw flags.error("fp4-format", "contradicts --fp8-format; keep one of them");
  recipe.precision = Precision::Fp4;
  recipe.hasFp8Parameters = gathersInFp4;
  if (scaling == "custom")
    flags.reject("fp4-recipe", "counted as nvfp4", {.mayChangeTime = true});
}

void readPrecision(Flags &flags, MegatronJob &job) {
  Recipe &recipe = job.recipe;
  const bool isFp16 = flags.isOn("fp16");
  const bool isBf16 = flags.isOn("bf16");
  if (isFp16 && isBf16 && !flags.isOverridden("fp16"))
    throw flags.error("fp16", "contradicts --bf16; keep one of them");
  if (!isFp16 && !isBf16 && !flags.isOverridden("bf16"))
    job.unmodelled.push_back(
        {.setting = "f32, which Megatron runs without --bf16 or --fp16 (counted as bf16)",
         .mayAddMemory = true,
         .mayChangeTime = true});
  recipe.precision = isFp16 ? Precision::Fp16 : Precision::Bf16;
  const bool gathersInFp8 = flags.isOn("fp8-param-gather");
  const auto scaling =
      flags.choice("fp8-recipe", {"delayed", "tensorwise", "blockwise", "mxfp8", "custom"});
  if (flags.choice("fp8-format", {"e4m3", "hybrid"})) {
    recipe.precision = Precision::Fp8;
    recipe.hasFp8Parameters = gathersInFp8;
    if (scaling == "custom")
      flags.reject("fp8-recipe", "counted as delayed", {.mayChangeTime = true});
    else if (scaling)
      recipe.fp8Recipe =
          static_cast<Fp8Recipe>(llvm::find(fp8RecipeNames, *scaling) - fp8RecipeNames.begin());
  }
  readFp4(flags, recipe);
  const bool reducesInBf16 = flags.isOn("grad-reduce-in-bf16");
  const bool accumulatesInF32 = flags.isOn("accumulate-allreduce-grads-in-fp32");
  const bool hasBf16Gradients =
      StringRef(flags.word("main-grads-dtype").value_or("")).ends_with("16");
  recipe.hasF32Gradients = isFp16 ? accumulatesInF32 : !reducesInBf16 && !hasBf16Gradients;
}

void readOptimizer(Flags &flags, Recipe &recipe) {
  expectOneOf(flags, "optimizer", {"adam", "adamw", "AdamW"}, "counted as adam",
              {.maySaveMemory = true, .mayChangeTime = true});
  const double share = flags.share("optimizer-offload-fraction").value_or(1);
  recipe.optimizerOffload = flags.isOn("optimizer-cpu-offload") ? share : 0;
  const auto isNarrow = [&](StringRef name) {
    return !StringRef(flags.word(name).value_or("fp32")).ends_with("32");
  };
  const bool narrowsFirst = isNarrow("exp-avg-dtype");
  const bool narrowsSecond = isNarrow("exp-avg-sq-dtype");
  if (!flags.isOn("use-precision-aware-optimizer"))
    return;
  recipe.hasF32Moments = !narrowsFirst || !narrowsSecond;
  if (narrowsFirst != narrowsSecond)
    flags.reject(narrowsFirst ? "exp-avg-dtype" : "exp-avg-sq-dtype", "counted as fp32",
                 {.maySaveMemory = true});
  else if (recipe.hasF32Moments && recipe.optimizerOffload == 0)
    flags.reject("use-precision-aware-optimizer");
}

void readLora(Flags &flags, Recipe &recipe) {
  const std::optional<std::string> tuner = flags.word("tuner-type");
  const int64_t rank = flags.integer("lora-rank", 0, maxLoraRank).value_or(0);
  const std::vector<std::string> targets = flags.items("target-modules");
  if (rank == 0 || tuner == "full" || tuner == "none")
    return;
  if (tuner && !tuner->starts_with("lora"))
    flags.reject("tuner-type", "counted as lora", {.maySaveMemory = true, .mayAddMemory = true});
  const auto names = [&](std::initializer_list<StringRef> parts) {
    return targets.empty() || llvm::any_of(targets, [&](StringRef target) {
             return target.starts_with("all") ||
                    llvm::any_of(parts, [&](StringRef part) { return target.contains(part); });
           });
  };
  recipe.lora = {rank, names({"qkv", "linear_proj", "attention", "q_proj", "v_proj", "o_proj"}),
                 names({"fc1", "fc2", "mlp", "gate_proj", "up_proj", "down_proj"})};
  if (!recipe.lora->adaptsAttention && !recipe.lora->adaptsMlp) {
    recipe.lora = {rank};
    flags.reject("target-modules", "counted as every linear");
  }
}

void readRecomputedModules(Flags &flags, Recipe &recipe) {
  const std::vector<std::string> items = flags.items("recompute-modules");
  if (items.empty() || recipe.recompute != Recompute::Selective)
    return;
  for (const auto &[name, member] : recomputedModuleNames)
    recipe.recomputedModules.*member = llvm::is_contained(items, name);
  for (const std::string &item : items)
    if (!llvm::is_contained(llvm::make_first_range(recomputedModuleNames), item))
      flags.reject("recompute-modules", "counted without " + item, {.maySaveMemory = true});
}

void readRecompute(Flags &flags, int64_t layers, Recipe &recipe) {
  const auto granularity = flags.choice("recompute-granularity", {"full", "selective", "none"});
  const auto method = flags.choice("recompute-method", {"uniform", "block"});
  const int64_t count = flags.integer("recompute-num-layers", 0, maxStages).value_or(1);
  // Older releases call full recompute so.
  const bool checkpoints = flags.isOn("checkpoint-activations");
  if (flags.isOn("recompute-activations") || granularity == "selective")
    recipe.recompute = Recompute::Selective;
  else if (granularity == "full" || checkpoints)
    recipe.recompute = Recompute::Full;
  readRecomputedModules(flags, recipe);
  if (flags.isOn("moe-layer-recompute") && recipe.recompute != Recompute::Full) {
    recipe.recomputedModules.coreAttention &= recipe.recompute == Recompute::Selective;
    recipe.recomputedModules.expertLayer = true;
    recipe.recompute = Recompute::Selective;
  }
  if (recipe.recompute != Recompute::Full)
    return;
  if (method == "block" && (layers == 0 || count < layers))
    recipe.recomputedLayers = count;
  else if (method != "block" && count > 1)
    flags.reject("recompute-num-layers", "counted as every layer on its own",
                 {.maySaveMemory = true, .mayAddMemory = true});
}

void readActivationOffload(Flags &flags, Recipe &recipe) {
  // A config has switches for this besides the count, and Megatron's command line has none.
  const auto allows = [&](StringRef name) { return !flags.has(name) || flags.isOn(name); };
  const int64_t layers = flags.integer("cpu-offloading-num-layers", 0, maxStages).value_or(0);
  const bool movesActivations = allows("cpu-offloading-activations");
  if (allows("cpu-offloading") && movesActivations)
    recipe.offloadedLayers = layers;
  const std::vector<std::string> items = flags.items("offload-modules");
  if (!flags.isOn("fine-grained-activation-offloading"))
    return;
  for (const auto &[name, member] : offloadedModuleNames)
    recipe.offloadedModules.*member = llvm::is_contained(items, name);
  for (const std::string &item : items)
    if (!llvm::is_contained(llvm::make_first_range(offloadedModuleNames), item))
      flags.reject("offload-modules", "counted without " + item,
                   {.maySaveMemory = true, .mayChangeTime = true});
}

void readKernels(Flags &flags, const ModelSpec *model, Recipe &recipe) {
  const std::optional<std::string> backend = flags.word("attention-backend");
  recipe.hasUnfusedAttention = backend == "unfused" || backend == "local";
  expectOneOf(flags, "transformer-impl", {"transformer_engine"}, "counted as transformer_engine",
              {.mayAddMemory = true, .mayChangeTime = true});
  expectOneOf(flags, "task-type", {"causal_lm"}, "counted as causal_lm",
              {.maySaveMemory = true, .mayChangeTime = true});
  recipe.usesCudaGraphs = flags.isOn("cuda-graph-impl");
  for (const StringRef older : {"enable-cuda-graph", "external-cuda-graph"})
    recipe.usesCudaGraphs |= flags.isOn(older);
  recipe.predictionLayers = flags.integer("mtp-num-layers", 0, 16).value_or(0);
  if (model == nullptr || model->experts)
    expectOneOf(flags, "moe-token-dispatcher-type", {"alltoall"}, "counted as alltoall");
}

/// ms-swift and verl name a checkpoint where Megatron lists the sizes.
std::optional<ModelSpec> readNamedModel(Flags &flags, MegatronJob &job) {
  const std::optional<std::string> name =
      flags.isKnown("model") ? flags.word("model") : std::nullopt;
  if (!name)
    return std::nullopt;
  try {
    ModelSpec model = loadModelSpec(*name);
    job.assumptions.push_back(concat(Setting{.values = {*name}}.spell(), " is the model ",
                                     model.name, " (naming a config.json sets it)"));
    return model;
  } catch (const Error &) {
    throw flags.error(
        "model",
        "is no built-in model and no config that tpo reads; name its config.json before the flags");
  }
}

void readJob(Flags &flags, const ModelSpec *model, MegatronJob &job) {
  if (model != nullptr)
    compareModel(flags, *model);
  else
    job.model = readModel(flags, job.assumptions);
  if (model == nullptr && !job.model)
    job.model = readNamedModel(flags, job);
  if (job.model)
    model = &*job.model;
  const int64_t layers = model != nullptr ? std::ssize(model->layers) : 0;
  readLauncher(flags, job);
  readBatch(flags, job);
  readLayout(flags, job.recipe);
  readPipeline(flags, layers, job.recipe);
  readDataParallel(flags, job.recipe);
  readPrecision(flags, job);
  readOptimizer(flags, job.recipe);
  readLora(flags, job.recipe);
  readRecompute(flags, layers, job.recipe);
  readActivationOffload(flags, job.recipe);
  readKernels(flags, model, job.recipe);
}

} // namespace

MegatronJob readMegatronArgs(std::string_view text, const ModelSpec *model,
                             const MegatronOverrides &overrides) {
  Settings settings = readSettings(text, overrides.scriptArguments);
  if (!overrides.flags.empty()) {
    try {
      llvm::append_range(settings.list, readSettings(overrides.flags).list);
    } catch (const Error &error) {
      throw Error(error.kind(), "--megatron-flags: ", error.what());
    }
  }
  MegatronJob job{.assumptions = std::move(settings.assumptions)};
  if (settings.dialect == Dialect::Swift || settings.dialect == Dialect::Nemo)
    job.stack = settings.dialect == Dialect::Swift ? "ms-swift" : "nemo";
  Flags flags(settings.list, overrides);
  const StringRef otherRemedy =
      settings.lacksArguments ? ", or the script's own arguments with --script-args" : "";
  try {
    readJob(flags, model, job);
  } catch (const Error &) {
    // The complaint may only follow from a value that is not known.
    flags.requireAnswers(otherRemedy);
    throw;
  }
  flags.requireAnswers(otherRemedy);
  const std::vector<Unmodelled> rejected = flags.listNotModelled();
  job.unmodelled.insert(job.unmodelled.begin(), rejected.begin(), rejected.end());
  llvm::append_range(job.unmodelled, settings.unmodelled);
  if (settings.hasShorterSamples && !overrides.given.contains("seq"))
    job.unmodelled.push_back(
        {.setting = "the samples' real length (counted as their limit; --seq sets it)",
         .maySaveMemory = true,
         .mayChangeTime = true});
  return job;
}

MegatronJob loadMegatronArgs(const std::string &path, const ModelSpec *model,
                             const MegatronOverrides &overrides) {
  const bool isStdin = path == "-";
  const std::string text =
      readTextFile(isStdin ? "/dev/stdin" : path, maxTextBytes, "Megatron arguments");
  try {
    MegatronJob job = readMegatronArgs(text, model, overrides);
    if (job.model && job.model->family == "megatron" && !isStdin)
      job.model->name = llvm::sys::path::stem(path);
    return job;
  } catch (const Error &error) {
    throw Error(error.kind(), isStdin ? "<stdin>" : path, ": ", error.what());
  }
}

} // namespace tpo::advisor
