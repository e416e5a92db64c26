// The settings of Transformer Engine's userbuffers, as its `initialize_ub` reads them.
#include "support/Error.h"
#include "tpo/Advisor/Megatron.h"
#include "tpo/Simulator/StepCost.h"

namespace tpo::advisor {
namespace {

// Transformer Engine's defaults for the pipeline method.
constexpr int64_t pipelineSplits = 4;
constexpr int64_t pipelineSms = 16;

/// One rank's GEMM between the hidden state and `width` of its own columns.
class Linear {
public:
  Linear(const Job &job, const Recipe &recipe, int64_t width)
      : cluster(job.cluster), tp(recipe.tp), tokens(microBatchTokens(job, recipe)),
        hidden(job.model.hiddenSize), width(std::max<int64_t>(width / recipe.tp, 1)) {}

  /// A ring in half the steps has larger GEMMs, but starts only once a neighbour's shard has come.
  [[nodiscard]] std::string gather() const {
    const double shardMicros = static_cast<double>(2 * tokens * hidden) / static_cast<double>(tp) /
                               (cluster.peerCopy.gigabytesPerSecond * cluster.linkScale * 1e3);
    const bool aggregates =
        tp >= 4 && tp % 2 == 0 &&
        inSteps(tp / 2, width, hidden) + shardMicros < inSteps(tp, width, hidden);
    return concat("  method: ring_exchange\n  aggregate: ", aggregates ? 1 : 0, '\n');
  }

  /// A ring cuts the rows by rank. The pipeline cuts the columns, and gives SMs to its reduction.
  /// Options are merged over the pipeline's defaults, so a ring must give those SMs back.
  [[nodiscard]] std::string scatter() const {
    const auto sms = static_cast<double>(cluster.multiprocessors);
    const double pipelineMicros =
        pipelineSplits *
        gemmMicros(cluster, plan::DType::BF16, tokens, hidden / pipelineSplits, width) * sms /
        std::max(sms - pipelineSms, 1.0);
    if (hidden % pipelineSplits != 0 || inSteps(tp, hidden, width) <= pipelineMicros)
      return "  method: ring_exchange\n  num_sm: 1\n  cga_size: 1\n  set_sm_margin: 0\n";
    return concat("  method: pipeline\n  num_splits: ", pipelineSplits, "\n  num_sm: ", pipelineSms,
                  "\n  cga_size: 2\n  set_sm_margin: 1\n");
  }

private:
  [[nodiscard]] double inSteps(int64_t steps, int64_t columns, int64_t depth) const {
    return static_cast<double>(steps) * gemmMicros(cluster, plan::DType::BF16,
                                                   std::max<int64_t>(tokens / steps, 1), columns,
                                                   depth);
  }

  const Cluster &cluster;
  int64_t tp;
  int64_t tokens;
  int64_t hidden;
  int64_t width;
};

} // namespace

std::string writeOverlapConfig(const Job &job, const Recipe &recipe) {
  requireMegatronJob(job, recipe);
  if (const std::string reason = whyNoOverlap(job, recipe, Overlap::Userbuffers); !reason.empty())
    throw Error(ErrorKind::InvalidArgument,
                "this layout has no use for a tp_comm_overlap_cfg, since ", reason,
                "; change the layout, or leave the file out");

  const ModelSpec &model = job.model;
  const int64_t valueDim = model.latent ? model.latent->valueDim : model.headDim;
  const int64_t kvHeads = std::max(model.kvHeads, recipe.tp);
  const Linear qkv(job, recipe, (model.heads + (2 * kvHeads)) * model.headDim);
  const Linear proj(job, recipe, model.heads * valueDim);
  const Linear fc1(job, recipe, model.intermediateSize * (model.isGated ? 2 : 1));
  const Linear fc2(job, recipe, model.intermediateSize);
  const std::string bulk = "  method: bulk\n  cga_size: 2\n  set_sm_margin: 0\n";

  std::string text =
      concat("# For tp=", recipe.tp, ", ", microBatchTokens(job, recipe),
             " tokens in a micro-batch and a hidden size of ", model.hiddenSize, ".\n",
             "# Switches: --sequence-parallel --tp-comm-overlap --tp-comm-overlap-cfg THIS_FILE\n",
             "# Leave out --tp-comm-overlap-rs-dgrad: the dgrad and wgrad of qkv and fc1 overlap "
             "in bulk.\n",
             "# Methods were chosen by simulated GEMM times, and were not measured.\n");
  if (model.experts)
    text += "# Megatron never overlaps experts, so fc1 and fc2 apply only to dense layers.\n";
  for (const auto &[layer, options] : {std::pair("qkv_fprop", qkv.gather()),
                                       {"qkv_dgrad", bulk},
                                       {"qkv_wgrad", bulk},
                                       {"proj_fprop", proj.scatter()},
                                       {"proj_dgrad", proj.gather()},
                                       {"fc1_fprop", fc1.gather()},
                                       {"fc1_dgrad", bulk},
                                       {"fc1_wgrad", bulk},
                                       {"fc2_fprop", fc2.scatter()},
                                       {"fc2_dgrad", fc2.gather()}})
    text += concat(layer, ":\n", options);
  return text;
}

} // namespace tpo::advisor
