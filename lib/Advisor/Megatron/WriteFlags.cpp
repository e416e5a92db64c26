#include "plan/Error.h"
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

/// By the oldest flags that can say it.
void addStages(const Job &job, const Recipe &recipe, Lines &flags) {
  const std::vector<int64_t> chunks = layersByChunk(job, recipe);
  if (llvm::all_equal(chunks)) {
    if (recipe.vpp > 1)
      flags.push_back(concat("--num-layers-per-virtual-pipeline-stage ", chunks.front()));
  } else if (recipe.vpp == 1 && llvm::all_equal(llvm::ArrayRef(chunks).drop_front().drop_back())) {
    flags.push_back(concat("--decoder-first-pipeline-num-layers ", chunks.front()));
    flags.push_back(concat("--decoder-last-pipeline-num-layers ", chunks.back()));
  } else {
    const auto spell = [](int64_t layers) { return layers == 0 ? "" : concat("t*", layers); };
    flags.push_back("--pipeline-model-parallel-layout " +
                    quoteForShell("E" + llvm::join(llvm::map_range(chunks, spell), "|") + "L"));
  }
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
}

void addDataParallel(const Recipe &recipe, Lines &flags) {
  if (recipe.sharding != Sharding::None)
    flags.emplace_back("--use-distributed-optimizer");
  if (recipe.sharding == Sharding::Fsdp) {
    flags.emplace_back("--use-megatron-fsdp");
    flags.emplace_back("--data-parallel-sharding-strategy optim_grads_params");
  }
  if (recipe.overlapsDataParallel)
    flags.emplace_back("--overlap-grad-reduce");
  if (recipe.overlapsDataParallel && recipe.sharding != Sharding::None)
    flags.emplace_back("--overlap-param-gather");
}

void addArithmetic(const Recipe &recipe, Lines &flags) {
  const bool isFp16 = recipe.precision == Precision::Fp16;
  flags.emplace_back(isFp16 ? "--fp16" : "--bf16");
  if (recipe.precision == Precision::Fp8)
    flags.emplace_back("--fp8-format hybrid");
  // Megatron takes it only where the weights are gathered at all.
  if (recipe.precision == Precision::Fp8 && recipe.sharding != Sharding::None)
    flags.emplace_back("--fp8-param-gather");
  if (recipe.hasF32Gradients == isFp16)
    flags.emplace_back(isFp16 ? "--accumulate-allreduce-grads-in-fp32" : "--grad-reduce-in-bf16");
  if (recipe.recompute != Recompute::None)
    flags.push_back(concat("--recompute-granularity ", toString(recipe.recompute)));
  if (recipe.recompute == Recompute::Full) {
    flags.emplace_back("--recompute-method uniform");
    flags.emplace_back("--recompute-num-layers 1");
  }
}

std::string describeLaunch(const Job &job, const Recipe &recipe) {
  const int64_t perNode = std::min<int64_t>(job.cluster.topology.gpusPerNode, job.gpus);
  std::string text = job.gpus % perNode == 0
                         ? concat("# Launch with torchrun --nnodes ", job.gpus / perNode,
                                  " --nproc_per_node ", perNode)
                         : concat("# Launch on ", job.gpus, " GPUs");
  text += ".\n";
  if ((recipe.tp > 1 || recipe.cp > 1) && recipe.sharding != Sharding::Fsdp)
    text += "# Before Blackwell, Megatron needs CUDA_DEVICE_MAX_CONNECTIONS=1.\n";
  return text;
}

} // namespace

void requireMegatronJob(const Job &job, const Recipe &recipe) {
  if (job.mode != Mode::Train)
    throw Error(ErrorKind::InvalidArgument, "Megatron's settings are for training, and this is ",
                toString(job.mode),
                "; leave out --emit-megatron and --overlap-cfg, or use --mode train");
  if (!recipe.isSequenceParallel || job.sequenceTokens / recipe.cp % recipe.tp == 0)
    return;
  const int64_t ranks = recipe.tp * recipe.cp;
  const int64_t unit = recipe.cp > 1 ? std::lcm(ranks, 2 * recipe.cp) : ranks;
  const int64_t below = job.sequenceTokens / unit * unit;
  throw Error(
      ErrorKind::InvalidArgument, "Megatron's sequence parallelism cannot divide a sequence of ",
      job.sequenceTokens, " tokens by tp x cp = ", recipe.tp, " x ", recipe.cp, "; use --seq ",
      below > 0 ? concat(below, " or ") : "", below + unit, ", or use --sequence-parallel off");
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
  if (recipe.overlap == Overlap::Userbuffers &&
      findOverlapObstacle(job, recipe, recipe.overlap).empty()) {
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
