#include "runtime/kernels/Samples.h"

#include "plan/json/PlanJson.h"
#include "plan/validate/StepScope.h"
#include "runtime/plan/TrainingExample.h"

#include <map>
#include <ranges>
#include <set>

namespace tpo::test {
namespace {

using namespace plan;

constexpr int64_t sampleCapacity = 48;

/// `shapeOf(index)` and `weightOf(index)` are asked about the operands that the launch gives.
Sample isolate(std::string origin, int tp, std::vector<int64_t> blocks, Rows rows, Launch launch,
               const auto &shapeOf, const auto &weightOf) {
  const size_t count = launch.operands.size();
  Function function{"sample", std::vector<Argument>(count), std::vector<WeightShape>(count)};
  for (size_t index = 0; index < count; ++index) {
    if (!launch.operands[index].isPresent())
      continue;
    if (launch.kernel->operands[index].isWeight())
      function.weights[index] = weightOf(index);
    else
      function.arguments[index] = {shapeOf(index)};
    launch.operands[index].buffer = static_cast<int>(index);
  }
  launch.joinsPrevious = false;
  const bool isFlowing = std::ranges::count(launch.kernel->operands, Addressing::UpToStepRows,
                                            &OperandSpec::addressing) > 0;
  function.variants = {
      {.maxTokens = sampleCapacity, .blocks = std::move(blocks), .steps = {{launch, rows}}}};
  return {{.model = std::move(origin),
           .tp = tp,
           .maxTokens = sampleCapacity,
           .maxShardRows = sampleCapacity,
           .functions = {function},
           .isDeterministic = true,
           .isFlowing = isFlowing}};
}

constexpr Extent width{64};
constexpr const char *bodyOfEveryOperand =
    "y0 = x0 + v0; y1 = x1 * v1; y2 = x2 - v2; y3 = x3 * v3; "
    "y4 = x7; y5 = -x6; y6 = x4 + x5; y7 = x5";

/// Which optional operands a launch gives. A kernel's numbered ones may have to differ in size.
enum class Optional : uint8_t { None, Unnumbered, All };

/// Every buffer is the middle one of three parts, if it can be, and every count is half its width.
Launch guessLaunch(const Kernel &kernel, Optional given) {
  const bool givesOptional = given == Optional::All;
  Launch launch(kernel);
  for (size_t index = 0; index < kernel.operands.size(); ++index) {
    const OperandSpec &spec = kernel.operands[index];
    const bool isPart =
        spec.columns == 0 && (spec.access == Access::Read || spec.access == Access::Write);
    const bool isGiven = givesOptional || !spec.isOptional ||
                         (given == Optional::Unnumbered && std::isdigit(spec.name.back()) == 0);
    if (spec.with.index >= 0 ? launch.has(spec.with) : isGiven)
      launch.operands[index] = {0, isPart ? 1 : View::allParts};
  }
  for (int index = 0; const AttributeSpec &spec : kernel.attributes) {
    if (spec.name == "target")
      launch.attributes.set(index, std::string("probe"));
    else if (spec.name == "body")
      launch.attributes.set(index, std::string(givesOptional ? bodyOfEveryOperand : "y0 = -x0"));
    else if (spec.with.index >= 0 ? launch.has(spec.with) : !spec.isOptional)
      launch.attributes.set(index, std::holds_alternative<int64_t>(spec.sample)
                                       ? AttributeValue(width.size / 2)
                                       : spec.sample);
    ++index;
  }
  return launch;
}

Sample guess(const Kernel &kernel, Optional given, bool interleaves) {
  const bool takesBatch = kernel.traits.rowMode == RowMode::WholeBatch;
  const auto shapeOf = [&](size_t index) -> Shape {
    const OperandSpec &spec = kernel.operands[index];
    if (spec.access == Access::ReadPeers) {
      const int64_t columns = kernel.operands[spec.like.index].columns;
      return {RowSpace::WideInbox, {columns == 0 ? width : Extent{columns}}, spec.element};
    }
    RowSpace space = takesBatch || !spec.hasStepRows() ? RowSpace::Tokens : RowSpace::Blocks;
    if (spec.addressing == Addressing::SingleRow)
      space = RowSpace::Single;
    // Attention's statistics have a column for each head.
    if (kernel.traits.kind == KernelClass::Attention && spec.element == DType::F32)
      return {space, std::vector(3, Extent{2}), spec.element};
    return {space, spec.columns == 0 ? std::vector(3, width) : std::vector{Extent{spec.columns}},
            spec.element, interleaves && spec.takesInterleaved ? 2 : 1};
  };
  const auto weightOf = [&](size_t index) -> WeightShape {
    const OperandSpec &spec = kernel.operands[index];
    return {{width}, spec.isVector ? Extent{1} : width, 1, spec.element};
  };
  return isolate("a guess", 3, takesBatch ? std::vector<int64_t>{1} : std::vector<int64_t>{1, 2, 1},
                 {takesBatch ? 0 : 1}, guessLaunch(kernel, given), shapeOf, weightOf);
}

/// The operands of a mixture of experts' kernels have widths that depend on each other. Every rank
/// holds all experts here, so that it touches every slot.
void sizeForExperts(Sample &sample, int64_t hidden, int64_t inner) {
  constexpr int64_t experts = 4;
  constexpr int64_t slots = 2;
  Function &function = sample.plan.functions.front();
  auto &launch = std::get<Launch>(function.variants.front().steps.front().operation);
  const auto indexOf = [](const auto &specs, std::string_view name) {
    const auto found = std::ranges::find_if(specs, [&](auto &spec) { return spec.name == name; });
    return found == specs.end() ? -1 : static_cast<int>(found - specs.begin());
  };
  const std::vector<OperandSpec> &operands = launch.kernel->operands;
  const bool isGrouped = indexOf(launch.kernel->attributes, "experts") >= 0;
  const int input = indexOf(operands, "input");
  const int64_t inputColumns = input >= 0 && launch.has({input}) ? hidden : 1;
  const std::map<std::string, int64_t> columns{{"routing", slots},
                                               {"routing_weights", slots},
                                               {"routing_weights_grad", slots},
                                               {"logits", experts},
                                               {"logits_grad", experts},
                                               {"load", 2 * experts},
                                               {"load_grad", 2 * experts},
                                               {"logit", 1},
                                               {"logit_grad", 1},
                                               {"projected", slots * 2 * inner},
                                               {"projected_grad", slots * 2 * inner},
                                               {"activated", slots * inner}};
  const std::map<std::string, std::pair<int64_t, int64_t>> matrices{
      {"gate_up", {2 * inner, hidden}},
      {"gate_up_bias", {2 * inner, 1}},
      {"down", {hidden, inner}},
      {"down_bias", {hidden, 1}},
      {"weight", {hidden, inputColumns}}};
  const int64_t others = isGrouped || indexOf(operands, "routing") < 0 ? hidden : slots;
  for (size_t index = 0; index < operands.size(); ++index) {
    const std::string &name = operands[index].name;
    if (operands[index].isWeight())
      function.weights[index] = {{{experts * matrices.at(name).first}}, {matrices.at(name).second}};
    else if (operands[index].columns == 0)
      std::ranges::fill(function.arguments[index].shape.parts,
                        Extent{columns.contains(name) ? columns.at(name) : others});
  }
  if (isGrouped)
    launch.attributes.set(indexOf(launch.kernel->attributes, "experts"), experts);
  if (const int activation = indexOf(launch.kernel->attributes, "function"); activation >= 0)
    launch.attributes.set(activation, std::string("silu"));
}

bool isOfExperts(const Kernel &kernel) {
  return std::ranges::any_of(kernel.operands, [](const OperandSpec &spec) {
    return spec.name == "routing" || spec.name == "logit" || spec.name == "load_grad";
  });
}

bool isValid(const Sample &sample) {
  try {
    const rules::Place place("sample");
    rules::checkLaunch({{place, sample.plan, sample.function(), sample.variant(), sample.step()}});
    return true;
  } catch (const Error &) {
    return false;
  }
}

/// A real vocabulary is too large to fill and compare many times over.
bool isSmall(const Sample &sample) {
  constexpr int64_t mostColumns = 1024;
  const int tp = sample.plan.tp;
  return std::ranges::all_of(
             sample.function().weights,
             [&](const WeightShape &shape) { return shape.rowsOn(0, tp) <= mostColumns; }) &&
         std::ranges::all_of(sample.function().arguments, [&](const Argument &argument) {
           return argument.shape.columnsOn(0, tp) <= mostColumns;
         });
}

/// What may send a kernel down another path. Sizes and other numbers are left out.
std::string wayOf(const Sample &sample) {
  const Launch &launch = sample.launch();
  const Rows rows = sample.step().rows;
  std::string way = concat(rows.block == Rows::allBlocks, rows.shard == Rows::allShards);
  for (size_t index = 0; index < launch.operands.size(); ++index) {
    const Shape &shape = sample.function().arguments[index].shape;
    way += launch.operands[index].isPresent() ? concat(" ", toString(shape.space), shape.groups)
                                              : " -";
  }
  for (const auto &[index, value] : launch.attributes.entries())
    if (const auto *choice = std::get_if<std::string>(&value))
      way += " " + *choice;
    else if (std::holds_alternative<bool>(value))
      way += concat(" ", index);
  return way;
}

/// The compiled ones come first, since cuDNN cannot take heads as small as the others'.
const std::vector<Plan> &examplePlans() {
  static const std::vector plans{loadPlan(TPO_RELEASED_DIR "/model-train.json"),
                                 loadPlan(TPO_RELEASED_DIR "/layers-pipelined.json"),
                                 loadPlan(TPO_RELEASED_DIR "/gpt2-frozen.json"),
                                 training::makePlan(), example::makePlan()};
  return plans;
}

} // namespace

std::vector<Sample> guessSamples(const Kernel &kernel) {
  std::vector<Sample> samples;
  for (const Optional given : {Optional::None, Optional::Unnumbered, Optional::All})
    for (const bool isIrregular : {false, true}) {
      Sample sample = guess(kernel, given, /*interleaves=*/isIrregular);
      if (isOfExperts(kernel))
        sizeForExperts(sample, isIrregular ? 37 : 136, isIrregular ? 11 : 40);
      if (isValid(sample) && std::ranges::count(samples, sample.plan, &Sample::plan) == 0)
        samples.push_back(std::move(sample));
    }
  return samples;
}

std::vector<Sample> findSamples(const Kernel &kernel) {
  std::vector<Sample> samples;
  std::set<std::string> ways;
  for (const Plan &source : examplePlans())
    for (const Function &function : source.functions)
      for (const Variant &variant : function.variants)
        // Backwards, since a later block has other rows before it.
        for (const Step &step : std::views::reverse(variant.steps))
          if (const Launch *launch = launchOf(kernel, step.operation)) {
            Sample sample = isolate(
                concat(function.name, " of ", source.model), source.tp, variant.blocks, step.rows,
                *launch,
                [&](size_t index) {
                  return rules::shapeOf(function, variant, launch->operands[index].buffer);
                },
                [&](size_t index) { return function.weights[launch->operands[index].buffer]; });
            if (isSmall(sample) && ways.insert(wayOf(sample)).second)
              samples.push_back(std::move(sample));
          }
  return samples;
}

} // namespace tpo::test
