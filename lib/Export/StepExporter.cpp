#include "StepExporter.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

/// One overload for each step op, which gives the plan's operation.
struct Converter {
  const DenseMap<Value, int> &indices;

  [[nodiscard]] int index(Value value) const { return indices.at(value); }

  [[nodiscard]] std::optional<int> indexIfAny(Value value) const {
    return value ? std::optional(index(value)) : std::nullopt;
  }

  [[nodiscard]] plan::View view(Value value) const {
    if (auto part = value.getDefiningOp<sched::PartOp>())
      return {index(part.getBuffer()), static_cast<int>(part.getIndex())};
    return {index(value)};
  }

  [[nodiscard]] std::optional<plan::View> viewIfAny(Value value) const {
    return value ? std::optional(view(value)) : std::nullopt;
  }

  template <typename Op>
  [[nodiscard]] plan::RmsNorm normOf(Op op) const {
    return {index(op.getNorm()), op.getEpsilonAttr().getValueAsDouble(), op.getCentered(),
            indexIfAny(op.getNormBias())};
  }

  template <typename Op>
  [[nodiscard]] plan::Combine combineOf(Op op, Value inbox) const {
    plan::Combine combine{view(op.getInput()), indexIfAny(inbox), indexIfAny(op.getBias()),
                          viewIfAny(op.getResidual()), viewIfAny(op.getSum())};
    if (op.getNorm()) {
      combine.norm = normOf(op);
      combine.normed = view(op.getNormed());
    }
    return combine;
  }

  /// Sets what a section does. One with a norm takes the first of `norms` off that range.
  template <typename Section>
  void describe(Section &section, sched::SectionAttr work, ValueRange &norms) const {
    if (const FloatAttr epsilon = work.getEpsilon()) {
      section.norm = {index(norms.front()), epsilon.getValueAsDouble()};
      norms = norms.drop_front();
    }
    if (const FloatAttr base = work.getRotaryBase())
      section.rotaryBase = base.getValueAsDouble();
    if (const RotaryScalingAttr scaling = work.getScaling())
      section.scaling = scaling.getValue();
  }

  plan::Gemm operator()(sched::GemmOp op) const {
    return {view(op.getInput()),  index(op.getWeight()), indexIfAny(op.getBias()),
            view(op.getOutput()), op.getJoins(),         static_cast<int>(op.getSpareSms()),
            op.getTransposes()};
  }

  plan::Combine operator()(sched::CombineOp op) const { return combineOf(op, {}); }
  plan::Combine operator()(sched::ReduceOp op) const { return combineOf(op, op.getInbox()); }

  plan::Activate operator()(sched::ActivateOp op) const {
    return {static_cast<plan::Activation>(op.getFunction()), view(op.getInput()),
            viewIfAny(op.getMultiplier()), view(op.getOutput())};
  }

  plan::Heads operator()(sched::HeadsOp op) const {
    plan::Heads heads{static_cast<int64_t>(op.getHeadDim())};
    ValueRange norms = op.getNorms();
    for (auto [work, input, output] : llvm::zip_equal(
             op.getSections().getAsRange<sched::SectionAttr>(), op.getInputs(), op.getOutputs())) {
      heads.sections.push_back({.input = view(input), .output = view(output)});
      describe(heads.sections.back(), work, norms);
    }
    return heads;
  }

  plan::Copy operator()(sched::CopyOp op) const {
    return {view(op.getInput()), view(op.getOutput())};
  }

  plan::Attention operator()(sched::AttentionOp op) const {
    return {view(op.getQuery()),
            view(op.getKey()),
            view(op.getValue()),
            view(op.getOutput()),
            static_cast<int64_t>(op.getHeadDim()),
            static_cast<int64_t>(op.getWindow()),
            viewIfAny(op.getStats())};
  }

  plan::Send operator()(sched::SendOp op) const {
    return {index(op.getSource()), index(op.getDestination()), op.getPeers().vec()};
  }

  plan::Collective operator()(sched::CollectiveOp op) const {
    plan::Collective collective{plan::CollectiveKind::AllGather, index(op.getSource()),
                                index(op.getDestination())};
    if (const plan::RowSpace space = op.getDestination().getType().getSpace(); isInbox(space))
      collective.kind = space == plan::RowSpace::Inbox ? plan::CollectiveKind::ReduceScatter
                                                       : plan::CollectiveKind::AllReduce;
    return collective;
  }

  plan::Signal operator()(sched::SignalOp op) const {
    return {static_cast<int>(op.getFlag()), op.getPeers().vec()};
  }

