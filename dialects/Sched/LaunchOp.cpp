// sched.launch, which knows of a kernel only what its descriptor says.
#include "Sched/SchedOps.h"
#include "plan/validate/StepScope.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;

namespace {

std::string unknownKernel(StringRef name) {
  return "there is no kernel '" + name.str() + "'; use one of " +
         llvm::join(llvm::map_range(plan::allKernels(), [](auto *each) { return each->name; }),
                    ", ");
}

SmallVector<StringRef> namesIn(const auto &specs) {
  return llvm::map_to_vector(specs, [](const auto &spec) { return StringRef(spec.name); });
}

/// -1 if none has this name.
int indexIn(const auto &specs, StringRef name) {
  const auto found = llvm::find_if(specs, [&](const auto &spec) { return spec.name == name; });
  return found == specs.end() ? -1 : static_cast<int>(found - specs.begin());
}

std::string unknownOperand(const plan::Kernel &kernel, StringRef name) {
  return "cannot take \"" + name.str() + "\"; " + kernel.name + " takes " +
         llvm::join(namesIn(kernel.operands), ", ") + ", once each";
}

/// Calls `visit(index, spec, value)` for each operand that the op gives.
void forEachArgument(LaunchOp op, const auto &visit) {
  const plan::Kernel &kernel = op.getDescriptor();
  for (auto [name, value] : llvm::zip_equal(op.getNames(), op.getArguments())) {
    const int index = indexIn(kernel.operands, cast<StringAttr>(name));
    visit(index, kernel.operands[index], value);
  }
}

Attribute toAttribute(Builder &builder, const plan::AttributeValue &value) {
  return std::visit(
      plan::Overloaded{
          [&](bool flag) -> Attribute { return builder.getBoolAttr(flag); },
          [&](int64_t count) -> Attribute { return builder.getI64IntegerAttr(count); },
          [&](double number) -> Attribute { return builder.getF64FloatAttr(number); },
          [&](const std::string &text) -> Attribute { return builder.getStringAttr(text); },
          [&](const plan::RotaryScaling &scaling) -> Attribute {
            return RotaryScalingAttr::get(builder.getContext(), scaling);
          }},
      value);
}

std::optional<plan::AttributeValue> toValue(Attribute attribute) {
  using Result = std::optional<plan::AttributeValue>;
  return TypeSwitch<Attribute, Result>(attribute)
      .Case([](BoolAttr flag) { return flag.getValue(); })
      .Case([](IntegerAttr count) -> Result { return count.getValue().trySExtValue(); })
      .Case([](FloatAttr number) { return number.getValueAsDouble(); })
      .Case([](StringAttr text) { return text.str(); })
      .Case([](RotaryScalingAttr scaling) { return scaling.getValue(); })
      .Default(std::nullopt);
}

LogicalResult verifyNames(LaunchOp op, const plan::Kernel &kernel) {
  if (op.getNames().size() != op.getArguments().size())
    return op.emitOpError("needs a name for each of its operands");
  // MLIR checks dominance only later, and the shape rule relies on each part having been verified.
  const auto isDefinedLate = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return source && (source->getBlock() != op->getBlock() || !source->isBeforeInBlock(op));
  };
  llvm::SmallDenseSet<int, 16> seen;
  for (auto [name, value] : llvm::zip_equal(op.getNames(), op.getArguments())) {
    const int index = indexIn(kernel.operands, cast<StringAttr>(name));
    if (index < 0 || !seen.insert(index).second)
      return op.emitOpError(unknownOperand(kernel, cast<StringAttr>(name)));
    if (const bool isWeight = kernel.operands[index].isWeight();
        isWeight != isa<WeightType>(value.getType()))
      return op.emitOpError("needs a ") << (isWeight ? "weight" : "buffer") << " as " << name;
    if (isDefinedLate(value))
      return op.emitOpError("needs its ") << name << " to be defined earlier in the variant";
  }
  if (op.getRowCount() && isDefinedLate(op.getRowCount()))
    return op.emitOpError("needs its row_count to be defined earlier in the variant");
  if (const DictionaryAttr settings = op.getSettingsAttr())
    for (const NamedAttribute setting : settings) {
      const int index = indexIn(kernel.attributes, setting.getName());
      if (index < 0)
        return op.emitOpError("cannot take the attribute ")
               << setting.getName() << "; " << kernel.name << " takes ["
               << llvm::join(namesIn(kernel.attributes), ", ") << "]";
      const plan::AttributeValue &sample = kernel.attributes[index].sample;
      constexpr std::array kinds{"true or false", "an integer", "a float", "a string",
                                 "a #tpo.rotary_scaling"};
      static_assert(kinds.size() == std::variant_size_v<plan::AttributeValue>);
      if (const auto value = toValue(setting.getValue());
          !value || value->index() != sample.index())
        return op.emitOpError("needs ") << kinds[sample.index()] << " as " << setting.getName();
    }
  return success();
}

