// Every strategy is the same walk over the kernels. They differ only in the rows that each step
// takes, and in how StepBuilder::exchange moves them.
#include "ExpandVariant.h"

#include "StepBuilder.h"

using namespace mlir;

namespace tpo {
namespace {

using plan::Rows;
using plan::RowSpace;

RowSpace spaceOf(Value view) { return cast<sched::BufferType>(view.getType()).getSpace(); }

class VariantExpander {
public:
  VariantExpander(func::FuncOp source, ExpandedFunction &function, sched::VariantOp variant)
      : function(function), steps(variant), loc(source.getLoc()),
        returned(source.getBody().front().getTerminator()),
        blocks(static_cast<int>(variant.getBlocks().size())),
        outputs(function.op.getBuffers().drop_front(function.op.getInputCount())) {
    const auto *input = function.op.getBuffers().begin();
    for (const Value argument : source.getArguments())
      if (isActivation(argument.getType()))
        homes[argument] = *input++;
  }

  void run(ArrayRef<Kernel> kernels) {
    for (const Kernel &kernel : kernels) {
      loc = kernel.getLoc();
      std::visit([&](const auto &work) { expand(work); }, kernel.work);
    }
    for (auto [value, output] : llvm::zip_equal(returned->getOperands(), outputs))
      if (homes.at(value) != output) {
        loc = value.getLoc();
        copy(value, output);
      }
  }

private:
  //===--------------------------------------------------------------------===//
  // Kernels
  //===--------------------------------------------------------------------===//

  void expand(const GemmKernel &gemm) {
    const Value input = readContiguous(gemm.input);
    const Value weight = pack(gemm.weights);
    const Value bias = gemm.biases.empty() ? Value() : pack(gemm.biases);
    const Value output =
        gemm.outputs.size() == 1 ? place(gemm.outputs[0]) : placePacked(gemm.outputs);
    for (const Rows rows : rowsOf(gemm))
      steps.add<sched::GemmOp>(loc, rows, input, weight, bias, output, /*joins=*/false,
                               /*spareSms=*/0U);
  }

  void expand(CombineKernel combine) {
    const Value input = readContiguous(combine.input);
    const Value inbox = combine.reduces ? scatter(combine.input) : Value();
    const Value bias = combine.bias ? pack(combine.bias) : Value();
    const Value residual = combine.residual ? readContiguous(combine.residual) : Value();
    const Value sum = combine.sum ? place(combine.sum) : Value();
    const Value norm = combine.norm ? pack(combine.norm.getWeight()) : Value();
    const FloatAttr epsilon = combine.norm ? combine.norm.getEpsilonAttr() : FloatAttr();
    const Value normed = combine.norm ? place(combine.norm) : Value();
    for (const Rows rows : rowsOf(combine.sum ? combine.sum : combine.norm.getResult()))
      if (inbox)
        steps.add<sched::ReduceOp>(loc, rows, input, inbox, bias, residual, sum, norm, epsilon,
                                   normed);
      else
        steps.add<sched::CombineOp>(loc, rows, input, bias, residual, sum, norm, epsilon, normed);
  }

  void expand(const HeadsKernel &heads) {
    SmallVector<Attribute> sections;
    SmallVector<Value> inputs;
    SmallVector<Value> norms;
    SmallVector<Value> results;
    for (const HeadsKernel::Section &section : heads.sections)
      inputs.push_back(homes.at(section.input));
    for (auto [input, norm, rotary, output] : heads.sections) {
      sections.push_back(sched::SectionAttr::get(loc.getContext(),
                                                 norm ? norm.getEpsilonAttr() : FloatAttr(),
                                                 rotary ? rotary.getBaseAttr() : FloatAttr()));
      if (norm)
        norms.push_back(pack(norm.getWeight()));
      results.push_back(place(output, /*canScatter=*/true));
    }
    for (const Rows rows : rowsOf(heads.sections.front().output))
      steps.add<sched::HeadsOp>(loc, rows, static_cast<uint64_t>(heads.headDim),
                                ArrayAttr::get(loc.getContext(), sections), ValueRange(inputs),
                                ValueRange(norms), ValueRange(results));
  }

  void expand(ActivateOp op) {
    const Value input = readContiguous(op.getInput());
    const Value multiplier = op.getMultiplier() ? readContiguous(op.getMultiplier()) : Value();
    const Value output = place(op);
    for (const Rows rows : rowsOf(op))
      steps.add<sched::ActivateOp>(loc, rows, static_cast<sched::Activation>(op.getFunction()),
                                   input, multiplier, output);
  }

  void expand(AttentionOp op) {
    steps.add<sched::AttentionOp>(loc, Rows(), op.getHeadDim(), op.getWindow(),
                                  homes.at(op.getQuery()), homes.at(op.getKey()),
                                  homes.at(op.getValue()), place(op));
  }

  void expand(AllGatherOp op) {
    Value gathered = gatherBuffers.lookup(op.getInput());
    gatherBuffers.erase(op.getInput());
    if (!gathered) {
      gathered = newGatherBuffer(op.getInput());
      copy(op.getInput(), gathered);
    }
    for (int block = 0; block < blocks; ++block)
      steps.exchange(loc, block, gathered, gathered);
    homes[op] = gathered;
  }

  void expand(LocalRowsOp op) {
    const Value whole = homes.at(op.getInput());
    homes[op] = whole;
  }

