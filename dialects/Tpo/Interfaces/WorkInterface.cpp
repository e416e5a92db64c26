// The work of each op in a decoder layer.
#include "Tpo/Interfaces/WorkInterface.h"

#include "Tpo/TpoOps.h"

using namespace mlir;

#include "Tpo/WorkInterface.cpp.inc"

namespace tpo {
namespace {

using Works = SmallVector<OpWork, 1>;
using enum OpWork::Kind;

/// On the rank that holds the most.
int64_t getLocalWidth(Value value, const WorkSplit &split) {
  const std::optional<FeatureSplit> features = getFeatureSplit(value.getType());
  return features ? llvm::divideCeilSigned(features->units(), split.tp) * features->unit
                  : getWidth(value.getType());
}

double getRowsPerToken(Value value, const WorkSplit &split) {
  return getPlacement(value.getType()) == Placement::Split0 ? 1 / static_cast<double>(split.tp) : 1;
}

/// From all of the op's activations to its result.
OpWork describe(Operation *op, OpWork::Kind kind, const WorkSplit &split, bool savesInputs) {
  OpWork work = {.kind = kind,
                 .name = op->getName().stripDialect(),
                 .rowsPerToken = getRowsPerToken(op->getResult(0), split),
                 .outputWidth = getLocalWidth(op->getResult(0), split)};
  for (const Value operand : op->getOperands())
    if (isActivation(operand.getType()))
      work.inputWidth += getLocalWidth(operand, split);
  work.savedWidth = savesInputs ? work.inputWidth : 0;
  return work;
}

/// A linear map needs nothing for its backward.
template <typename Op>
  requires llvm::is_one_of<Op, AddOp, RotaryOp>::value
Works listWork(Op op, const WorkSplit &split) {
  return {describe(op, Rows, split, /*savesInputs=*/false)};
}

template <typename Op>
  requires llvm::is_one_of<Op, RmsNormOp, LayerNormOp, RouteOp, GateOp>::value
Works listWork(Op op, const WorkSplit &split) {
  return {describe(op, Rows, split, /*savesInputs=*/true)};
}

Works listWork(MapOpInterface op, const WorkSplit &split) {
  OpWork work = describe(op, Rows, split, /*savesInputs=*/!op.getProgram().isLinear());
  work.outputWidth *= op->getNumResults();
  return {work};
}

/// A bias joins the kernel before or after it, and local rows are a view.
template <typename Op>
  requires llvm::is_one_of<Op, BiasOp, LocalRowsOp>::value
Works listWork(Op /*op*/, const WorkSplit & /*split*/) {
  return {};
}

template <typename Op>
  requires llvm::is_one_of<Op, AllGatherOp, ReduceScatterOp, AllReduceOp>::value
Works listWork(Op op, const WorkSplit &split) {
  if (split.tp == 1)
    return {};
  constexpr OpWork::Kind reduction = std::is_same_v<Op, AllReduceOp> ? AllReduce : ReduceScatter;
  OpWork work = describe(op, std::is_same_v<Op, AllGatherOp> ? AllGather : reduction, split,
                         /*savesInputs=*/false);
  work.rowsPerToken = 1;
  return {work};
}

Works listWork(LinearOp op, const WorkSplit &split) {
  OpWork work = describe(op, Gemm, split, /*savesInputs=*/true);
  work.readsGathered = split.tp > 1 && op.getInput().getDefiningOp<AllGatherOp>();
  return {work};
}

template <typename Op>
  requires llvm::is_one_of<Op, AttentionOp, AdjustedAttentionOp>::value
Works listWork(Op op, const WorkSplit &split) {
  OpWork work = describe(op, Attention, split, /*savesInputs=*/true);
  work.keyDim = work.valueDim = op.getHeadDimAttr().getInt();
  work.heads = getLocalWidth(op.getQuery(), split) / work.keyDim;
  work.kvHeads = getLocalWidth(op.getKey(), split) / work.keyDim;
  work.window = static_cast<int64_t>(op.getWindow());
  return {work};
}

/// As frameworks train it: one kernel rotates and lays out whole keys, and plain attention follows.
Works listWork(LatentAttentionOp op, const WorkSplit &split) {
  const int64_t allHeads = op.getHeadsAttr().getInt();
  OpWork attention = describe(op, Attention, split, /*savesInputs=*/false);
  attention.heads = attention.kvHeads = allHeads / split.tp;
  attention.keyDim = getWidth(op.getQuery().getType()) / allHeads;
  attention.valueDim = getWidth(op.getType()) / allHeads;
  const OpWork rotary = {.name = "rotary",
                         .inputWidth = attention.inputWidth,
                         .outputWidth =
                             attention.heads * ((2 * attention.keyDim) + attention.valueDim)};
  attention.inputWidth = attention.savedWidth = rotary.outputWidth;
  return {rotary, attention};
}

Works listWork(ExpertsOp op, const WorkSplit &split) {
  const int64_t hidden = getWidth(op.getType());
  const int64_t experts = getWidth(op.getRouting().getType());
  const int64_t topK = op.getTopKAttr().getInt();
  const int64_t width = llvm::divideCeilSigned(getWidth(op.getDown().getType()), split.expertTp);
  const int64_t upWidth =
      op.getUp().getType().getDimSize(0) / experts / getWidth(op.getDown().getType()) * width;
  const double ownRows = getRowsPerToken(op.getInput(), split);
  const double sentRows = ownRows * static_cast<double>(topK);
  const double expertRows = sentRows * static_cast<double>(split.expertTp);

  Works works = {{Rows, "permute", sentRows, hidden, hidden},
                 {AllToAll, "dispatch", sentRows, hidden, hidden}};
  const auto addExpertWork = [&](OpWork work) {
    work.isExpert = true;
    work.groups = work.kind == Gemm ? experts : 1;
    works.push_back(work);
  };
  if (split.expertTp > 1)
    addExpertWork({AllGather, "all_gather", expertRows, hidden, hidden});
  addExpertWork({Gemm, "experts_up", expertRows, hidden, upWidth, hidden});
  addExpertWork({Rows, "activate", expertRows, upWidth, width, upWidth});
  addExpertWork({Gemm, "experts_down", expertRows, width, hidden, width});
  if (split.expertTp > 1)
    addExpertWork({ReduceScatter, "reduce_scatter", expertRows, hidden, hidden});
  works.push_back({AllToAll, "combine", sentRows, hidden, hidden});
  works.push_back({Rows, "unpermute", ownRows, topK * hidden, hidden});
  return works;
}

template <typename Op>
concept ListsWork = requires(Op op) { listWork(op, WorkSplit()); };

/// Any other op of a model that is one kernel moves its rows once, and saves its inputs.
template <typename Op>
concept HasDefaultWork = std::derived_from<Op, KernelOpInterface::Trait<Op>> &&
                         std::derived_from<Op, ShardingOpInterface::Trait<Op>>;

template <typename Op>
struct WorkModel : WorkOpInterface::ExternalModel<WorkModel<Op>, Op> {
  [[nodiscard]] Works getWork(Operation *op, const WorkSplit &split) const {
    if constexpr (ListsWork<Op>)
      return listWork(cast<Op>(op), split);
    else
      return {describe(op, Rows, split, /*savesInputs=*/true)};
  }
};

template <typename Op>
void attachIfKnown(MLIRContext &context) {
  if constexpr (ListsWork<Op> || HasDefaultWork<Op>)
    Op::template attachInterface<WorkModel<Op>>(context);
}

template <typename... Ops>
void attach(MLIRContext &context) {
  (attachIfKnown<Ops>(context), ...);
}

} // namespace

void attachWorkInterface(MLIRContext &context) {
  attach<
#define GET_OP_LIST
#include "Tpo/TpoOps.cpp.inc"
      >(context);
}

} // namespace tpo
