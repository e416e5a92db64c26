#include "KernelFormer.h"
#include "Tpo/Stack.h"
#include "plan/Limits.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

using Reduction = CombineKernel::Reduction;

/// Whether the function returns `value` in token order.
bool isResult(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    auto terminator = dyn_cast<func::ReturnOp>(use.getOwner());
    return terminator && !terminator.getParentOp().getResultAttr(use.getOperandNumber(),
                                                                 TpoDialect::blockOrderAttrName);
  });
}

/// Empty unless `op` normalises whole rows.
RowNorm matchRowNorm(Operation *op) {
  if (auto norm = dyn_cast<LayerNormOp>(op))
    return {norm.getWeight(), norm.getBias(), norm.getEpsilonAttr(), /*isCentered=*/true, norm};
  if (auto norm = dyn_cast<RmsNormOp>(op); norm && isFullWidth(norm, norm.getWeight()))
    return {norm.getWeight(), {}, norm.getEpsilonAttr(), /*isCentered=*/false, norm};
  return {};
}

} // namespace

FailureOr<std::vector<Kernel>> KernelFormer::run(Block &body) {
  for (const PackOp pack : body.getOps<PackOp>())
    planHeadsGrad(pack);
  for (Operation &op : body.without_terminator()) {
    if (auto node = preceding.find(&op); node != preceding.end())
      kernels.push_back(std::move(node->second));
    if (!claimed.contains(&op) && failed(form(&op)))
      return failure();
    if (auto node = deferred.find(&op); node != deferred.end())
      kernels.push_back(std::move(node->second));
  }
  for (Kernel &kernel : kernels)
    if (auto *heads = std::get_if<HeadsKernel>(&kernel.work))
      carrySiblings(*heads);
  markResidualSums();
  return std::move(kernels);
}

LogicalResult KernelFormer::form(Operation *op) {
  if (tryNormGrad(op))
    return success();
  TypeSwitch<Operation *>(op)
      .Case([&](LinearOp linear) { formGemm(linear); })
      .Case([&](InputGradOp gradient) { formInputGrad(gradient); })
      .Case<ReduceScatterOp, AllReduceOp, BiasOp, AddOp, LayerNormOp>(
          [&](auto) { formCombine(op); })
      .Case([&](RmsNormOp) { matchRowNorm(op).output ? formCombine(op) : formHeads(op); })
      .Case([&](RotaryOp) { formHeads(op); })
      .Case<RotaryGradOp, NormGradOp>([&](auto) { formHeadsGrad(op); })
      .Case([&](UnpackOp unpack) {
        for (const Value part : op->getResults())
          siblings[part] = kernels.size();
        claim(kernels.emplace_back(Kernel{unpack}), op);
      })
      .Case<KernelOpInterface, AllGatherOp, LocalRowsOp, PackOp, CrossEntropyOp, WeightGradOp,
            BiasGradOp>([&](auto alone) { claim(kernels.emplace_back(Kernel{alone}), op); });
  if (claimed.contains(op))
    return success();
  return emitError(op->getLoc()) << "cannot schedule '" << op->getName()
                                 << "'; use only ops of the tpo dialect";
}

void KernelFormer::formGemm(LinearOp first) {
  const Stack stack = getStack(first);
  // A stack with more parts than a weight can have takes several kernels.
  const size_t begin = llvm::find(stack.linears, first) - stack.linears.begin();
  const size_t end = std::min<size_t>(stack.linears.size(), begin + plan::limits::parts);

  Kernel &kernel = kernels.emplace_back();
  GemmKernel gemm{first.getInput()};
  for (const size_t index : llvm::seq(begin, end)) {
    claim(kernel, stack.linears[index]);
    if (!stack.biases.empty()) {
      claim(kernel, stack.outputs[index].getDefiningOp());
      gemm.biases.push_back(stack.biases[index]);
    }
    gemm.weights.push_back(stack.weights[index]);
    gemm.outputs.push_back(stack.outputs[index]);
    siblings[stack.outputs[index]] = kernels.size() - 1;
  }
  kernel.work = std::move(gemm);
}

