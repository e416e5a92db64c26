#include "JobOptions.h"

#include "llvm/ADT/StringExtras.h"

namespace cl = llvm::cl;

namespace tpo {
namespace {

using namespace advisor;

constexpr int64_t mostGpus = 1 << 20;
constexpr int64_t mostSequences = 1 << 24;
constexpr int64_t mostSequenceTokens = 1 << 24;
constexpr int64_t mostLayers = 1 << 16;
constexpr double mostTotalTokens = 1e16;

TextOption option(cl::SubCommand &command, llvm::StringRef name, llvm::StringRef value,
                  llvm::StringRef description) {
  return TextOption(name, cl::sub(command), cl::value_desc(value), cl::desc(description));
}

void require(const TextOption &option, const char *example, bool isKnown = false) {
  if (!isKnown && !isGiven(option))
    refuse("--", option.ArgStr.str(), " is missing; give it, as in --", option.ArgStr.str(), " ",
           example);
}

template <typename Count>
void readSize(const TextOption &option, Count &target, int64_t most, int64_t least = 1) {
  if (isGiven(option))
    target = parseSize(option, least, most);
}

template <typename Value>
void readChoice(const TextOption &option, Value &target, llvm::ArrayRef<const char *> names) {
  if (isGiven(option))
    target = parseChoice<Value>(option, names);
}

/// "none" lists no module.
void readModules(const TextOption &option, auto &modules, const auto &table) {
  if (!isGiven(option))
    return;
  for (const auto &[name, member] : table)
    modules.*member = false;
  if (option == "none")
    return;
  std::vector<llvm::StringRef> names;
  llvm::append_range(names, llvm::make_first_range(table));
  for (const llvm::StringRef name : llvm::split(option, ',')) {
    const auto found = llvm::find(names, name.trim());
    if (found == names.end())
      refuse("--", option.ArgStr.str(), " cannot hold '", name.str(), "'; use some of ",
             llvm::join(names, ","));
    modules.*table[found - names.begin()].second = true;
  }
}

} // namespace

JobOptions::JobOptions(cl::SubCommand &in)
    : model(cl::Positional, cl::sub(in), cl::desc("<config.json, its folder, or a built-in name>")),
      megatronArgs(option(in, "megatron-args", "FILE",
                          "Read the job from these arguments; flags override them")),
      cluster(option(in, "cluster", "C", "A built-in profile or a YAML file")),
      gpus(option(in, "gpus", "N", "All the GPUs of the job")),
      gpusPerNode(option(in, "gpus-per-node", "N", "Default the profile's")),
      stack(option(
          in, "stack", "S",
          "The framework: a built-in name or a YAML file (default megatron; for inference, tpo)")),
      mode(option(in, "mode", "MODE", "train (default), prefill or decode")),
      sequence(option(in, "seq", "N", "Tokens in a sequence; for decoding, those in its cache")),
      microBatch(option(in, "mbs", "N", "Sequences in a micro-batch")),
      globalBatch(option(in, "gbs", "N", "Sequences in a step, on all GPUs")),
      lengthsFile(option(in, "lengths-file", "FILE",
                         "The documents' real lengths: a column, a list or a .npy file")),
      packing(
          option(in, "packing", "HOW", "Whether those are packed (default) or padded to --seq")),
      totalTokens(option(in, "total-tokens", "N", "Also give the days for so many, such as 25B")),
      tp(option(in, "tp", "N", "Tensor-parallel ranks")),
      pp(option(in, "pp", "N", "Pipeline stages")),
      vpp(option(in, "vpp", "N", "Interleaved chunks on each stage")),
      cp(option(in, "cp", "N", "Context-parallel ranks")),
      ep(option(in, "ep", "N", "Expert-parallel ranks")),
      expertTp(option(in, "expert-tp", "N", "TP inside experts (default tp if that fits, else 1)")),
      firstStageLayers(option(in, "first-stage-layers", "N", "For an uneven pipeline")),
      lastStageLayers(option(in, "last-stage-layers", "N", "For an uneven pipeline")),
      sharding(option(in, "sharding", "KIND", "none (DDP), zero1 (default) or fsdp")),
      recompute(option(in, "recompute", "KIND", "none (default), selective or full")),
      precision(option(in, "precision", "TYPE", "bf16 (default), fp16, fp8 or fp4")),
      gradients(option(in, "gradients", "TYPE", "They are reduced in f32 (default) or bf16")),
      sequenceParallel(option(in, "sequence-parallel", "on|off", "Default on")),
      contextExchange(option(in, "cp-exchange", "KIND", "ring (default) or all-to-all")),
      overlap(option(in, "overlap", "METHOD",
                     "off (default), userbuffers, async-tp or tpo; or ep, for --ep-overlap on")),
      dpOverlap(option(in, "dp-overlap", "on|off", "Hide data-parallel collectives (default on)")),
      ppOverlap(option(in, "pp-overlap", "on|off", "Hide sends between stages (default on)")),
      epOverlap(option(in, "ep-overlap", "on|off", "Hide the experts' traffic (default off)")),
      chunkLayers(option(in, "chunk-layers", "N,...", "The layers of each of the pp x vpp chunks")),
      microBatchGroup(option(in, "micro-batch-group", "N",
                             "Micro-batches that pass an interleaved chunk in a row (default pp)")),
      recomputeModules(option(in, "recompute-modules", "A,...",
                              "What selective recompute covers (default core_attn)")),
      recomputeLayers(option(in, "recompute-layers", "N",
                             "Full recompute covers only so many layers of each chunk")),
      fp8Recipe(option(in, "fp8-recipe", "NAME",
                       "delayed (default), tensorwise, rowwise, blockwise or mxfp8")),
      fp8Parameters(option(in, "fp8-parameters", "on|off",
                           "Keep and gather the weights in FP8 or FP4 (default on)")),
      moments(option(in, "moments", "TYPE", "Adam keeps them in f32 (default) or bf16")),
      attention(option(in, "attention", "KIND", "fused (default) or unfused")),
      cudaGraphs(option(in, "cuda-graphs", "on|off", "Replay layers from graphs (default off)")),
      mtpLayers(
          option(in, "mtp-layers", "N", "Multi-token prediction layers to train (default 0)")),
      weights(option(in, "weights", "FORMAT",
                     "bf16, fp8, int8, mxfp4, nvfp4 or int4 (default the checkpoint's)")),
      loraRank(option(in, "lora-rank", "N", "Freeze the model and train LoRA; 0 for none")),
      loraTargets(option(in, "lora-targets", "WHICH", "all (default), attention or mlp")),
      optimizerOffload("optimizer-offload", cl::sub(in), cl::ValueOptional, cl::value_desc("SHARE"),
                       cl::desc("Move the optimizer, or this share of it, to the CPU")),
      offloadModules(option(in, "offload-modules", "A,...",
                            "Keep these modules' inputs in the CPU's memory (default none)")),
      offloadLayers(option(in, "offload-layers", "N",
                           "Keep all activations of so many layers of each chunk there")),
      megatronFlags(option(in, "megatron-flags", "'FLAGS'",
                           "Megatron's flags, to count after those of --megatron-args")),
      scriptArgs(option(in, "script-args", "'WORDS'",
                        "What that script is started with: any NAME=VALUE, then its arguments")),
      lengthsColumn(option(in, "lengths-column", "NAME",
                           "The column of --lengths-file, if several could be meant")),
      links(in), command(in) {}

MegatronOverrides JobOptions::readOverrides() const {
  MegatronOverrides overrides{.flags = megatronFlags, .scriptArguments = scriptArgs};
  for (const auto &[name, each] : command.OptionsMap)
    if (isGiven(*each))
      overrides.given[name.str()] = std::nullopt;
  for (const TextOption *size : {&tp, &pp, &sequence})
    if (isGiven(*size))
      overrides.given[size->ArgStr.str()] =
          parseSize(*size, 1, size == &sequence ? mostSequenceTokens : mostGpus);
  return overrides;
}

MegatronJob JobOptions::readModel() const {
  for (const TextOption *option : {&megatronFlags, &scriptArgs})
    if (isGiven(*option) && !isGiven(megatronArgs))
      refuse("--", option->ArgStr.str(),
             " adds to a file of arguments; give that with --megatron-args");
  std::optional<ModelSpec> named;
  if (!model.empty())
    named = loadModelSpec(model);
  MegatronJob pasted;
  if (isGiven(megatronArgs))
    pasted = loadMegatronArgs(megatronArgs, named ? &*named : nullptr, readOverrides());
  if (named)
    pasted.model = std::move(named);
  if (!pasted.model)
    refuse(isGiven(megatronArgs) ? "the arguments lack the model's sizes" : "no model was given",
           "; name a config.json, its folder or a built-in model");
  return pasted;
}

void JobOptions::readCluster(Job &job, std::optional<int64_t> hostGpus) const {
  require(cluster, "h100-sxm");
  job.cluster = requireCluster(cluster);
  const network::Topology changed = links.topologyOf(job.cluster);
  std::optional<int64_t> nodeGpus;
  readSize(gpusPerNode, nodeGpus, 1024);
  placeOnLinks(job, changed, hostGpus, nodeGpus);
}

void JobOptions::readStages(Recipe &recipe) const {
  const int64_t chunks = recipe.pp * recipe.vpp;
  readSize(pp, recipe.pp, mostGpus);
  readSize(vpp, recipe.vpp, mostLayers);
  readSize(firstStageLayers, recipe.firstStageLayers, mostLayers, 0);
  readSize(lastStageLayers, recipe.lastStageLayers, mostLayers, 0);
  readSize(microBatchGroup, recipe.microBatchGroup, mostSequences);
  if (recipe.pp * recipe.vpp != chunks || isGiven(firstStageLayers) || isGiven(lastStageLayers))
    recipe.chunkLayers.clear();
  if (!isGiven(chunkLayers))
    return;
  recipe.chunkLayers = parseCounts(chunkLayers, 0, mostLayers);
  if (!isGiven(vpp))
    recipe.vpp = std::max<int64_t>(std::ssize(recipe.chunkLayers) / recipe.pp, 1);
}

void JobOptions::readOverlap(Recipe &recipe) const {
  if (isGiven(overlap)) {
    std::vector<const char *> names(overlapNames.begin(), overlapNames.end());
    names.push_back("ep");
    if (const size_t choice = findChoice(overlap, names); choice < overlapNames.size())
      recipe.overlap = static_cast<Overlap>(choice);
    else
      recipe.overlapsExperts = true;
  }
  readChoice(dpOverlap, recipe.overlapsDataParallel, {"off", "on"});
  readChoice(ppOverlap, recipe.overlapsPipeline, {"off", "on"});
  readChoice(epOverlap, recipe.overlapsExperts, {"off", "on"});
}

void JobOptions::readTuning(Recipe &recipe) const {
  if (isGiven(optimizerOffload))
    recipe.optimizerOffload = optimizerOffload.empty() ? 1 : parseAmount(optimizerOffload, 0, 1);
  Lora lora = recipe.lora.value_or(Lora());
  readSize(loraRank, lora.rank, mostLayers, 0);
  if (isGiven(loraTargets)) {
    if (lora.rank == 0)
      refuse("--lora-targets needs a rank; add one, as in --lora-rank 8");
    const size_t choice = findChoice(loraTargets, {"attention", "mlp", "all"});
    lora.adaptsAttention = choice != 1;
    lora.adaptsMlp = choice != 0;
  }
  recipe.lora = lora.rank > 0 ? std::optional(lora) : std::nullopt;
}

void JobOptions::readRecipe(Recipe &recipe) const {
  readSize(tp, recipe.tp, mostGpus);
  readSize(cp, recipe.cp, mostGpus);
  readSize(ep, recipe.ep, mostGpus);
  readSize(expertTp, recipe.expertTp, mostGpus);
  readSize(microBatch, recipe.microBatch, mostSequences);
  readSize(globalBatch, recipe.globalBatch, mostSequences);
  readChoice(sharding, recipe.sharding, shardingNames);
  readChoice(recompute, recipe.recompute, recomputeNames);
  readChoice(precision, recipe.precision, precisionNames);
  readChoice(contextExchange, recipe.contextExchange, contextExchangeNames);
  readChoice(gradients, recipe.hasF32Gradients, {"bf16", "f32"});
  readChoice(sequenceParallel, recipe.isSequenceParallel, {"off", "on"});
  readChoice(fp8Recipe, recipe.fp8Recipe, fp8RecipeNames);
  readChoice(fp8Parameters, recipe.hasFp8Parameters, {"off", "on"});
  readChoice(moments, recipe.hasF32Moments, {"bf16", "f32"});
  readChoice(attention, recipe.hasUnfusedAttention, {"fused", "unfused"});
  readChoice(cudaGraphs, recipe.usesCudaGraphs, {"off", "on"});
  readSize(mtpLayers, recipe.predictionLayers, 16, 0);
  // --recompute full means every layer, whatever a script said.
  if (isGiven(recompute))
    recipe.recomputedLayers.reset();
  readSize(recomputeLayers, recipe.recomputedLayers, mostLayers, 0);
  readModules(recomputeModules, recipe.recomputedModules, recomputedModuleNames);
  readModules(offloadModules, recipe.offloadedModules, offloadedModuleNames);
  readSize(offloadLayers, recipe.offloadedLayers, mostLayers, 0);
  readStages(recipe);
  readOverlap(recipe);
  readTuning(recipe);

  if (isGiven(fp8Recipe) && !isGiven(precision))
    recipe.precision = Precision::Fp8;
  if (isGiven(recomputeModules) && !isGiven(recompute))
    recipe.recompute = Recompute::Selective;
  if (isGiven(recomputeLayers) && !isGiven(recompute))
    recipe.recompute = Recompute::Full;
}

void JobOptions::forgetPastedLayout(Recipe &recipe) const {
  // These belong to one layout, and a search would hold all the others to them.
  recipe.vpp = 1;
  recipe.expertTp = recipe.firstStageLayers = recipe.lastStageLayers = std::nullopt;
  recipe.microBatchGroup.reset();
  recipe.chunkLayers.clear();
  recipe.isSequenceParallel = true;
  readRecipe(recipe);
}

void JobOptions::readLengths(JobRequest &request) const {
  readChoice(packing, request.job.packing, packingNames);
  if (!isGiven(lengthsFile)) {
    if (isGiven(lengthsColumn))
      refuse("--lengths-column names a column of a file; give that with --lengths-file");
    if (isGiven(packing))
      request.notes.emplace_back(
          "--packing changes nothing without --lengths-file: each document fills its sequence.");
    return;
  }
  loadLengths(request, lengthsFile, lengthsColumn);
}

void JobOptions::refuseTrainingFlags() const {
  for (const TextOption *option :
       {&sharding, &recompute, &gradients, &dpOverlap, &ppOverlap, &epOverlap, &vpp,
        &recomputeModules, &recomputeLayers, &moments, &mtpLayers, &loraRank, &optimizerOffload,
        &offloadModules, &offloadLayers})
    if (isGiven(*option))
      refuse("--", option->ArgStr.str(),
             " is only for training; leave it out, or use --mode train");
}

void JobOptions::assumeDefaults(Job &job, bool isSearch) const {
  std::vector<std::string> defaults;
  const auto add = [&](const TextOption &option, llvm::StringRef value) {
    if (!isGiven(option))
      defaults.push_back(concat("--", option.ArgStr.str(), " ", value.str()));
  };
  add(stack, job.stack.name);
  // A file of arguments has its own framework's defaults, and a search chooses.
  if (!isGiven(megatronArgs)) {
    if (!isGiven(fp8Recipe))
      add(precision, toString(job.recipe.precision));
    if (job.mode == Mode::Train && !isSearch) {
      add(sharding, toString(job.recipe.sharding));
      if (job.recipe.recompute == Recompute::None)
        add(recompute, toString(job.recipe.recompute));
    }
  }
  if (!defaults.empty())
    job.assumptions.push_back("the job runs with " + llvm::join(defaults, " "));
}

JobRequest JobOptions::read(bool isSearch) const {
  JobRequest request;
  Job &job = request.job;
  readChoice(mode, job.mode, modeNames);
  const bool isTraining = job.mode == Mode::Train;
  if (!isTraining)
    refuseTrainingFlags();
  if (isGiven(totalTokens))
    request.totalTokens = parseAmount(totalTokens, 1, mostTotalTokens);

  MegatronJob pasted = readModel();
  job.model = std::move(*pasted.model);
  job.recipe = pasted.recipe;
  job.assumptions = std::move(pasted.assumptions);
  job.unmodelled = std::move(pasted.unmodelled);
  job.gpus = pasted.gpus.value_or(1);
  job.sequenceTokens = pasted.sequenceTokens.value_or(1);
  readSize(gpus, job.gpus, mostGpus);
  readSize(sequence, job.sequenceTokens, mostSequenceTokens);
  readRecipe(job.recipe);
  request.asGiven = job.recipe;
  request.isFromScript = isGiven(megatronArgs);
  if (isGiven(weights))
    job.model.quantization = {parseChoice<WeightFormat>(weights, weightFormatNames),
                              job.model.quantization.coversAttention, /*isGiven=*/true};
  if (isSearch && isGiven(megatronArgs))
    forgetPastedLayout(job.recipe);
  readCluster(job, pasted.gpusPerNode);
  const char *trainingStack = pasted.stack.empty() ? "megatron" : pasted.stack.c_str();
  job.stack = loadStack(isGiven(stack) ? stack.c_str() : (isTraining ? trainingStack : "tpo"));

  require(gpus, "8", pasted.gpus.has_value());
  require(sequence, "4096", pasted.sequenceTokens.has_value());
  require(microBatch, "1", isSearch || pasted.hasMicroBatch);
  // Inference runs one micro-batch unless told otherwise, and so does Megatron.
  const bool hasUsualBatch = !isSearch && (!isTraining || isGiven(megatronArgs));
  require(globalBatch, "128", hasUsualBatch || pasted.hasGlobalBatch);
  request.hasDefaultBatch = !isGiven(globalBatch) && !pasted.hasGlobalBatch;
  if (request.hasDefaultBatch)
    job.recipe.globalBatch =
        job.recipe.microBatch * std::max<int64_t>(1, dataParallelRanks(job, job.recipe));

  assumeDefaults(job, isSearch);
  if (isTraining && !isGiven(globalBatch) && !pasted.hasGlobalBatch)
    job.assumptions.emplace_back("a step is one micro-batch, as in Megatron (--gbs sets it)");
  readLengths(request);
  return request;
}

SearchSpace JobOptions::searchSpace() const {
  return {isGiven(tp),
          isGiven(pp),
          isGiven(vpp),
          isGiven(cp),
          isGiven(ep),
          isGiven(microBatch),
          isGiven(sharding),
          isGiven(recompute) || isGiven(recomputeModules) || isGiven(recomputeLayers)};
}

void JobOptions::protectInputs(const TextOption &output) const {
  for (const TextOption *input : {&model, &megatronArgs, &cluster, &stack, &lengthsFile})
    requireDistinct(output, *input);
}

} // namespace tpo
