#include "ExpandFunction.h"
#include "tpo/Conversion/Passes.h"
#include "tpo/Export/TensorNames.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_EXPANDSCHEDULEPASS
#include "lib/Conversion/Passes.h.inc"

namespace {

/// A function's schedules, cut off at the plan's capacity.
FailureOr<SmallVector<ScheduleAttr>> schedulesOf(func::FuncOp function, int64_t maxTokens) {
  MLIRContext *context = function.getContext();
  if (!function.getOps<AttentionOp>().empty())
    return SmallVector{ScheduleAttr::get(context, Strategy::Serial, maxTokens, {1}, 1)};
  SmallVector<ScheduleAttr> schedules;
  if (const auto listed = function->getAttrOfType<ArrayAttr>(TpoDialect::schedulesAttrName))
    for (const ScheduleAttr schedule : listed.getAsRange<ScheduleAttr>()) {
      schedules.push_back(ScheduleAttr::get(context, schedule.getStrategy(),
                                            std::min(schedule.getUpTo(), maxTokens),
                                            schedule.getBlocks(), schedule.getAlign()));
      if (schedule.getUpTo() >= maxTokens)
        return schedules;
    }
  return emitError(function.getLoc()) << "@" << function.getSymName() << " has no schedule for "
                                      << maxTokens << " tokens; run --tpo-choose-schedule first";
}

/// Turns the entry function into tensors, weights and calls.
class EntryExpander {
public:
  EntryExpander(OpBuilder &builder, const llvm::StringMap<ExpandedFunction> &functions)
      : builder(builder), functions(functions) {}

  LogicalResult run(func::FuncOp entry) {
    for (const auto &[argument, name] : getNamedInputs(entry))
      declare(argument, sched::Role::Input, name);
    for (OpOperand &result : entry.getBody().front().getTerminator()->getOpOperands()) {
      if (!result.get().getDefiningOp<func::CallOp>() || tensors.contains(result.get()))
        return emitError(result.getOwner()->getLoc(),
                         "each result must be a distinct value that the graph computes");
      declare(result.get(), sched::Role::Output, getOutputName(entry, result.getOperandNumber()));
    }
    for (auto [index, call] : llvm::enumerate(entry.getOps<func::CallOp>()))
      if (failed(expandCall(call, index)))
        return failure();
    return success();
  }

private:
  void declare(Value value, sched::Role role, const std::string &name) {
    tensors[value] = sched::TensorOp::create(builder, value.getLoc(),
                                             getArgumentType(value.getType()), role, name, nullptr);
  }

  LogicalResult expandCall(func::CallOp call, size_t index) {
    const auto callee = functions.find(call.getCallee());
    if (callee == functions.end())
      return emitError(call.getLoc(), "the entry function cannot call itself");
    SmallVector<Value> operands;
    for (const Value operand : call.getOperands())
      if (isActivation(operand.getType()))
        operands.push_back(tensors.at(operand));
    for (const OpResult result : call.getResults()) {
      if (!tensors.contains(result))
        declare(result, sched::Role::Temporary,
                ("call" + Twine(index) + "." + Twine(result.getResultNumber())).str());
      operands.push_back(tensors.at(result));
    }

    sched::FunctionOp function = callee->second.op;
    for (auto [numbers, argument] :
         llvm::zip_equal(callee->second.weights, function.getWeights())) {
      SmallVector<Attribute> names;
      for (const unsigned number : numbers) {
        const Value weight = call.getOperand(number);
        auto parameter = weight.getDefiningOp<ParameterOp>();
        if (!parameter)
          return emitError(weight.getLoc(), "a weight cannot be an argument; use tpo.parameter");
        names.push_back(parameter.getNameAttr());
      }
      const ArrayAttr packed = builder.getArrayAttr(names);
      Value &weight = weights[{packed, argument.getType()}];
      if (!weight)
        weight = sched::WeightOp::create(builder, call.getOperand(numbers[0]).getLoc(),
                                         argument.getType(), packed);
      operands.push_back(weight);
    }
    sched::CallOp::create(builder, call.getLoc(), call.getCallee(), operands);
    return success();
  }

  OpBuilder &builder;
  const llvm::StringMap<ExpandedFunction> &functions;
  DenseMap<Value, Value> tensors;
  DenseMap<std::pair<Attribute, Type>, Value> weights;
};

LogicalResult expandModule(ModuleOp module) {
  if (failed(checkReadyToSchedule(module)))
    return failure();
  const auto maxTokens = module->getAttrOfType<IntegerAttr>(TpoDialect::maxTokensAttrName);
  const auto cluster = module->getAttrOfType<StringAttr>(TpoDialect::clusterAttrName);
  if (!maxTokens || !cluster)
    return emitError(module.getLoc(), "the module lacks tpo.max_tokens or tpo.cluster; run "
                                      "--tpo-choose-schedule first");
  const auto sources = llvm::to_vector(module.getOps<func::FuncOp>());
  auto entries = llvm::filter_to_vector(sources, [](func::FuncOp op) { return op.isPublic(); });
  if (entries.size() != 1)
    return emitError(module.getLoc(), "the module has ")
           << entries.size() << " public functions; keep one as its entry point";

  auto builder = OpBuilder::atBlockEnd(module.getBody());
  createPlan(builder, module, maxTokens.getInt(), cluster);
  llvm::StringMap<ExpandedFunction> functions;
  for (func::FuncOp source : sources) {
    if (source.isPublic())
      continue;
    const auto schedules = schedulesOf(source, maxTokens.getInt());
    if (failed(schedules))
      return failure();
    auto function = expandFunction(builder, source, *schedules);
    if (failed(function))
      return failure();
    functions[source.getSymName()] = std::move(*function);
  }
  if (failed(EntryExpander(builder, functions).run(entries.front())))
    return failure();

  for (func::FuncOp source : sources)
    source.erase();
  for (const StringRef moved : {TpoDialect::modelAttrName, TpoDialect::tpAttrName,
                                TpoDialect::clusterAttrName, TpoDialect::maxTokensAttrName})
    module->removeAttr(moved);
  return success();
}

struct ExpandSchedulePass : impl::ExpandSchedulePassBase<ExpandSchedulePass> {
  void runOnOperation() override {
    if (failed(expandModule(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