void KernelFormer::formCombine(Operation *first) {
  Kernel kernel;
  CombineKernel combine{first->getOperand(0)};
  Value sum = combine.input;
  Operation *next = first;
  const auto take = [&] {
    claim(kernel, next);
    sum = next->getResult(0);
    next = soleUser<ShardingOpInterface>(sum);
  };
  if (isa<ReduceScatterOp, AllReduceOp>(first)) {
    combine.reduction = isa<AllReduceOp>(first) ? Reduction::All : Reduction::Scatter;
    take();
  }
  if (auto bias = dyn_cast_if_present<BiasOp>(next)) {
    combine.bias = bias.getBias();
    take();
  }
  if (auto add = dyn_cast_if_present<AddOp>(next)) {
    combine.residual = add.getLhs() == sum ? add.getRhs() : add.getLhs();
    take();
  }
  // The residual may be made after `first`, and the sum used before the norm.
  Operation *position = kernel.ops.empty() ? first : kernel.ops.back();

  if (kernel.ops.empty()) {
    combine.norm = matchRowNorm(first);
  } else {
    for (Operation *user : sum.getUsers())
      if (const RowNorm norm = matchRowNorm(user); norm.output)
        combine.norm = norm;
    if (!combine.norm.output || !sum.hasOneUse())
      combine.sum = sum;
  }
  if (combine.norm.output)
    claim(kernel, combine.norm.output.getDefiningOp());
  kernel.work = combine;
  deferred[position] = std::move(kernel);
}

void KernelFormer::markResidualSums() {
  SmallVector<CombineKernel *> allReduces;
  for (Kernel &kernel : kernels)
    if (auto *combine = std::get_if<CombineKernel>(&kernel.work);
        combine && combine->reduction == Reduction::All)
      allReduces.push_back(combine);
  for (CombineKernel *combine : allReduces) {
    const auto readers = llvm::count_if(
        allReduces, [&](const CombineKernel *later) { return later->residual == combine->sum; });
    combine->isSumOnlyResidual =
        combine->sum && combine->norm.output && combine->sum.getNumUses() == readers + 1;
  }
}

void KernelFormer::formHeads(Operation *first) {
  HeadsKernel::Section section{first->getOperand(0), dyn_cast<RmsNormOp>(first),
                               dyn_cast<RotaryOp>(first)};
  const int64_t headDim = section.norm ? getWidth(section.norm.getWeight().getType())
                                       : static_cast<int64_t>(section.rotary.getHeadDim());
  if (section.norm)
    if (auto rotary = soleUser<RotaryOp>(section.norm);
        rotary && std::cmp_equal(rotary.getHeadDim(), headDim))
      section.rotary = rotary;
  section.output = section.rotary ? section.rotary.getResult() : section.norm.getResult();

  const auto host = llvm::find_if(kernels, [&](const Kernel &kernel) {
    const auto *heads = std::get_if<HeadsKernel>(&kernel.work);
    return heads && heads->headDim == headDim && canJoin(*heads, section);
  });
  Kernel &kernel =
      host != kernels.end() ? *host : kernels.emplace_back(Kernel{HeadsKernel{headDim}});
  if (section.norm)
    claim(kernel, section.norm);
  if (section.rotary)
    claim(kernel, section.rotary);
  std::get<HeadsKernel>(kernel.work).sections.push_back(section);
}

/// One step reads parts of one buffer, and writes either only results or only its own buffers.
bool KernelFormer::canJoin(const HeadsKernel &heads, const HeadsKernel::Section &section) const {
  const HeadsKernel::Section &first = heads.sections.front();
  return heads.sections.size() < kernels::HeadKernel::maxSections && !isShard(section.input) &&
         siblings.contains(first.input) && siblings.contains(section.input) &&
         siblings.lookup(first.input) == siblings.lookup(section.input) &&
         isResult(first.output) == isResult(section.output);
}

/// Lets V ride along with Q and K, instead of taking a copy of its own.
void KernelFormer::carrySiblings(HeadsKernel &heads) {
  const auto source = siblings.find(heads.sections.front().input);
  if (source == siblings.end())
    return;
  const Kernel &kernel = kernels[source->second];
  const auto *gemm = std::get_if<GemmKernel>(&kernel.work);
  const ValueRange outputs =
      gemm ? ValueRange(gemm->outputs) : ValueRange(kernel.ops.front()->getResults());
  for (const Value output : outputs) {
    const HeadsKernel::Section move{output, {}, {}, output};
    if (outputs.size() > 1 && isResult(output) &&
        llvm::all_of(output.getUsers(), llvm::IsaPred<func::ReturnOp, PackOp>) &&
        holdsWholeHeads(output, heads.headDim) && canJoin(heads, move) &&
        carried.insert(output).second)
      heads.sections.push_back(move);
  }
}

Location Kernel::getLoc() const {
  return FusedLoc::get(ops.front()->getContext(),
                       llvm::map_to_vector(ops, [](Operation *op) { return op->getLoc(); }));
}

FailureOr<std::vector<Kernel>> formKernels(func::FuncOp function) {
  return KernelFormer().run(function.getBody().front());
}

} // namespace tpo
