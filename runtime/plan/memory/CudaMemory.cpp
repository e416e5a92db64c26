#include "plan/memory/CudaMemory.h"
#include "support/Arithmetic.h"

#include "plan/Binding.h"

#include <bitset>

namespace tpo::plan {
namespace {

/// Descriptors and offsets. Measured with cuDNN 9.14, where it is 340 to 530 by the kind of pass.
constexpr int64_t sequenceTableBytes = 480;

int64_t attentionGradBytes(const Binding &binding, const AttentionGrad &grad) {
  const Plan &plan = binding.plan;
  const int64_t queryColumns = binding.columnsOf(grad.query).count;
  const int64_t heads = queryColumns / grad.headDim;
  const int64_t group = queryColumns / binding.columnsOf(grad.key).count;
  const std::vector<AttentionBucket> buckets =
      attentionBuckets(plan.maxTokens, plan.isDeterministic);
  // For other head sizes, every sequence gets room for the bucket's length.
  const bool isPacked = grad.headDim % 16 == 0;

  // Each query head has a gradient of its own for the keys and the values, until they are added up.
  int64_t rowFloats = heads;
  if (group > 1)
    rowFloats += isPacked ? group * (binding.pitchOf(grad.keyGrad.buffer) +
                                     binding.pitchOf(grad.valueGrad.buffer))
                          : 2 * queryColumns * byteSize(plan.dtype) / floatBytes;
  if (!plan.isDeterministic)
    rowFloats += isPacked ? binding.pitchOf(grad.queryGrad.buffer) : queryColumns;

  int64_t bytes = 0;
  for (const auto [sequences, length] : buckets) {
    const int64_t rows = isPacked ? buckets.back().length : sequences * length;
    const int64_t scores = plan.isDeterministic ? sequences * heads * length * length : 0;
    bytes = std::max(bytes, (rows * rowFloats * floatBytes) + (scores * byteSize(plan.dtype)) +
                                (sequences * sequenceTableBytes));
  }
  return bytes;
}

} // namespace

std::vector<AttentionBucket> attentionBuckets(int64_t maxTokens, bool keepsScores) {
  constexpr int64_t shortest = AttentionBucket::shortestLength;
  const int64_t longest = (maxTokens + shortest - 1) / shortest * shortest;
  std::vector<AttentionBucket> buckets;
  for (int64_t limit = shortest; buckets.empty() || buckets.back().length < longest; limit *= 16) {
    const int64_t length = std::min(limit, longest);
    // cuDNN starts a thread block for every tile that a bucket could have, so the longer its
    // sequences may be, the fewer it takes.
    int64_t sequences = std::max<int64_t>(AttentionBucket::mostSequences * shortest / limit, 8);
    // No bucket may then need more memory than the longest sequence alone.
    if (keepsScores)
      sequences = std::min(sequences, longest * longest / (length * length));
    buckets.push_back({sequences, length});
  }
  return buckets;
}

bool sumsColumns(const Operation &operation) {
  if (const auto *grad = std::get_if<HeadsGrad>(&operation))
    return std::ranges::any_of(grad->sections,
                               [](const auto &section) { return section.norm.has_value(); });
  return isAnyOf<BiasGrad, NormGrad>(operation);
}

int64_t cudaExecutorBytes(const Plan &plan, int rank) {
  const Window noRows;
  bool hasGemm = false;
  std::bitset<maxLanes> summingLanes;
  int64_t attentionBytes = 0;
  for (const Function &function : plan.functions)
    for (const Variant &variant : function.variants)
      for (const Step &step : variant.steps) {
        hasGemm = hasGemm || isAnyOf<Gemm, WeightGrad>(step.operation);
        if (sumsColumns(step.operation))
          summingLanes.set(step.lane);
        if (const auto *grad = std::get_if<AttentionGrad>(&step.operation))
          attentionBytes = std::max(
              attentionBytes, attentionGradBytes({plan, function, variant, noRows, rank}, *grad));
      }
  // Where each sequence starts, and each token's position.
  const int64_t sequenceBytes = 2 * plan.maxTokens * int64_t{sizeof(int32_t)};
  return (hasGemm ? gemmWorkspaceBytes : 0) + attentionBytes + sequenceBytes +
         (static_cast<int64_t>(summingLanes.count()) * partialFloats * floatBytes);
}

} // namespace tpo::plan
