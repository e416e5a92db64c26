// The rules that let one persistent multi-GEMM kernel stand for its stages and their activations.
#include "plan/Operands.h"
#include "plan/fusion/FusedTiles.h"
#include "plan/validate/Rules.h"

namespace tpo::plan::rules {
namespace {

/// Null for an argument.
const Buffer *localBufferOf(const Function &function, const Variant &variant, int buffer) {
  const ptrdiff_t index = buffer - std::ssize(function.arguments);
  return index < 0 ? nullptr : &variant.buffers[index];
}

/// No step sees the GEMM's result or its end, and the activation's output is written while the GEMM
/// still reads.
void checkActivation(const Place &place, const Plan &plan, const Function &function,
                     const Variant &variant, const FusedGroup &group, size_t stage) {
  const int product = group.steps[stage];
  const int index = group.activations[stage];
  const Step &step = variant.steps[index];
  const Gemm gemm = gemmOf(variant.steps[product].operation);
  const int result = gemm.output.buffer;

  const Place here = placeOf(place, variant, index);
  here.require(!std::get<Launch>(step.operation).rowCount.isPresent(),
               "in a multi-GEMM kernel, it cannot have a 'row_count'");
  here.require(
      step.rows == variant.steps[product].rows &&
          fitsEpilogue(step.operation, gemm, shapeOf(function, variant, result)),
      "in a multi-GEMM kernel, it must be silu, gelu, gelu_tanh or relu of the first half of step ",
      product, "'s result times the second");
  const int written = gatedActivationOf(step.operation).value().output.buffer;
  const DType element = plan.elementOf(shapeOf(function, variant, written));
  here.require(element == plan.dtype, "in a multi-GEMM kernel, it must write ",
               toString(plan.dtype), ", not ", toString(element));
  const Buffer *input = localBufferOf(function, variant, gemm.input.buffer);
  const Buffer *output = localBufferOf(function, variant, written);
  here.require(written != gemm.input.buffer &&
                   (input == nullptr || output == nullptr || input->arena != output->arena),
               "in a multi-GEMM kernel, it must write to another arena than step ", product,
               " reads");
  here.require(step.after.empty(),
               "in a multi-GEMM kernel, it comes after no step of another lane");

  for (int other = 0; other < std::ssize(variant.steps); ++other) {
    const Step &each = variant.steps[other];
    here.require(std::ranges::count(each.after, product) + std::ranges::count(each.after, index) ==
                     0,
                 "in a multi-GEMM kernel, step ", other, " cannot come after it or its GEMM");
    const auto *send = std::get_if<Send>(&each.operation);
    const auto *collective = std::get_if<Collective>(&each.operation);
    const Operands operands = operandsOf(each.operation);
    const bool reads = (send != nullptr && send->source == result) ||
                       (collective != nullptr && collective->source == result) ||
                       std::ranges::count(operands.reads, result, &View::buffer) > 0;
    // In a flow, the GEMM's other blocks may run in other kernels.
    const bool activatesOtherBlock = plan.isFlowing && gatedActivationOf(each.operation) &&
                                     each.rows.block != Rows::allBlocks &&
                                     each.rows.block != step.rows.block;
    here.require(!reads || activatesOtherBlock || std::ranges::count(group.activations, other) > 0,
                 "in a multi-GEMM kernel, its input is hidden from other steps, so step ", other,
                 " cannot read it");
    here.require(std::ranges::count(operands.writes, result, &View::buffer) == 0 ||
                     (isGemm(each.operation) && gemmOf(each.operation) == gemm),
                 "in a multi-GEMM kernel, its input is hidden from other steps, so step ", other,
                 " cannot write it");
  }
}

} // namespace

void checkMultiGemm(const Place &place, const Plan &plan, const Function &function,
                    const Variant &variant, const FusedGroup &group) {
  const Place head = placeOf(place, variant, group.steps.front());
  head.requireCount("stages in its multi-GEMM kernel", group.steps.size(), 2, maxMultiGemmStages);

  const auto gemmAt = [&](size_t stage) {
    return gemmOf(variant.steps[group.steps[stage]].operation);
  };
  const auto activationOf = [&](size_t stage) -> std::optional<Operation> {
    if (group.activations[stage] == FusedGroup::noActivation)
      return std::nullopt;
    Launch launch = std::get<Launch>(variant.steps[group.activations[stage]].operation);
    launch.joinsPrevious = false;
    return launch;
  };
  std::vector<size_t> products;
  for (size_t stage = 0; stage < group.steps.size(); ++stage) {
    const Place here = placeOf(place, variant, group.steps[stage]);
    const Rows rows = variant.steps[group.steps[stage]].rows;
    const Gemm gemm = gemmAt(stage);
    here.require(
        rows.shard == Rows::allShards && rows.block != Rows::allBlocks && !gemm.transposesWeight,
        "a stage of a multi-GEMM kernel takes one block of all shards, and no transposed weight");
    const auto first =
        std::ranges::find_if(products, [&](size_t earlier) { return gemmAt(earlier) == gemm; });
    if (first == products.end())
      products.push_back(stage);
    else
      here.require(activationOf(*first) == activationOf(stage),
                   "its activation differs from that of step ", group.steps[*first]);
    if (group.activations[stage] != FusedGroup::noActivation)
      checkActivation(place, plan, function, variant, group, stage);
  }
  head.requireCount("GEMMs in its multi-GEMM kernel", products.size(), 2, maxMultiGemmProducts);
}

} // namespace tpo::plan::rules