/// Runs the rule that the runtime applies to a plan, on a plan that holds only this launch.
LogicalResult verifyShapes(LaunchOp op) {
  auto parent = op->getParentOfType<PlanOp>();
  const plan::Plan header{.tp = static_cast<int>(parent.getTp()),
                          .dtype = getDType(parent.getDtype()),
                          .isFlowing = parent.getFlowing()};
  plan::Function function;
  plan::Variant variant{.blocks = op.getParentOp().getBlocks().vec()};
  DenseMap<Value, int> indices;
  const auto add = [&](Value value, auto &list, const auto &entry, size_t first = 0) {
    indices[value] = static_cast<int>(first + list.size());
    list.push_back(entry);
  };
  auto wholes = llvm::map_to_vector(op.getArguments(), getWholeBuffer);
  if (const Value count = op.getRowCount())
    wholes.push_back(getWholeBuffer(count));
  for (const Value value : wholes)
    if (const auto weight = dyn_cast<WeightType>(value.getType()))
      add(value, function.weights, weight.getShape());
    else if (isa<BlockArgument>(value))
      add(value, function.arguments, plan::Argument{cast<BufferType>(value.getType()).getShape()});
  for (const Value value : wholes)
    if (!indices.contains(value))
      add(value, variant.buffers, plan::Buffer{cast<BufferType>(value.getType()).getShape()},
          function.arguments.size());
  variant.steps.push_back(
      {op.getLaunch([&](Value value) { return indices.at(value); }), op.getRows().getValue()});
  try {
    const plan::rules::Place place(op.getKernel().str());
    plan::rules::checkLaunch({{place, header, function, variant, variant.steps.front()}});
  } catch (const Error &error) {
    return op.emitOpError(error.what());
  }
  return success();
}

bool launchesGemm(Operation *op) {
  auto launch = dyn_cast<LaunchOp>(op);
  return launch && plan::isGemm(plan::Launch(launch.getDescriptor()));
}

/// The rules for a group's rows and tokens need all of it, and are left to --sched-check.
LogicalResult verifyJoin(LaunchOp op) {
  if (op.getSpareSms() != 0)
    return op.emitOpError("joins a group, so spare_sms belongs on the group's first member");
  const auto anyIndex = [](Value) { return 0; };
  const bool activates = op.getDescriptor().asGatedActivation(op.getLaunch(anyIndex)).has_value();
  if (!activates && (!launchesGemm(op) || plan::gemmOf(op.getLaunch(anyIndex)).transposesWeight))
    return op.emitOpError("can only join a group if it is a GEMM that does not transpose its "
                          "weight, or a gated activation");
  bool mayActivate = !activates;
  for (Operation *earlier = op->getPrevNode(); earlier; earlier = earlier->getPrevNode()) {
    auto step = dyn_cast<StepOpInterface>(earlier);
    if (!step || step.getLane() != op.getLane())
      continue;
    if (launchesGemm(earlier))
      return success();
    auto launch = dyn_cast<LaunchOp>(earlier);
    if (!launch || !launch.getDescriptor().asGatedActivation(launch.getLaunch(anyIndex)) ||
        !std::exchange(mayActivate, false))
      break;
  }
  return op.emitOpError("can only join a GEMM that is the previous step of its lane, or that only "
                        "its activation follows");
}

} // namespace

ParseResult sched::detail::parseArguments(OpAsmParser &parser, StringAttr kernel, ArrayAttr &names,
                                          SmallVectorImpl<OpAsmParser::UnresolvedOperand> &values,
                                          SmallVectorImpl<Type> &types) {
  const plan::Kernel *descriptor = plan::findKernel(kernel.getValue());
  if (descriptor == nullptr)
    return parser.emitError(parser.getNameLoc(), unknownKernel(kernel));
  const SmallVector<StringRef> known = namesIn(descriptor->operands);
  SmallVector<StringRef> given;
  for (StringRef name; succeeded(parser.parseOptionalKeyword(&name, known)); given.push_back(name))
    if (parser.parseLParen() || parser.parseOperand(values.emplace_back()) ||
        parser.parseColonType(types.emplace_back()) || parser.parseRParen())
      return failure();
  // A misspelt operand would be taken for the next op. The parser cannot look ahead, so this does.
  const SMLoc location = parser.getCurrentLocation();
  const char *end = location.getPointer();
  while (llvm::isAlnum(*end) || *end == '_')
    ++end;
  const StringRef next(location.getPointer(), end - location.getPointer());
  if (*end != '.' &&
      !llvm::is_contained<StringRef>({"", "row_count", "with", "lane", "after", "loc"}, next))
    return parser.emitError(location, unknownOperand(*descriptor, next))
           << (*end == '(' ? "" : ", and then its attributes as `with {name = value}`");
  names = parser.getBuilder().getStrArrayAttr(given);
  return success();
}

