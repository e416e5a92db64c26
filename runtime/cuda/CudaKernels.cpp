#include "cuda/CudaKernels.h"

#include "cuda/Attention.h"
#include "cuda/Gemm.h"
#include "cuda/RowKernels.h"
#include "cuda/fused/FusedGemm.h"
#include "plan/Binding.h"
#include "plan/Rotary.h"

#include <map>

namespace tpo::runtime::cuda {
namespace {

using plan::Binding;

class CudaKernels final : public Kernels {
public:
  CudaKernels(const plan::Plan &plan, int rank, std::span<const cudaStream_t> lanes,
              int ranksOnDevice)
      : dtype(plan.dtype), lanes(lanes), gemms(plan.dtype, plan.maxTokens),
        attentions(plan.dtype, plan.maxTokens, bestAttentionLayout()), ranksOnDevice(ranksOnDevice),
        starts(allocate((plan.maxTokens + 1) * int64_t{sizeof(int32_t)})),
        positions(allocate(plan.maxTokens * int64_t{sizeof(int32_t)})) {
    loadRowKernels(dtype);
    const plan::Window noRows;
    for (const plan::Function &function : plan.functions)
      for (const plan::Variant &variant : function.variants)
        for (const plan::Step &step : variant.steps)
          prepare(Binding(plan, function, variant, noRows, rank), step.operation);
  }

  void setSequences(std::span<const int32_t> sequenceStarts,
                    std::span<const int32_t> /*firstPositions*/) override {
    hostStarts = sequenceStarts;
    if (usesSequences)
      launchSequenceUpload(hostStarts, asIndices(starts), asIndices(positions),
                           lanes[plan::computeLane]);
  }

  void useLane(int lane, bool isBesideGroup) override { queue = {lanes[lane], isBesideGroup}; }

  void gemm(const GemmCall &call) override { gemms.launch(call, queue.stream); }
  void combine(const CombineCall &call) override { launchCombine(dtype, call, queue); }
  void activate(const ActivateCall &call) override { launchActivate(dtype, call, queue); }
  void copy(const CopyCall &call) override { launchCopy(call, queue); }

  [[nodiscard]] bool canFuse(int64_t grain) const override {
    return fused && grain % 8 == 0 && smsFor(true, 0) > 0;
  }

  [[nodiscard]] bool isShared() const override { return ranksOnDevice > 1; }

  uint32_t gemmGroup(const GemmCall &call, std::span<const GemmPart> parts, int spareSms) override {
    const bool isGated =
        std::ranges::any_of(parts, [](const GemmPart &part) { return part.gate.address; });
    const int budget = std::max(smsFor(isGated, spareSms), 2);
    return fused->launch(call, parts, budget, FusedGemm::chooseWidth(call, budget), queue.stream);
  }

  void heads(const HeadsCall &call) override {
    RotaryTables tables{asIndices(positions), {}};
    for (size_t index = 0; index < call.sections.size(); ++index)
      if (const double base = call.sections[index].rotaryBase; base != 0)
        tables.frequencies[index] =
            reinterpret_cast<const float *>(frequencies.at({base, call.headDim}).get());
    launchHeads(dtype, call, tables, queue);
  }

  void attention(const AttentionCall &call) override {
    attentions.launch(call, hostStarts, asIndices(starts), queue.stream);
  }

private:
  static int32_t *asIndices(const Memory &memory) {
    return reinterpret_cast<int32_t *>(memory.get());
  }

  /// Ranks that share a GPU may all wait at gates at once, and what they wait for includes each
  /// other's GEMMs. Together they then take half of it.
  [[nodiscard]] int smsFor(bool isGated, int spareSms) const {
    const int share = isGated && ranksOnDevice > 1 ? sms / (2 * ranksOnDevice) : sms;
    return std::min(share, sms - spareSms) / 2 * 2;
  }

  static Matrix shapeOf(const Binding &binding, plan::View view) {
    return {nullptr, binding.columnsOf(view).count, binding.pitchOf(view.buffer)};
  }

  void prepare(const Binding &binding, const plan::Operation &operation) {
    if (const auto *gemm = std::get_if<plan::Gemm>(&operation)) {
      if (gemm->joinsPrevious && !fused)
        fused = FusedGemm::create(dtype);
      const auto alignment = [&](plan::View view) {
        return alignmentBytes(binding.columnsOf(view).begin, binding.pitchOf(view.buffer));
      };
      gemms.prepare({shapeOf(binding, gemm->input), shapeOf(binding, gemm->output),
                     gemm->bias.has_value(), alignment(gemm->input), alignment(gemm->output)});
    } else if (const auto *combine = std::get_if<plan::Combine>(&operation)) {
      const int64_t columns = binding.columnsOf(combine->input).count;
      if (combine->norm && columns > maxNormColumns)
        throw Error(ErrorKind::Unsupported, "a norm over ", columns,
                    " columns is wider than the CUDA executor's limit of ", maxNormColumns);
    } else if (const auto *heads = std::get_if<plan::Heads>(&operation)) {
      for (const plan::Heads::Section &section : heads->sections)
        if (section.rotaryBase)
          prepareRotary(*section.rotaryBase, heads->headDim);
    } else if (const auto *attention = std::get_if<plan::Attention>(&operation)) {
      usesSequences = true;
      attentions.prepare({shapeOf(binding, attention->query), shapeOf(binding, attention->key),
                          shapeOf(binding, attention->value), shapeOf(binding, attention->output),
                          attention->headDim, attention->window});
    }
  }

  void prepareRotary(double base, int64_t headDim) {
    usesSequences = true;
    Memory &table = frequencies[{base, headDim}];
    if (table)
      return;
    const std::vector<float> values = plan::rotaryFrequencies(base, headDim);
    const size_t bytes = values.size() * sizeof(float);
    table = allocate(static_cast<int64_t>(bytes));
    const Stream upload = createStream();
    check(cudaMemcpyAsync(table.get(), values.data(), bytes, cudaMemcpyHostToDevice, upload.get()),
          "upload rotary frequencies");
    check(cudaStreamSynchronize(upload.get()), "upload rotary frequencies");
  }

  plan::DType dtype;
  std::span<const cudaStream_t> lanes;
  Queue queue;
  Gemms gemms;
  Attentions attentions;
  int ranksOnDevice;
  int sms = currentDeviceAttribute(cudaDevAttrMultiProcessorCount);
  /// Null if the plan has no use for it, or the GPU cannot run it.
  std::unique_ptr<FusedGemm> fused;
  /// By rotary base and head size.
  std::map<std::pair<double, int64_t>, Memory> frequencies;

  bool usesSequences = false;
  std::span<const int32_t> hostStarts;
  Memory starts;
  Memory positions;
};

} // namespace

std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, int rank,
                                       std::span<const cudaStream_t> lanes, int ranksOnDevice) {
  if (plan.dtype == plan::DType::F32)
    throw Error(ErrorKind::Unsupported, "the CUDA executor runs bf16 and f16 plans, not f32; "
                                        "compile with --dtype bf16, or run on the CPU");
  return std::make_unique<CudaKernels>(plan, rank, lanes, ranksOnDevice);
}

} // namespace tpo::runtime::cuda