  /// Starts a reduce-scatter, and returns the inbox that it fills. One rank needs none.
  Value scatter(Value partial) {
    if (steps.tp() == 1)
      return {};
    const Value inbox = newBuffer(sched::Arena::Shared, RowSpace::Inbox, partial);
    for (int block = 0; block < blocks; ++block)
      steps.exchange(loc, block, homes.at(partial), inbox);
    return inbox;
  }

  void copy(Value value, Value output) {
    for (const Rows rows : rowsOf(value))
      steps.add<sched::CopyOp>(loc, rows, homes.at(value), output);
  }

  //===--------------------------------------------------------------------===//
  // Rows
  //===--------------------------------------------------------------------===//

  [[nodiscard]] SmallVector<Rows> rowsOf(Value value) const {
    SmallVector<Rows> rows;
    for (int block = 0; block < blocks; ++block)
      rows.push_back({block, isShard(value) ? 0 : Rows::allShards});
    return rows;
  }

  [[nodiscard]] SmallVector<Rows> rowsOf(const GemmKernel &gemm) const {
    const bool gathers = gemm.input.getDefiningOp<AllGatherOp>() != nullptr;
    if (!steps.cutsByRank() || (!gathers && !isUsedBy<ReduceScatterOp>(gemm.outputs[0])))
      return rowsOf(gemm.outputs[0]);
    // Sends go to peers 1, 2, ... and so arrive from tp - 1, tp - 2, ... This rank's own shard
    // needs no transfer: it comes first after a gather, and last before a scatter.
    const int tp = steps.tp();
    SmallVector<Rows> rows;
    for (int block = 0; block < blocks; ++block)
      for (int turn = 0; turn < tp; ++turn)
        rows.push_back({block, (gathers ? tp - turn : turn + 1) % tp});
    return rows;
  }

  //===--------------------------------------------------------------------===//
  // Memory
  //===--------------------------------------------------------------------===//

  /// The row space in which a block of all shards lies back to back.
  [[nodiscard]] RowSpace blockOrder() const {
    return blocks == 1 ? RowSpace::Tokens : RowSpace::Blocks;
  }

  [[nodiscard]] RowSpace naturalSpace(Value value) const {
    return isShard(value) ? RowSpace::Shard : blockOrder();
  }

  [[nodiscard]] bool isContiguous(Value value, Value view) const {
    return isShard(value) || spaceOf(view) == blockOrder();
  }

  Value newBuffer(sched::Arena arena, RowSpace space, ValueRange values) {
    const auto parts =
        llvm::map_to_vector(values.getTypes(), [](Type type) { return getExtent(type, 1); });
    return steps.buffer(loc, arena, sched::BufferType::get(loc.getContext(), space, parts));
  }

  Value newGatherBuffer(Value shard) {
    return newBuffer(steps.tp() > 1 ? sched::Arena::Shared : sched::Arena::Scratch, blockOrder(),
                     shard);
  }

  /// A view of `value` that a kernel can read block by block, gathering its rows if need be.
  Value readContiguous(Value value) {
    if (isContiguous(value, homes.at(value)))
      return homes.at(value);
    Value &gathered = inBlockOrder[value];
    if (!gathered) {
      gathered = newBuffer(sched::Arena::Scratch, blockOrder(), value);
      copy(value, gathered);
    }
    return gathered;
  }

  /// Decides where a kernel writes `value`: where it is needed next, if the kernel can reach that.
  Value place(Value value, bool canScatter = false) {
    if (isUsedBy<AllGatherOp>(value))
      return homes[value] = gatherBuffers[value] = newGatherBuffer(value);
    for (auto [result, output] : llvm::zip_equal(returned->getOperands(), outputs))
      if (result == value && (canScatter || isContiguous(value, output)))
        return homes[value] = output;
    return homes[value] = newBuffer(sched::Arena::Scratch, naturalSpace(value), value);
  }

  Value placePacked(ArrayRef<Value> values) {
    const Value packed = newBuffer(sched::Arena::Scratch, naturalSpace(values[0]), values);
    for (auto [index, value] : llvm::enumerate(values))
      homes[value] = steps.part(loc, packed, index);
    return packed;
  }

  /// The function's weight in which these arguments of the source are stacked.
  Value pack(ValueRange weights) {
    const auto numbers = llvm::map_to_vector<3>(
        weights, [](Value weight) { return cast<BlockArgument>(weight).getArgNumber(); });
    if (const auto *known = llvm::find(function.weights, numbers); known != function.weights.end())
      return function.op.getWeights()[known - function.weights.begin()];
    function.weights.push_back(numbers);
    const Type first = weights.front().getType();
    const auto parts =
        llvm::map_to_vector(weights.getTypes(), [](Type type) { return getExtent(type, 0); });
    const plan::Extent columns = isVector(first) ? plan::Extent{1, 0} : getExtent(first, 1);
    return function.op.getBody()->addArgument(
        sched::WeightType::get(loc.getContext(), parts, columns), loc);
  }

  ExpandedFunction &function;
  StepBuilder steps;
  /// Of the kernel being expanded.
  Location loc;
  Operation *returned;
  int blocks;
  SmallVector<Value> outputs;
  /// The view that holds each of the source's activations.
  DenseMap<Value, Value> homes;
  DenseMap<Value, Value> inBlockOrder;
  /// Shards that were written straight into the buffer that will gather them.
  DenseMap<Value, Value> gatherBuffers;
};

} // namespace

void expandVariant(func::FuncOp source, ArrayRef<Kernel> kernels, ExpandedFunction &function,
                   sched::VariantOp variant) {
  VariantExpander(source, function, variant).run(kernels);
}

} // namespace tpo
