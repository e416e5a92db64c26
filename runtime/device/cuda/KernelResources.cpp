#include "device/cuda/KernelResources.h"

#include "plan/Binding.h"
#include "plan/Head.h"
#include "plan/memory/CudaMemory.h"

namespace tpo::runtime::cuda {
namespace {

/// Adds what one step needs.
struct StepPreparer {
  void operator()(const plan::Gemm &gemm) {
    if (gemm.joinsPrevious && !resources.fused) {
      loadWaitKernel();
      resources.fused = FusedGemm::create(dtype);
      if (resources.fused)
        resources.multiGemm.emplace(dtype);
    }
    if (!resources.thin && isHopper())
      resources.thin.emplace(dtype);
    prepareGemm(gemm.input, gemm.output, gemm.bias.has_value(),
                gemm.transposesWeight ? GemmKind::InputGrad : GemmKind::Forward);
  }
  void operator()(const plan::WeightGrad &grad) {
    prepareGemm(grad.input, grad.outputGrad, false, GemmKind::WeightGrad);
  }

  void operator()(const plan::Attention &attention) {
    prepareAttention(AttentionJob(shapesOf(attention)));
  }
  void operator()(const plan::AttentionGrad &grad) {
    prepareAttention({{shapesOf(grad), shapeOf(grad.outputGrad), shapeOf(grad.queryGrad),
                       shapeOf(grad.keyGrad), shapeOf(grad.valueGrad)},
                      binding.plan.isDeterministic});
  }

  void operator()(const plan::Combine & /*combine*/) const { loadCombineKernels(dtype); }
  void operator()(const plan::NormGrad &grad) const {
    loadNormGradKernels(dtype, shapeOf(grad.input).columns, grad.norm.bias.has_value());
  }
  void operator()(const plan::BiasGrad &grad) const {
    loadBiasGradKernels(dtype, shapeOf(grad.outputGrad).columns);
  }

  void operator()(const plan::Heads &heads) {
    loadHeadsKernels(dtype);
    for (const plan::Heads::Section &section : heads.sections)
      if (section.rotaryBase)
        prepareRotary(*section.rotaryBase, heads.headDim, section.scaling);
  }
  void operator()(const plan::HeadsGrad &grad) {
    int64_t columns = 0;
    for (const plan::HeadsGrad::Section &section : grad.sections) {
      columns += shapeOf(section.outputGrad).columns;
      if (section.rotaryBase)
        prepareRotary(*section.rotaryBase, grad.headDim, section.scaling);
    }
    loadHeadsGradKernels(dtype, grad.headDim, columns);
  }

  void operator()(const plan::Embed &embed) {
    loadEmbedKernels(dtype);
    if (!embed.ids)
      needSequences();
  }
  void operator()(const plan::EmbedGrad &grad) {
    loadEmbedGradKernels(dtype);
    if (!grad.ids)
      needSequences();
  }

  void operator()(const plan::Activate &) const { loadActivateKernels(dtype); }
  void operator()(const plan::ActivateGrad &) const { loadActivateGradKernels(dtype); }
  void operator()(const plan::Copy &) const { loadCopyKernels(); }
  void operator()(const plan::LogitStats &) const { loadLossKernels(dtype); }
  void operator()(const plan::Loss &) const { loadLossKernels(dtype); }
  void operator()(const plan::LossSum &) const { loadLossKernels(dtype); }
  void operator()(const plan::LossGrad &) const { loadLossKernels(dtype); }
  // The transport's.
  void operator()(const plan::Send &) const {}
  void operator()(const plan::Signal &) const {}
  void operator()(const plan::Wait &) const {}
  void operator()(const plan::Collective &) const {}

  [[nodiscard]] Matrix shapeOf(std::optional<plan::View> view) const {
    return view ? Matrix{nullptr, binding.columnsOf(*view).count, binding.pitchOf(view->buffer)}
                : Matrix{};
  }

  template <typename Step>
  [[nodiscard]] AttentionCall shapesOf(const Step &step) const {
    return {shapeOf(step.query), shapeOf(step.key), shapeOf(step.value), shapeOf(step.output),
            step.headDim,        step.window,       shapeOf(step.stats)};
  }

  void needSequences() {
    if (!resources.sequences)
      resources.sequences.emplace(binding.plan.maxTokens);
  }

  void prepareGemm(plan::View input, plan::View output, bool hasBias, GemmKind kind) {
    if (!resources.gemms)
      resources.gemms.emplace(dtype, binding.plan.maxTokens, binding.plan.gemmChoices);
    const auto alignment = [&](plan::View view) {
      return alignmentBytes(binding.columnsOf(view).begin, binding.pitchOf(view.buffer));
    };
    resources.gemms->prepare(
        {shapeOf(input), shapeOf(output), hasBias, alignment(input), alignment(output), kind});
  }

  void prepareAttention(const AttentionJob &job) {
    needSequences();
    resources.attentions.prepare(job);
  }

  void prepareRotary(double base, int64_t headDim, const plan::RotaryScaling &scaling) {
    needSequences();
    Workspace &table = resources.frequencies[{base, headDim, scaling}];
    if (table.bytes() > 0)
      return;
    const std::vector<float> values = plan::rotaryFrequencies(base, headDim, scaling);
    table.reserve(std::ssize(values) * int64_t{sizeof(float)});
    const Stream upload = createStream();
    check(cudaMemcpyAsync(table.data(), values.data(), table.bytes(), cudaMemcpyHostToDevice,
                          upload.get()),
          "upload rotary frequencies");
    check(cudaStreamSynchronize(upload.get()), "upload rotary frequencies");
  }

  KernelResources &resources;
  const plan::Binding &binding;
  plan::DType dtype = binding.plan.dtype;
};

} // namespace

KernelResources::KernelResources(const plan::Plan &plan, int rank)
    : attentions(plan.dtype, plan.maxTokens, bestAttentionLayout()) {
  const plan::Window noRows;
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants) {
      const plan::Binding binding(plan, function, variant, noRows, rank);
      for (const plan::Step &step : variant.steps) {
        std::visit(StepPreparer{*this, binding}, step.operation);
        if (plan::sumsColumns(step.operation))
          partials[step.lane].reserve(plan::partialFloats * int64_t{sizeof(float)});
      }
    }
  if (plan::findHead(plan))
    chosenRows.emplace(plan.maxTokens);
  if (plan.isTraining())
    loadSumFloatsKernel();
}

int64_t KernelResources::allocatedBytes() const {
  int64_t bytes = attentions.allocatedBytes() + (gemms ? plan::gemmWorkspaceBytes : 0) +
                  (sequences ? sequences->allocatedBytes() : 0);
  bytes += chosenRows ? chosenRows->allocatedBytes() : 0;
  for (const auto &[key, table] : frequencies)
    bytes += table.bytes();
  for (const Workspace &lane : partials)
    bytes += lane.bytes();
  return bytes;
}

} // namespace tpo::runtime::cuda
