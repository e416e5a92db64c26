// The kernels of a backward pass that stand for more than one op.
#include "KernelFormer.h"

using namespace mlir;

namespace tpo {
namespace {

using Section = HeadsGradKernel::Section;

bool takesWholeRows(NormGradOp op) { return isFullWidth(op.getInput(), op.getWeight()); }

int64_t getHeadDim(Section section) {
  return section.norm ? getWidth(section.norm.getWeight().getType())
                      : static_cast<int64_t>(section.rotary.getHeadDim());
}

/// The rotary gradient, the per-head norm gradient, or both, that end in `inputGrad`.
std::optional<Section> matchSectionEndingIn(Value inputGrad) {
  Section section{.inputGrad = inputGrad};
  if (auto norm = inputGrad.getDefiningOp<NormGradOp>(); norm && !takesWholeRows(norm)) {
    section.norm = norm;
    section.outputGrad = norm.getOutputGrad();
    if (auto rotary = section.outputGrad.getDefiningOp<RotaryGradOp>();
        rotary && rotary->hasOneUse() && std::cmp_equal(rotary.getHeadDim(), getHeadDim(section)))
      section.rotary = rotary;
  } else {
    section.rotary = inputGrad.getDefiningOp<RotaryGradOp>();
  }
  if (section.rotary)
    section.outputGrad = section.rotary.getOutputGrad();
  return section.outputGrad ? std::optional(section) : std::nullopt;
}

} // namespace

void KernelFormer::formInputGrad(InputGradOp op) {
  const GemmKernel gemm{.input = op.getOutputGrad(),
                        .weights = llvm::to_vector_of<Value>(op.getWeights()),
                        .outputs = {op},
                        .transposes = true};
  claim(kernels.emplace_back(Kernel{gemm}), op);
}

bool KernelFormer::tryNormGrad(Operation *first) {
  auto scatter = dyn_cast<ReduceScatterOp>(first);
  auto norm = scatter ? soleUser<NormGradOp>(scatter) : dyn_cast<NormGradOp>(first);
  if (!norm || !takesWholeRows(norm) || (scatter && norm.getOutputGrad() != scatter.getResult()))
    return false;

  Kernel kernel;
  NormGradKernel work{.outputGrad = norm.getOutputGrad(), .norm = norm, .inputGrad = norm};
  if (scatter) {
    claim(kernel, scatter);
    work.outputGrad = scatter.getInput();
    work.reduces = true;
  }
  claim(kernel, norm);
  if (auto add = soleUser<AddOp>(norm)) {
    claim(kernel, add);
    work.residual = add.getLhs() == work.inputGrad ? add.getRhs() : add.getLhs();
    work.inputGrad = add;
  }
  kernel.work = work;
  // The norm's input and the residual may be made after `first`.
  Operation *position = kernel.ops.back();
  deferred[position] = std::move(kernel);
  return true;
}

void KernelFormer::addSection(Kernel &kernel, Section section) {
  if (section.rotary)
    claim(kernel, section.rotary);
  if (section.norm)
    claim(kernel, section.norm);
  std::get<HeadsGradKernel>(kernel.work).sections.push_back(section);
}

void KernelFormer::formHeadsGrad(Operation *first) {
  const Value own = first->getResult(0);
  std::optional<Section> section;
  if (auto norm = soleUser<NormGradOp>(own))
    section = matchSectionEndingIn(norm);
  if (!section || section->rotary.getOperation() != first)
    section = matchSectionEndingIn(own);

  Kernel kernel{HeadsGradKernel{getHeadDim(*section)}};
  addSection(kernel, *section);
  deferred[section->inputGrad.getDefiningOp()] = std::move(kernel);
}

void KernelFormer::planHeadsGrad(PackOp pack) {
  Kernel kernel{HeadsGradKernel{}};
  auto &heads = std::get<HeadsGradKernel>(kernel.work);
  const auto canJoin = [&](Value part) {
    return part.hasOneUse() && heads.sections.size() < kernels::HeadKernel::maxSections;
  };
  for (const Value part : pack->getOperands()) {
    const std::optional<Section> section = matchSectionEndingIn(part);
    if (!section || !canJoin(part))
      continue;
    if (heads.sections.empty())
      heads.headDim = getHeadDim(*section);
    if (heads.headDim == getHeadDim(*section))
      addSection(kernel, *section);
  }
  if (heads.sections.empty())
    return;
  // The gradient of V rides along, instead of taking a copy of its own.
  for (const Value part : pack->getOperands())
    if (isa<BlockArgument>(part) && canJoin(part) && holdsWholeHeads(part, heads.headDim))
      addSection(kernel, {.outputGrad = part, .inputGrad = part});
  preceding[pack] = std::move(kernel);
}

} // namespace tpo
