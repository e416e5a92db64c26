#include "Tpo/Ops/MapBody.h"

#include "Tpo/TpoOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;

namespace tpo {
namespace {

using arith::CmpFPredicate;
using scalar::Term;

struct BodyOp {
  StringLiteral name;
  scalar::Op op;
};
constexpr std::array<BodyOp, 23> bodyOps{{
    {"arith.negf", scalar::Op::Neg},       {"arith.addf", scalar::Op::Add},
    {"arith.subf", scalar::Op::Sub},       {"arith.mulf", scalar::Op::Mul},
    {"arith.divf", scalar::Op::Div},       {"arith.minimumf", scalar::Op::Min},
    {"arith.maximumf", scalar::Op::Max},   {"arith.minnumf", scalar::Op::MinNum},
    {"arith.maxnumf", scalar::Op::MaxNum}, {"math.absf", scalar::Op::Abs},
    {"math.floor", scalar::Op::Floor},     {"math.roundeven", scalar::Op::RoundEven},
    {"math.sqrt", scalar::Op::Sqrt},       {"math.rsqrt", scalar::Op::Rsqrt},
    {"math.exp", scalar::Op::Exp},         {"math.expm1", scalar::Op::Expm1},
    {"math.log", scalar::Op::Log},         {"math.log1p", scalar::Op::Log1p},
    {"math.powf", scalar::Op::Pow},        {"math.tanh", scalar::Op::Tanh},
    {"math.erf", scalar::Op::Erf},         {"math.sin", scalar::Op::Sin},
    {"math.cos", scalar::Op::Cos},
}};

struct Comparison {
  CmpFPredicate predicate;
  /// It holds exactly where `predicate` does not.
  CmpFPredicate opposite;
  scalar::Op op;
  bool swapsOperands = false;
};
constexpr std::array<Comparison, 5> comparisons{{
    {CmpFPredicate::OEQ, CmpFPredicate::UNE, scalar::Op::Eq},
    {CmpFPredicate::OLT, CmpFPredicate::UGE, scalar::Op::Lt},
    {CmpFPredicate::OLE, CmpFPredicate::UGT, scalar::Op::Le},
    {CmpFPredicate::OGT, CmpFPredicate::ULE, scalar::Op::Lt, true},
    {CmpFPredicate::OGE, CmpFPredicate::ULT, scalar::Op::Le, true},
}};

/// Null if there is none.
template <typename Row, size_t Count>
const Row *findRow(const std::array<Row, Count> &table, const auto &matches) {
  const Row *found = llvm::find_if(table, matches);
  return found == table.end() ? nullptr : found;
}

const BodyOp *findBodyOp(Operation &op) {
  return findRow(bodyOps,
                 [&](const BodyOp &row) { return row.name == op.getName().getStringRef(); });
}

const Comparison *findComparison(arith::CmpFOp op) {
  return findRow(comparisons, [&](const Comparison &row) {
    return row.predicate == op.getPredicate() || row.opposite == op.getPredicate();
  });
}

LogicalResult verifyBodyOp(Operation &op) {
  if (!findBodyOp(op) &&
      !isa<arith::ConstantOp, arith::CmpFOp, arith::SelectOp, CallOpInterface>(op))
    return emitError(op.getLoc(), "a tpo.map cannot hold '")
           << op.getName() << "'; use arith.constant, arith.cmpf, arith.select, "
           << llvm::join(llvm::map_range(bodyOps, [](const BodyOp &row) { return row.name; }), ", ")
           << " or func.call";
  auto compare = dyn_cast<arith::CmpFOp>(op);
  if (compare && !findComparison(compare))
    return op.emitOpError("in a tpo.map cannot be '")
           << stringifyEnum(compare.getPredicate())
           << "'; use oeq, une, olt, ole, ogt, oge, ult, ule, ugt or uge";
  // That leaves a comparison as the only source of an i1, and a select as its only user.
  SmallVector<Type> types(op.getOperands().drop_front(isa<arith::SelectOp>(op) ? 1 : 0).getTypes());
  if (!compare)
    llvm::append_range(types, op.getResultTypes());
  for (const Type type : types)
    if (!type.isF32())
      return op.emitOpError("works on ") << type << " in a tpo.map; use f32";
  return success();
}

/// a / (1 + exp(-x)) is a * sigmoid(x), which has a fast form and a slope that cannot overflow.
Term readQuotient(Term numerator, Term denominator) {
  if (denominator.is(scalar::Op::Add))
    for (const int side : {0, 1})
      if (const Term power = denominator.argument(side);
          power.is(scalar::Op::Exp) && denominator.argument(1 - side).is(1.0F))
        return numerator == power ? compute(scalar::Op::Sigmoid, power.argument(0))
                                  : numerator * compute(scalar::Op::Sigmoid, -power.argument(0));
  return numerator / denominator;
}

Term readSelect(arith::SelectOp select, const DenseMap<Value, Term> &terms) {
  auto compare = select.getCondition().getDefiningOp<arith::CmpFOp>();
  const Comparison &comparison = *findComparison(compare);
  const int first = comparison.swapsOperands ? 1 : 0;
  const int taken = compare.getPredicate() == comparison.predicate ? 1 : 2;
  const Term condition = compute(comparison.op, terms.at(compare.getOperand(first)),
                                 terms.at(compare.getOperand(1 - first)));
  return compute(scalar::Op::Select, condition, terms.at(select.getOperand(taken)),
                 terms.at(select.getOperand(3 - taken)));
}

Value writeNode(ImplicitLocOpBuilder &builder, const scalar::Node &node, ValueRange operands) {
  const auto constant = [&](float value) {
    return builder.createOrFold<arith::ConstantOp>(builder.getF32FloatAttr(value));
  };
  if (node.op == scalar::Op::Constant)
    return constant(node.constant);
  if (node.op == scalar::Op::Select)
    return arith::SelectOp::create(builder, operands[0], operands[1], operands[2]);
  if (node.op == scalar::Op::Sigmoid) {
    const Value one = constant(1);
    const Value negated = arith::NegFOp::create(builder, operands[0]);
    const Value power = writeNode(builder, {scalar::Op::Exp}, negated);
    return arith::DivFOp::create(builder, one, arith::AddFOp::create(builder, power, one));
  }
  const auto computesIt = [&](const auto &row) { return row.op == node.op; };
  if (const Comparison *comparison = findRow(comparisons, computesIt))
    return arith::CmpFOp::create(builder, comparison->predicate, operands[0], operands[1]);
  OperationState state(builder.getLoc(), findRow(bodyOps, computesIt)->name, operands,
                       builder.getF32Type());
  return builder.OpBuilder::create(state)->getResult(0);
}

} // namespace

bool isMapArithmetic(Operation &op) {
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return findComparison(compare) != nullptr;
  return isa<arith::SelectOp>(op) || findBodyOp(op) != nullptr;
}

LogicalResult verifyMapBody(Block &body) {
  return success(llvm::all_of(body.without_terminator(),
                              [](Operation &op) { return succeeded(verifyBodyOp(op)); }));
}

scalar::Program readMapBody(Block &body) {
  scalar::Program program;
  DenseMap<Value, Term> terms;
  for (const BlockArgument argument : body.getArguments())
    terms[argument] = program.input(static_cast<int>(argument.getArgNumber()));
  const auto read = [&](Operation &op) -> Term {
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return program.constant(cast<FloatAttr>(constant.getValue()).getValue().convertToFloat());
    if (auto select = dyn_cast<arith::SelectOp>(op))
      return readSelect(select, terms);
    // A call is unknown, and so not linear. No pass takes a graph before its calls are inlined.
    if (isa<CallOpInterface>(op))
      return program.constant(std::numeric_limits<float>::quiet_NaN());
    if (isa<arith::DivFOp>(op))
      return readQuotient(terms.at(op.getOperand(0)), terms.at(op.getOperand(1)));
    return compute(findBodyOp(op)->op, terms.at(op.getOperand(0)),
                   op.getNumOperands() > 1 ? terms.at(op.getOperand(1)) : Term());
  };
  for (Operation &op : body.without_terminator())
    if (!isa<arith::CmpFOp>(op))
      for (const Value result : op.getResults())
        terms.try_emplace(result, read(op));
  for (const Value result : body.getTerminator()->getOperands())
    program.results.push_back(terms.at(result).index);
  return program;
}

void writeMapBody(const scalar::Program &program, Block &body, Location loc) {
  // While it is being parsed, the block has no op to take a context from.
  ImplicitLocOpBuilder builder(loc, loc.getContext());
  builder.setInsertionPointToEnd(&body);
  SmallVector<Value> values;
  const auto valuesOf = [&](ArrayRef<int> nodes) {
    return llvm::map_to_vector(nodes, [&](int node) { return values[node]; });
  };
  for (const scalar::Node &node : program.nodes)
    values.push_back(
        node.op == scalar::Op::Input
            ? body.getArgument(node.input)
            : writeNode(builder, node,
                        valuesOf(ArrayRef(node.arguments).take_front(arityOf(node.op)))));
  YieldOp::create(builder, valuesOf(program.results));
}

} // namespace tpo
