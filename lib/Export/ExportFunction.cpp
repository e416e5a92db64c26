#include "tpo/Export/ExportSched.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

class VariantExporter {
public:
  explicit VariantExporter(sched::FunctionOp function) {
    for (const auto group : {function.getBuffers(), function.getWeights()})
      for (auto [index, argument] : llvm::enumerate(group))
        indices[argument] = static_cast<int>(index);
    bufferCount = static_cast<int>(function.getBuffers().size());
  }

  plan::Variant run(sched::VariantOp op) && {
    plan::Variant variant{static_cast<int64_t>(op.getUpTo()),
                          static_cast<plan::Strategy>(op.getStrategy()), op.getBlocks().vec(),
                          static_cast<int64_t>(op.getAlign())};
    for (sched::BufferOp buffer : op.getOps<sched::BufferOp>()) {
      indices[buffer] = bufferCount++;
      variant.buffers.push_back({buffer.getType().getShape(),
                                 static_cast<plan::Arena>(buffer.getArena()),
                                 static_cast<int64_t>(buffer.getOffsetBytes().value_or(0))});
    }
    for (sched::StepOpInterface step : op.getSteps()) {
      indices[step.getToken()] = static_cast<int>(variant.steps.size());
      variant.steps.push_back(exportStep(step));
    }
    return variant;
  }

private:
  [[nodiscard]] plan::Step exportStep(sched::StepOpInterface op) const {
    using namespace sched;
    plan::Step step;
    llvm::TypeSwitch<Operation *>(op)
        .Case<GemmOp, CombineOp, ReduceOp, ActivateOp, HeadsOp, CopyOp, AttentionOp, SendOp,
              CollectiveOp>(
            [&](auto typed) { step = {convert(typed), typed.getRows().getValue()}; })
        .Case<SignalOp, WaitOp>([&](auto typed) { step = {convert(typed)}; });
    step.lane = static_cast<int>(op.getLane());
    for (const Value token : op.getAfter())
      step.after.push_back(index(token));
    return step;
  }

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

  [[nodiscard]] plan::Gemm convert(sched::GemmOp op) const {
    return {view(op.getInput()),  index(op.getWeight()), indexIfAny(op.getBias()),
            view(op.getOutput()), op.getJoins(),         static_cast<int>(op.getSpareSms())};
  }

  template <typename CombiningOp>
  [[nodiscard]] plan::Combine convertCombine(CombiningOp op, Value inbox) const {
    plan::Combine combine{view(op.getInput()), indexIfAny(inbox), indexIfAny(op.getBias()),
                          viewIfAny(op.getResidual()), viewIfAny(op.getSum())};
    if (op.getNorm()) {
      combine.norm = {index(op.getNorm()), op.getEpsilonAttr().getValueAsDouble()};
      combine.normed = view(op.getNormed());
    }
    return combine;
  }

  [[nodiscard]] plan::Combine convert(sched::CombineOp op) const { return convertCombine(op, {}); }

  [[nodiscard]] plan::Combine convert(sched::ReduceOp op) const {
    return convertCombine(op, op.getInbox());
  }

  [[nodiscard]] plan::Activate convert(sched::ActivateOp op) const {
    return {static_cast<plan::Activation>(op.getFunction()), view(op.getInput()),
            viewIfAny(op.getMultiplier()), view(op.getOutput())};
  }

  [[nodiscard]] plan::Heads convert(sched::HeadsOp op) const {
    plan::Heads heads{static_cast<int64_t>(op.getHeadDim())};
    auto norm = op.getNorms().begin();
    for (auto [work, input, output] : llvm::zip_equal(
             op.getSections().getAsRange<sched::SectionAttr>(), op.getInputs(), op.getOutputs())) {
      plan::Heads::Section section{.input = view(input), .output = view(output)};
      if (const FloatAttr epsilon = work.getEpsilon())
        section.norm = {index(*norm++), epsilon.getValueAsDouble()};
      if (const FloatAttr base = work.getRotaryBase())
        section.rotaryBase = base.getValueAsDouble();
      heads.sections.push_back(section);
    }
    return heads;
  }

  [[nodiscard]] plan::Copy convert(sched::CopyOp op) const {
    return {view(op.getInput()), view(op.getOutput())};
  }

  [[nodiscard]] plan::Attention convert(sched::AttentionOp op) const {
    return {view(op.getQuery()),
            view(op.getKey()),
            view(op.getValue()),
            view(op.getOutput()),
            static_cast<int64_t>(op.getHeadDim()),
            static_cast<int64_t>(op.getWindow())};
  }

  [[nodiscard]] plan::Send convert(sched::SendOp op) const {
    return {index(op.getSource()), index(op.getDestination()), op.getPeers().vec()};
  }

  [[nodiscard]] plan::Collective convert(sched::CollectiveOp op) const {
    const bool scatters = op.getDestination().getType().getSpace() == plan::RowSpace::Inbox;
    return {scatters ? plan::CollectiveKind::ReduceScatter : plan::CollectiveKind::AllGather,
            index(op.getSource()), index(op.getDestination())};
  }

  static plan::Signal convert(sched::SignalOp op) {
    return {static_cast<int>(op.getFlag()), op.getPeers().vec()};
  }

  static plan::Wait convert(sched::WaitOp op) {
    return {static_cast<int>(op.getFlag()), op.getPeers().vec()};
  }

  /// Buffers, weights and steps are each numbered on their own.
  DenseMap<Value, int> indices;
  int bufferCount = 0;
};

} // namespace

plan::Function exportFunction(sched::FunctionOp op) {
  plan::Function function{op.getSymName().str()};
  for (const BlockArgument buffer : op.getBuffers())
    function.arguments.push_back({cast<sched::BufferType>(buffer.getType()).getShape(),
                                  buffer.getArgNumber() >= op.getInputCount()});
  for (const BlockArgument weight : op.getWeights())
    function.weights.push_back(cast<sched::WeightType>(weight.getType()).getShape());
  for (const sched::VariantOp variant : op.getOps<sched::VariantOp>())
    function.variants.push_back(VariantExporter(op).run(variant));
  return function;
}

} // namespace tpo
