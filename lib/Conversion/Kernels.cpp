#include "Kernels.h"

#include "plan/Limits.h"
#include "plan/Step.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

bool isResult(Value value) { return isUsedBy<func::ReturnOp>(value); }

bool isPartial(Value value) { return getPlacement(value.getType()) == Placement::Partial; }

bool isFullWidth(RmsNormOp norm) {
  return getWidth(norm.getWeight().getType()) == getWidth(norm.getType()) &&
         !getExtent(norm.getType(), 1).isSplit();
}

bool holdsWholeHeads(Value value, int64_t headDim) {
  const plan::Extent columns = getExtent(value.getType(), 1);
  return (columns.isSplit() ? columns.unit : columns.size) % headDim == 0;
}

class KernelFormer {
public:
  FailureOr<std::vector<Kernel>> run(Block &body) {
    for (Operation &op : body.without_terminator()) {
      if (!claimed.contains(&op) && failed(form(&op)))
        return failure();
      if (auto node = deferred.find(&op); node != deferred.end())
        kernels.push_back(std::move(node->second));
    }
    for (Kernel &kernel : kernels)
      if (auto *heads = std::get_if<HeadsKernel>(&kernel.work))
        carrySiblings(*heads);
    return std::move(kernels);
  }

private:
  LogicalResult form(Operation *op) {
    const size_t before = claimed.size();
    TypeSwitch<Operation *>(op)
        .Case([&](LinearOp linear) { formGemm(linear); })
        .Case<ReduceScatterOp, BiasOp, AddOp>([&](auto) { formCombine(op); })
        .Case([&](RmsNormOp norm) { isFullWidth(norm) ? formCombine(op) : formHeads(op); })
        .Case([&](RotaryOp) { formHeads(op); })
        .Case<ActivateOp, AttentionOp, AllGatherOp, LocalRowsOp>(
            [&](auto alone) { claim(kernels.emplace_back(Kernel{alone}), op); });
    if (claimed.size() > before)
      return success();
    return emitError(op->getLoc())
           << "cannot schedule '" << op->getName() << "'; run --tpo-decompose-all-reduce first";
  }

  /// The op that alone uses `value`, if it is an `Op` that no kernel has yet.
  template <typename Op>
  Op soleUser(Value value) const {
    if (!value.hasOneUse() || claimed.contains(*value.user_begin()))
      return {};
    return dyn_cast<Op>(*value.user_begin());
  }

  Value claim(Kernel &kernel, Operation *op) {
    claimed.insert(op);
    kernel.ops.push_back(op);
    return op->getResult(0);
  }

  void formGemm(LinearOp first) {
    SmallVector<LinearOp> linears{first};
    // A partial sum is sent as whole rows, so it cannot share them with another product.
    if (!isPartial(first))
      for (Operation *op = first->getNextNode(); op; op = op->getNextNode())
        if (auto linear = dyn_cast<LinearOp>(op); linear && linear.getInput() == first.getInput() &&
                                                  !isPartial(linear) &&
                                                  linears.size() < plan::limits::parts)
          linears.push_back(linear);
    const bool biased =
        llvm::all_of(linears, [&](LinearOp linear) { return soleUser<BiasOp>(linear) != nullptr; });

    Kernel &kernel = kernels.emplace_back();
    GemmKernel gemm{first.getInput()};
    for (LinearOp linear : linears) {
      Value output = claim(kernel, linear);
      if (biased) {
        auto bias = soleUser<BiasOp>(output);
        gemm.biases.push_back(bias.getBias());
        output = claim(kernel, bias);
      }
      gemm.weights.push_back(linear.getWeight());
      gemm.outputs.push_back(output);
      siblings[output] = kernels.size() - 1;
    }
    kernel.work = std::move(gemm);
  }

  void formCombine(Operation *first) {
    Kernel kernel;
    CombineKernel combine{first->getOperand(0), isa<ReduceScatterOp>(first)};
    Value sum = combine.input;
    Operation *next = first;
    const auto take = [&] {
      sum = claim(kernel, next);
      next = soleUser<ShardingOpInterface>(sum);
    };
    if (combine.reduces)
      take();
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
      combine.norm = cast<RmsNormOp>(first);
    } else {
      for (Operation *user : sum.getUsers())
        if (auto norm = dyn_cast<RmsNormOp>(user); norm && isFullWidth(norm))
          combine.norm = norm;
      if (!combine.norm || !sum.hasOneUse())
        combine.sum = sum;
    }
    if (combine.norm)
      claim(kernel, combine.norm);
    kernel.work = combine;
    deferred[position] = std::move(kernel);
  }

  void formHeads(Operation *first) {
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
  bool canJoin(const HeadsKernel &heads, const HeadsKernel::Section &section) const {
    const HeadsKernel::Section &first = heads.sections.front();
    return heads.sections.size() < plan::Heads::maxSections && !isShard(section.input) &&
           siblings.contains(first.input) && siblings.contains(section.input) &&
           siblings.lookup(first.input) == siblings.lookup(section.input) &&
           isResult(first.output) == isResult(section.output);
  }

  /// Lets V ride along with Q and K, instead of taking a copy of its own.
  void carrySiblings(HeadsKernel &heads) {
    const auto gemm = siblings.find(heads.sections.front().input);
    if (gemm == siblings.end())
      return;
    const auto &outputs = std::get<GemmKernel>(kernels[gemm->second].work).outputs;
    for (const Value output : outputs) {
      const HeadsKernel::Section move{output, {}, {}, output};
      if (outputs.size() > 1 && isResult(output) && output.hasOneUse() &&
          holdsWholeHeads(output, heads.headDim) && canJoin(heads, move) &&
          carried.insert(output).second)
        heads.sections.push_back(move);
    }
  }

  std::vector<Kernel> kernels;
  /// Kernels to list once the walk has reached this op.
  DenseMap<Operation *, Kernel> deferred;
  DenseSet<Operation *> claimed;
  /// For each output of a GEMM, that kernel's index.
  DenseMap<Value, size_t> siblings;
  DenseSet<Value> carried;
};

} // namespace

Location Kernel::getLoc() const {
  return FusedLoc::get(ops.front()->getContext(),
                       llvm::map_to_vector(ops, [](Operation *op) { return op->getLoc(); }));
}

plan::Extent getExtent(Type tensor, int64_t dim) {
  const auto type = cast<RankedTensorType>(tensor);
  const auto split = dyn_cast_if_present<SplitAttr>(type.getEncoding());
  return {type.getDimSize(dim), split && split.getDim() == dim ? split.getUnit() : 0};
}

FailureOr<std::vector<Kernel>> formKernels(func::FuncOp function) {
  return KernelFormer().run(function.getBody().front());
}

} // namespace tpo