  plan::Wait operator()(sched::WaitOp op) const {
    return {static_cast<int>(op.getFlag()), op.getPeers().vec()};
  }

  plan::Embed operator()(sched::EmbedOp op) const {
    return {viewIfAny(op.getIds()), index(op.getTable()), view(op.getOutput())};
  }

  plan::LogitStats operator()(sched::LogitStatsOp op) const {
    return {view(op.getLogits()), view(op.getLabels()), view(op.getStats())};
  }

  plan::Loss operator()(sched::LossOp op) const {
    return {view(op.getStats()), indexIfAny(op.getInbox()), view(op.getLabels()),
            static_cast<int64_t>(op.getVocabulary()), view(op.getLosses())};
  }

  plan::LossSum operator()(sched::LossSumOp op) const {
    return {view(op.getLosses()), view(op.getLabels()), view(op.getTotals())};
  }

  plan::LossGrad operator()(sched::LossGradOp op) const {
    return {view(op.getLogits()), view(op.getLabels()), view(op.getLosses()), view(op.getScale()),
            view(op.getLogitsGrad())};
  }

  plan::EmbedGrad operator()(sched::EmbedGradOp op) const {
    return {viewIfAny(op.getIds()), view(op.getOutputGrad()), index(op.getTable()),
            op.getPadding()};
  }

  plan::WeightGrad operator()(sched::WeightGradOp op) const {
    return {view(op.getOutputGrad()), view(op.getInput()), index(op.getWeight())};
  }

  plan::BiasGrad operator()(sched::BiasGradOp op) const {
    return {view(op.getOutputGrad()), index(op.getBias())};
  }

  plan::NormGrad operator()(sched::NormGradOp op) const {
    return {view(op.getOutputGrad()),    indexIfAny(op.getInbox()), view(op.getInput()), normOf(op),
            viewIfAny(op.getResidual()), view(op.getInputGrad())};
  }

  plan::ActivateGrad operator()(sched::ActivateGradOp op) const {
    return {static_cast<plan::Activation>(op.getFunction()),
            view(op.getOutputGrad()),
            view(op.getInput()),
            viewIfAny(op.getMultiplier()),
            view(op.getInputGrad()),
            viewIfAny(op.getMultiplierGrad())};
  }

  plan::HeadsGrad operator()(sched::HeadsGradOp op) const {
    plan::HeadsGrad heads{static_cast<int64_t>(op.getHeadDim())};
    ValueRange norms = op.getNorms();
    auto input = op.getInputs().begin();
    for (auto [work, outputGrad, inputGrad] :
         llvm::zip_equal(op.getSections().getAsRange<sched::SectionAttr>(), op.getOutputGrads(),
                         op.getInputGrads())) {
      plan::HeadsGrad::Section section{.outputGrad = view(outputGrad),
                                       .inputGrad = view(inputGrad)};
      describe(section, work, norms);
      if (section.norm)
        section.input = view(*input++);
      heads.sections.push_back(section);
    }
    return heads;
  }

  plan::AttentionGrad operator()(sched::AttentionGradOp op) const {
    return {view(op.getQuery()),
            view(op.getKey()),
            view(op.getValue()),
            view(op.getOutput()),
            view(op.getStats()),
            view(op.getOutputGrad()),
            view(op.getQueryGrad()),
            view(op.getKeyGrad()),
            view(op.getValueGrad()),
            static_cast<int64_t>(op.getHeadDim()),
            static_cast<int64_t>(op.getWindow())};
  }
};

} // namespace

plan::Step StepExporter::exportStep(sched::StepOpInterface op) const {
  using namespace sched;
  const Converter convert{indices};
  plan::Step step;
  llvm::TypeSwitch<Operation *>(op)
      .Case<GemmOp, CombineOp, ReduceOp, ActivateOp, HeadsOp, CopyOp, AttentionOp, SendOp,
            CollectiveOp, EmbedOp, LogitStatsOp, LossOp, LossSumOp, LossGradOp, EmbedGradOp,
            WeightGradOp, BiasGradOp, NormGradOp, ActivateGradOp, HeadsGradOp, AttentionGradOp>(
          [&](auto typed) { step = {convert(typed), typed.getRows().getValue()}; })
      .Case<SignalOp, WaitOp>([&](auto typed) { step = {convert(typed)}; });
  step.lane = static_cast<int>(op.getLane());
  for (const Value token : op.getAfter())
    step.after.push_back(convert.index(token));
  return step;
}

} // namespace tpo
