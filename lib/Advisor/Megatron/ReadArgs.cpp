// A recipe from Megatron's flags, with Megatron's defaults.
#include "Patterns.h"
#include "ReadModel.h"
#include "plan/Files.h"
#include "tpo/Advisor/Megatron.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using llvm::StringRef;

namespace tpo::advisor {
namespace {

constexpr int64_t maxTextBytes = 1 << 20;
constexpr int64_t maxRanks = 1 << 20;
constexpr int64_t maxStages = 1024;

std::optional<int64_t> readRanks(Flags &flags, StringRef name) {
  return flags.integer(name, 1, maxRanks);
}

/// Rejects a flag whose value is not among those that the estimate assumes.
void expectOneOf(Flags &flags, StringRef name, llvm::ArrayRef<StringRef> modelled,
                 const char *instead = "") {
  if (!flags.isKnown(name) || !llvm::is_contained(modelled, flags.words(name)))
    flags.reject(name, instead);
}

void readLauncher(Flags &flags, MegatronJob &job) {
  // A scheduler often supplies these, and then the caller has to.
  const auto readIfGiven = [&](StringRef name) -> std::optional<int64_t> {
    if (flags.isKnown(name) && llvm::all_of(flags.word(name).value_or(""), llvm::isDigit))
      return readRanks(flags, name);
    flags.reject(name, "not a known number");
    return std::nullopt;
  };
  job.gpusPerNode = readIfGiven("nproc-per-node");
  const std::optional<int64_t> nodes = readIfGiven("nnodes");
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
  std::vector<int64_t> stages(recipe.pp);
  std::vector<int64_t> counts;
  for (auto [index, chunk] : llvm::enumerate(chunks))
    stages[index % stages.size()] += counts.emplace_back(std::ranges::count(chunk, 't'));
  const int64_t layers = std::ranges::count(*letters, 't');
  if (llvm::all_equal(stages) || counts == layersByChunk(layers, recipe))
    return;
  recipe.firstStageLayers = stages.front();
  recipe.lastStageLayers = stages.back();
  const llvm::ArrayRef<int64_t> middle = llvm::ArrayRef(stages).drop_front().drop_back();
  if (!middle.empty() && *llvm::max_element(middle) - *llvm::min_element(middle) > 1)
    flags.reject(name, "its middle stages count as even");
}

/// `layers` is 0 if the depth is not known.
void readPipeline(Flags &flags, int64_t layers, Recipe &recipe) {
  recipe.pp = flags.integer("pipeline-model-parallel-size", 1, maxStages).value_or(1);
  recipe.vpp = flags.integer("num-virtual-stages-per-pipeline-rank", 1, maxStages).value_or(1);
  recipe.firstStageLayers = flags.integer("decoder-first-pipeline-num-layers", 0, maxStages);
  recipe.lastStageLayers = flags.integer("decoder-last-pipeline-num-layers", 0, maxStages);

  const int64_t embedding = flags.isOn("account-for-embedding-in-pipeline-split") ? 1 : 0;
  const int64_t loss = flags.isOn("account-for-loss-in-pipeline-split") ? 1 : 0;
  const int64_t slots = layers + embedding + loss;
  if (layers > 0 && recipe.pp > 1 && embedding + loss > 0) {
    recipe.firstStageLayers = std::max<int64_t>((slots / recipe.pp) - embedding, 0);
    recipe.lastStageLayers = std::max<int64_t>((slots / recipe.pp) - loss, 0);
  }
  constexpr StringRef chunkFlag = "num-layers-per-virtual-pipeline-stage";
  if (const std::optional<int64_t> chunk = flags.integer(chunkFlag, 1, maxStages);
      chunk && layers > 0) {
    if (slots % (recipe.pp * *chunk) != 0)
      throw flags.error(chunkFlag, concat("does not divide ", slots, " layers over pp=", recipe.pp,
                                          "; use a divisor of a stage's layers"));
    recipe.vpp = slots / (recipe.pp * *chunk);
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
  if (flags.words("cp-comm-type") == "a2a")
    recipe.contextExchange = ContextExchange::AllToAll;

  if (flags.isOn("tp-comm-overlap")) {
    if (!flags.isOn("sequence-parallel"))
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
    if (strategy == "optim_grads_params")
      recipe.sharding = Sharding::Fsdp;
    else if (strategy == "optim" || strategy == "optim_grads")
      recipe.sharding = Sharding::Zero1;
    if (strategy == "optim_grads")
      flags.reject("data-parallel-sharding-strategy", "counted as optim");
  }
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

void readPrecision(Flags &flags, MegatronJob &job) {
  Recipe &recipe = job.recipe;
  const bool isFp16 = flags.isOn("fp16");
  const bool isBf16 = flags.isOn("bf16");
  if (isFp16 && isBf16)
    throw flags.error("fp16", "contradicts --bf16; keep one of them");
  if (!isFp16 && !isBf16)
    job.notModelled.emplace_back(
        "f32, which Megatron runs without --bf16 or --fp16 (counted as bf16)");
  recipe.precision = isFp16 ? Precision::Fp16 : Precision::Bf16;
  if (flags.choice("fp8-format", {"e4m3", "hybrid"})) {
    recipe.precision = Precision::Fp8;
    if (!flags.isOn("fp8-param-gather"))
      flags.reject("fp8-format", "counted with --fp8-param-gather");
  }
  expectOneOf(flags, "fp8-recipe", {"delayed", "tensorwise"}, "counted as per-tensor scaling");
  const bool reducesInBf16 = flags.isOn("grad-reduce-in-bf16");
  recipe.hasF32Gradients =
      flags.isOn("accumulate-allreduce-grads-in-fp32") || (!isFp16 && !reducesInBf16);
}

void readRecompute(Flags &flags, int64_t layers, Recipe &recipe) {
  const auto granularity = flags.choice("recompute-granularity", {"full", "selective"});
  const auto method = flags.choice("recompute-method", {"uniform", "block"});
  const int64_t count = flags.integer("recompute-num-layers", 0, maxStages).value_or(1);
  if (flags.isOn("recompute-activations") || granularity == "selective")
    recipe.recompute = Recompute::Selective;
  else if (granularity == "full")
    recipe.recompute = Recompute::Full;
  expectOneOf(flags, "recompute-modules", {"core_attn"}, "counted as core_attn");
  const bool coversEachLayer =
      method == "block" ? count * recipe.pp * recipe.vpp >= layers : count == 1;
  if (recipe.recompute == Recompute::Full && !coversEachLayer)
    flags.reject("recompute-num-layers", "counted as every layer on its own");
}

} // namespace

MegatronJob readMegatronArgs(std::string_view text, const ModelSpec *model) {
  const Command command = readScript(text);
  Flags flags(command);
  if (flags.empty())
    throw Error(
        ErrorKind::InvalidArgument,
        "it holds no flags; give Megatron's arguments, as in --tensor-model-parallel-size 8");

  MegatronJob job;
  if (model != nullptr)
    compareModel(flags, *model);
  else
    job.model = readModel(flags, job.notModelled);
  if (job.model)
    model = &*job.model;
  const int64_t layers = model != nullptr ? std::ssize(model->layers) : 0;
  readLauncher(flags, job);
  readBatch(flags, job);
  readLayout(flags, job.recipe);
  readPipeline(flags, layers, job.recipe);
  readDataParallel(flags, job.recipe);
  readPrecision(flags, job);
  readRecompute(flags, layers, job.recipe);
  expectOneOf(flags, "moe-token-dispatcher-type", {"alltoall"}, "counted as alltoall");
  expectOneOf(flags, "optimizer", {"adam"}, "counted as adam");
  expectOneOf(flags, "transformer-impl", {"transformer_engine"});
  expectOneOf(flags, "attention-backend", {"auto", "fused", "flash"});

  const std::vector<std::string> rejected = flags.listNotModelled();
  job.notModelled.insert(job.notModelled.begin(), rejected.begin(), rejected.end());
  for (const std::string &unread : command.unread)
    job.notModelled.push_back(unread + " (not in the text)");
  return job;
}

MegatronJob loadMegatronArgs(const std::string &path, const ModelSpec *model) {
  const bool isStdin = path == "-";
  const std::string text =
      plan::readTextFile(isStdin ? "/dev/stdin" : path, maxTextBytes, "Megatron arguments");
  try {
    MegatronJob job = readMegatronArgs(text, model);
    if (job.model && !isStdin)
      job.model->name = llvm::sys::path::stem(path);
    return job;
  } catch (const Error &error) {
    throw Error(error.kind(), isStdin ? "<stdin>" : path, ": ", error.what());
  }
}

} // namespace tpo::advisor