void sched::detail::printArguments(OpAsmPrinter &printer, Operation * /*op*/, StringAttr /*kernel*/,
                                   ArrayAttr names, ValueRange values, TypeRange /*types*/) {
  for (auto [name, value] : llvm::zip_equal(names.getAsValueRange<StringAttr>(), values))
    printer << ' ' << name << '(' << value << " : " << value.getType() << ')';
}

void LaunchOp::build(OpBuilder &builder, OperationState &state, plan::Rows rows,
                     const KernelUse &use) {
  SmallVector<StringRef> names;
  SmallVector<Value> values;
  for (auto [spec, value] : llvm::zip_equal(use.kernel->operands, use.operands))
    if (value) {
      names.push_back(spec.name);
      values.push_back(value);
    }
  SmallVector<NamedAttribute> settings;
  for (const auto &[index, value] : use.attributes.entries())
    settings.emplace_back(use.kernel->attributes[index].name, toAttribute(builder, value));
  build(builder, state, builder.getType<TokenType>(), use.kernel->name,
        builder.getAttr<RowsAttr>(rows.block, rows.shard), /*joins=*/false, /*spare_sms=*/0,
        builder.getStrArrayAttr(names), values, /*row_count=*/Value(),
        settings.empty() ? DictionaryAttr() : builder.getDictionaryAttr(settings), ValueRange());
}

const plan::Kernel &LaunchOp::getDescriptor() { return *plan::findKernel(getKernel()); }

plan::Launch LaunchOp::getLaunch(function_ref<int(Value)> indexOf) {
  plan::Launch launch(getDescriptor());
  const auto viewOf = [&](Value value) {
    auto part = value.getDefiningOp<PartOp>();
    return plan::View{indexOf(getWholeBuffer(value)),
                      part ? static_cast<int>(part.getIndex()) : plan::View::allParts};
  };
  forEachArgument(*this, [&](int index, const plan::OperandSpec & /*spec*/, Value value) {
    launch.operands[index] = viewOf(value);
  });
  if (const Value count = getRowCount())
    launch.rowCount = viewOf(count);
  if (const DictionaryAttr settings = getSettingsAttr())
    for (const NamedAttribute setting : settings)
      launch.attributes.set(indexIn(launch.kernel->attributes, setting.getName()),
                            toValue(setting.getValue()).value());
  launch.joinsPrevious = getJoins();
  launch.spareSms = static_cast<int>(getSpareSms());
  return launch;
}

SmallVector<Access> LaunchOp::getAccesses() {
  const plan::Rows rows = getRows().getValue();
  SmallVector<Access> accesses;
  if (const Value count = getRowCount())
    accesses.push_back({getWholeBuffer(count), {plan::Rows::allBlocks, plan::Rows::allShards}});
  for (const plan::Access kind : {plan::Access::Read, plan::Access::Write, plan::Access::ReadPeers})
    forEachArgument(*this, [&](int /*index*/, const plan::OperandSpec &spec, Value value) {
      if (spec.access != kind)
        return;
      accesses.push_back({getWholeBuffer(value),
                          kind == plan::Access::ReadPeers ? plan::Rows{rows.block} : rows,
                          kind == plan::Access::Write});
      if (spec.addressing == plan::Addressing::UpToStepRows)
        for (int block = 0; block < rows.block; ++block)
          accesses.push_back({getWholeBuffer(value), {block, rows.shard}});
    });
  return accesses;
}

SmallVector<Value> LaunchOp::getAccumulators() {
  SmallVector<Value> weights;
  forEachArgument(*this, [&](int /*index*/, const plan::OperandSpec &spec, Value value) {
    if (spec.gradientFrom.index >= 0)
      weights.push_back(value);
  });
  return weights;
}

LogicalResult LaunchOp::verify() {
  const plan::Kernel *kernel = plan::findKernel(getKernel());
  if (kernel == nullptr)
    return emitOpError(unknownKernel(getKernel()));
  return failure(failed(verifyNames(*this, *kernel)) || failed(verifyShapes(*this)) ||
                 (getJoins() && failed(verifyJoin(*this))));
}
