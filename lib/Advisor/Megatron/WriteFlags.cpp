#include "support/Error.h"
#include "tpo/Advisor/Megatron.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

namespace tpo::advisor {
namespace {

using Lines = std::vector<std::string>;

std::string quoteForShell(llvm::StringRef text) {
  const auto isPlain = [](char letter) {
    return llvm::isAlnum(letter) || llvm::StringRef("-_./").contains(letter);
  };
  if (llvm::all_of(text, isPlain))
    return text.str();
  return "'" + llvm::join(llvm::split(text, '\''), R"('\'')") + "'";
}

/// Megatron keeps weights in FP8, or FP4, only where it gathers them at all.
bool gathersInFp8(const Recipe &recipe) {
  return recipe.hasNarrowGemms() && recipe.hasFp8Parameters && recipe.sharding != Sharding::None;
}

/// What selective recompute covers, less what the model lacks, which Megatron would refuse.
RecomputedModules modulesOf(const Job &job, const Recipe &recipe) {
  if (recipe.recompute != Recompute::Selective)
    return {.coreAttention = false};
  RecomputedModules modules = recipe.recomputedModules;
  modules.latentUpProjections &= job.model.latent.has_value();
  if (!job.model.experts)
    modules.expertActivation = modules.sharedExperts = modules.expertLayer = false;
  return modules;
}

/// By the oldest flags that can say it.
void addStages(const Job &job, const Recipe &recipe, Lines &flags) {
  const std::vector<int64_t> chunks = layersByChunk(job, recipe);
  if (llvm::all_equal(chunks)) {
    if (recipe.vpp > 1)
      flags.push_back(concat("--num-layers-per-virtual-pipeline-stage ", chunks.front()));
  } else if (recipe.vpp == 1 && !llvm::is_contained(chunks, 0) &&
             llvm::all_equal(llvm::ArrayRef(chunks).drop_front().drop_back())) {
    flags.push_back(concat("--decoder-first-pipeline-num-layers ", chunks.front()));
    flags.push_back(concat("--decoder-last-pipeline-num-layers ", chunks.back()));
  } else {
    const auto spell = [](int64_t layers) { return layers == 0 ? "" : concat("t*", layers); };
    flags.push_back("--pipeline-model-parallel-layout " +
                    quoteForShell("E" + llvm::join(llvm::map_range(chunks, spell), "|") +
                                  std::string(recipe.predictionLayers, 'm') + "L"));
  }
  if (recipe.vpp > 1 && recipe.microBatchGroup)
    flags.push_back(
        concat("--microbatch-group-size-per-virtual-pipeline-stage ", *recipe.microBatchGroup));
  if (recipe.pp > 1 && !recipe.overlapsPipeline)
    flags.emplace_back("--no-overlap-p2p-communication");
}

void addLayout(const Job &job, const Recipe &recipe, Lines &flags) {
  flags.push_back(concat("--tensor-model-parallel-size ", recipe.tp));
  if (recipe.tp > 1 && recipe.isSequenceParallel)
    flags.emplace_back("--sequence-parallel");
  flags.push_back(concat("--pipeline-model-parallel-size ", recipe.pp));
  addStages(job, recipe, flags);
  if (recipe.cp > 1)
    flags.push_back(concat("--context-parallel-size ", recipe.cp));
  if (recipe.cp > 1 && recipe.contextExchange == ContextExchange::AllToAll)
    flags.emplace_back("--cp-comm-type a2a");
  if (!job.model.experts)
    return;
  flags.push_back(concat("--expert-model-parallel-size ", recipe.ep));
  flags.push_back(concat("--expert-tensor-parallel-size ", expertTpOf(job, recipe)));
  flags.emplace_back("--moe-token-dispatcher-type alltoall");
  flags.emplace_back("--moe-grouped-gemm");
  if (recipe.overlapsExperts)
    flags.emplace_back("--overlap-moe-expert-parallel-comm");
}

void addDataParallel(const Recipe &recipe, Lines &flags) {
  if (recipe.sharding != Sharding::None)
    flags.emplace_back("--use-distributed-optimizer");
  if (recipe.sharding == Sharding::Fsdp) {
    flags.emplace_back("--use-megatron-fsdp");
    flags.emplace_back("--data-parallel-sharding-strategy optim_grads_params");
    flags.emplace_back("--ckpt-format fsdp_dtensor");
  }
  if (recipe.overlapsDataParallel)
    flags.emplace_back("--overlap-grad-reduce");
  if (recipe.overlapsDataParallel && recipe.sharding != Sharding::None)
    flags.emplace_back("--overlap-param-gather");
}

void addArithmetic(const Recipe &recipe, Lines &flags) {
  const bool isFp16 = recipe.precision == Precision::Fp16;
  flags.emplace_back(isFp16 ? "--fp16" : "--bf16");
  if (recipe.precision == Precision::Fp8) {
    flags.emplace_back("--fp8-format hybrid");
    flags.push_back(concat("--fp8-recipe ", toString(recipe.fp8Recipe)));
  }
  const bool isFp4 = recipe.precision == Precision::Fp4;
  if (isFp4)
    flags.emplace_back("--fp4-format e2m1");
  if (gathersInFp8(recipe))
    flags.emplace_back(isFp4 ? "--fp4-param-gather" : "--fp8-param-gather");
  if (gathersInFp8(recipe) && !isFp4 && recipe.fp8Recipe == Fp8Recipe::Mx &&
      recipe.sharding != Sharding::Fsdp)
    flags.emplace_back("--reuse-grad-buf-for-mxfp8-param-ag");
  if (recipe.hasF32Gradients == isFp16)
    flags.emplace_back(isFp16 ? "--accumulate-allreduce-grads-in-fp32" : "--grad-reduce-in-bf16");
  if (recipe.hasUnfusedAttention)
    flags.emplace_back("--attention-backend unfused");
  if (recipe.predictionLayers > 0)
    flags.push_back(concat("--mtp-num-layers ", recipe.predictionLayers));
}

void addOptimizer(const Recipe &recipe, Lines &flags) {
  if (recipe.optimizerOffload > 0 || !recipe.hasF32Moments)
    flags.emplace_back("--use-precision-aware-optimizer");
  if (recipe.optimizerOffload > 0) {
    flags.emplace_back("--optimizer-cpu-offload");
    flags.push_back(concat("--optimizer-offload-fraction ", recipe.optimizerOffload));
  }
  if (!recipe.hasF32Moments) {
    flags.emplace_back("--exp-avg-dtype bf16");
    flags.emplace_back("--exp-avg-sq-dtype bf16");
  }
}

void addRecompute(const Job &job, const Recipe &recipe, Lines &flags) {
  if (recipe.recompute == Recompute::Full && recipe.recomputedLayers != 0) {
    flags.emplace_back("--recompute-granularity full");
    flags.emplace_back(recipe.recomputedLayers ? "--recompute-method block"
                                               : "--recompute-method uniform");
    flags.push_back(concat("--recompute-num-layers ", recipe.recomputedLayers.value_or(1)));
  }
  const RecomputedModules modules = modulesOf(job, recipe);
  std::string names;
  for (const auto &[name, member] : recomputedModuleNames)
    names += modules.*member ? concat(" ", name) : "";
  if (!names.empty())
    flags.emplace_back("--recompute-granularity selective");
  if (!names.empty() && modules != RecomputedModules())
    flags.push_back("--recompute-modules" + names);
}

void addActivationOffload(const Recipe &recipe, Lines &flags) {
  if (recipe.offloadedLayers > 0)
    flags.push_back(concat("--cpu-offloading-num-layers ", recipe.offloadedLayers));
  if (recipe.offloadedModules == OffloadedModules())
    return;
  flags.emplace_back("--fine-grained-activation-offloading");
  flags.push_back("--offload-modules " + listOffloaded(recipe.offloadedModules, " "));
}

void addGraphs(const Job &job, const Recipe &recipe, Lines &flags) {
  if (!recipe.usesCudaGraphs)
    return;
  flags.emplace_back("--cuda-graph-impl transformer_engine");
  // The experts' shapes follow the routing, so only the work before them can be captured.
  if (job.model.experts)
    flags.emplace_back(modulesOf(job, recipe).expertLayer
                           ? "--cuda-graph-modules attn"
                           : "--cuda-graph-modules attn moe_router moe_preprocess");
}

std::string describeLaunch(const Job &job, const Recipe &recipe) {
  const int64_t perHost = std::min<int64_t>(job.cluster.topology.hostGpus(), job.gpus);
  std::string text = job.gpus % perHost == 0
                         ? concat("# Launch with torchrun --nnodes ", job.gpus / perHost,
                                  " --nproc_per_node ", perHost)
                         : concat("# Launch on ", job.gpus, " GPUs");
  text += ".\n";
  if (recipe.sharding == Sharding::Fsdp)
    text += "# Megatron's FSDP needs CUDA_DEVICE_MAX_CONNECTIONS unset, or above 1.\n";
  else if ((recipe.tp > 1 || recipe.cp > 1) && !recipe.overlapsExperts)
    text += "# Before Blackwell, Megatron needs CUDA_DEVICE_MAX_CONNECTIONS=1.\n";
  if (recipe.offloadedModules != OffloadedModules())
    text += "# Megatron offloads modules only with NVTE_CPU_OFFLOAD_V1=1.\n";
  return text;
}

std::string whySequenceIsRejected(const Job &job, const Recipe &recipe) {
  if (!recipe.isSequenceParallel || job.sequenceTokens / recipe.cp % recipe.tp == 0)
    return "";
  const int64_t ranks = recipe.tp * recipe.cp;
  const int64_t unit = recipe.cp > 1 ? std::lcm(ranks, 2 * recipe.cp) : ranks;
  const int64_t below = job.sequenceTokens / unit * unit;
  return concat("Megatron's sequence parallelism cannot divide a sequence of ", job.sequenceTokens,
                " tokens by tp x cp = ", recipe.tp, " x ", recipe.cp, "; use --seq ",
                below > 0 ? concat(below, " or ") : "", below + unit,
                ", or use --sequence-parallel off");
}

} // namespace

std::string whyMegatronRejects(const Job &job, const Recipe &recipe) {
  const bool isFp8 = recipe.precision == Precision::Fp8;
  const RecomputedModules modules = modulesOf(job, recipe);
  const DropoutSpec &dropout = job.model.dropout;
  const bool recomputesDropout =
      (dropout.attention > 0 && modules.coreAttention) ||
      (dropout.residual > 0 && (modules.denseMlp || modules.expertLayer));
  const std::pair<bool, const char *> rules[] = {
      {recipe.vpp > 1 && recipe.pp == 2 && !recipe.overlapsPipeline,
       "Megatron interleaves two stages only if their sends overlap; use --pp-overlap on, or --vpp "
       "1"},
      {job.model.experts && recipe.tp > 1 && !recipe.isSequenceParallel,
       "Megatron trains experts under TP only with sequence parallelism; use --sequence-parallel "
       "on"},
      {job.model.experts && job.model.experts->hasBias && expertTpOf(job, recipe) > 1,
       "Megatron cannot split experts that have biases; use --expert-tp 1"},
      {recipe.sharding == Sharding::None && (recipe.optimizerOffload > 0 || !recipe.hasF32Moments),
       "only Megatron's distributed optimizer offloads, or keeps 16-bit moments; use --sharding "
       "zero1"},
      {isFp8 && recipe.fp8Recipe == Fp8Recipe::Rowwise,
       "Megatron has no FP8 recipe with a scale for each row; use --fp8-recipe tensorwise or "
       "blockwise"},
      {recipe.offloadedLayers > 0 &&
           (recipe.pp > 1 || recipe.recompute != Recompute::None || recipe.usesCudaGraphs ||
            recipe.offloadedModules != OffloadedModules()),
       "Megatron offloads whole layers only with no pipeline, recompute, CUDA graphs or offloaded "
       "modules; use --offload-layers 0"},
      {recipe.offloadedLayers >= std::ssize(job.model.layers),
       "Megatron keeps the last layer's activations on the GPU; lower --offload-layers"},
      {recipe.offloadedModules.attentionOutput && !recipe.offloadedModules.coreAttention,
       "Megatron offloads attn_proj only with core_attn; add that to --offload-modules"},
      {gathersInFp8(recipe) && recipe.optimizerOffload > 0 &&
           (!isFp8 || recipe.fp8Recipe != Fp8Recipe::Delayed),
       "Megatron offloads FP8 parameters only under delayed scaling; use --fp8-parameters off"},
      {isFp8 && recipe.fp8Recipe == Fp8Recipe::Delayed &&
           (modules.norms || modules.expertActivation),
       "Megatron cannot recompute layernorm or moe_act under delayed scaling; use --fp8-recipe "
       "tensorwise"},
      {recipe.predictionLayers > 0 && job.model.positions == PositionKind::Learned,
       "Megatron has no multi-token prediction with learned positions; use --mtp-layers 0"},
      {recipe.predictionLayers > 1 && recipe.overlapsExperts,
       "Megatron overlaps expert traffic with at most one prediction layer; use --mtp-layers 1"},
      {recipe.usesCudaGraphs && (recipe.recompute == Recompute::Full || recomputesDropout),
       "Megatron cannot recompute a whole layer, or dropout, in a layer's CUDA graph; use "
       "--cuda-graphs off"},
  };
  for (const auto &[applies, message] : rules)
    if (applies)
      return message;
  return whySequenceIsRejected(job, recipe);
}

void requireMegatronJob(const Job &job, const Recipe &recipe) {
  if (job.mode != Mode::Train)
    throw Error(ErrorKind::InvalidArgument, "Megatron's settings are for training, and this is ",
                toString(job.mode),
                "; leave out --emit-megatron and --overlap-cfg, or use --mode train");
  if (const std::string reason = whyMegatronRejects(job, recipe); !reason.empty())
    throw Error(ErrorKind::InvalidArgument, reason);
}

std::vector<std::string> listMegatronDifferences(const Job &job, const Recipe &recipe,
                                                 std::string_view overlapConfigPath) {
  Lines notes;
  if (recipe.overlap == Overlap::AsyncTp || recipe.overlap == Overlap::Tpo)
    notes.push_back(concat("Megatron has no flag for ", toString(recipe.overlap),
                           ", so its flags run without TP overlap."));
  if (!overlapConfigPath.empty() && recipe.overlap != Overlap::Userbuffers)
    notes.emplace_back("Megatron's flags leave TP overlap off and do not use the overlap config; "
                       "they do with --overlap userbuffers, which a search keeps where it pays.");
  if (recipe.sharding == Sharding::Fsdp && !recipe.overlapsDataParallel)
    notes.emplace_back("Megatron's FSDP overlaps its collectives, though the prediction does not.");
  if (recipe.hasNarrowGemms() && recipe.hasFp8Parameters && !gathersInFp8(recipe))
    notes.emplace_back("Megatron keeps FP8 parameters only with a sharded optimizer, so its flags "
                       "run as --fp8-parameters off.");
  if (recipe.lora)
    notes.emplace_back("Megatron-LM has no flag for LoRA, so its flags train every weight.");
  if (!job.lengths.empty() && job.packing == Packing::Packed)
    notes.emplace_back("Megatron's flags do not pack documents; its data loader must.");
  if (job.stack.name != "megatron")
    notes.emplace_back("The prediction is for another stack than the built-in megatron.");
  return notes;
}

std::string writeMegatronFlags(const Job &job, const Recipe &recipe,
                               std::string_view overlapConfigPath) {
  requireMegatronJob(job, recipe);
  Lines flags;
  addLayout(job, recipe, flags);
  flags.push_back(concat("--seq-length ", job.sequenceTokens));
  flags.push_back(concat("--micro-batch-size ", recipe.microBatch));
  flags.push_back(concat("--global-batch-size ", recipe.globalBatch));
  addDataParallel(recipe, flags);
  addArithmetic(recipe, flags);
  addOptimizer(recipe, flags);
  addRecompute(job, recipe, flags);
  addActivationOffload(recipe, flags);
  addGraphs(job, recipe, flags);
  if (recipe.overlap == Overlap::Userbuffers && whyNoOverlap(job, recipe, recipe.overlap).empty()) {
    flags.emplace_back("--tp-comm-overlap");
    if (!overlapConfigPath.empty())
      flags.push_back("--tp-comm-overlap-cfg " + quoteForShell(overlapConfigPath));
  }
  std::string comments = describeLaunch(job, recipe);
  for (const std::string &difference : listMegatronDifferences(job, recipe, overlapConfigPath))
    comments += "# " + difference + '\n';
  return comments + llvm::join(flags, " \\\n") + '\n';
}

} // namespace tpo::advisor
