#include "Report.h"

#include "harness/Memory.h"
#include "plan/Error.h"
#include "plan/Names.h"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>

namespace tpo::run {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t maxTableRows = 12;
/// The linears in a row of 16 decoder layers, where bf16 rounding is still within the tolerance.
constexpr double shallowDepth = 64;
/// Gradients that are sums of cancelling terms, such as those of the keys, lose this much more.
constexpr double gradientGrowth = 3;
/// In f32, the rounding of a large log-sum-exp shows too.
constexpr double f32GradientGrowth = 10;

std::string scientific(double value) {
  return concat(std::scientific, std::setprecision(1), value);
}

std::string inMebibytes(int64_t bytes) {
  return concat(std::fixed, std::setprecision(1), static_cast<double>(bytes) / 0x1p20, " MiB");
}

std::string decimal(double value) { return concat(std::fixed, std::setprecision(4), value); }

std::string counted(int64_t count, const char *one, const char *many) {
  return concat(count, " ", count == 1 ? one : many);
}

/// JSON has no infinity, so an error that is not finite is null, as is one that was not measured.
void addVerdict(Json &object, const std::optional<harness::Verdict> &verdict, plan::DType dtype) {
  object["max_relative_error"] = verdict ? Json(verdict->comparison.relativeError) : Json();
  object["worst_tensor"] = verdict ? Json(verdict->comparison.worstTensor) : Json();
  object["max_row_error"] = verdict ? Json(verdict->comparison.rowError) : Json();
  object["rerun_identical"] = verdict ? Json(verdict->isRerunIdentical) : Json();
  object["passed"] = verdict ? Json(verdict->passes(dtype)) : Json();
}

void addLoss(Json &object, const std::optional<harness::Loss> &loss) {
  object["loss"] = loss ? Json(loss->mean()) : Json();
  object["loss_sum"] = loss ? Json(loss->sum) : Json();
  object["labelled_tokens"] = loss ? Json(loss->labelledTokens) : Json();
}

std::string faultOf(const harness::Verdict &verdict, plan::DType dtype) {
  const harness::Comparison &comparison = verdict.comparison;
  if (std::isinf(comparison.rowError))
    return concat("has a NaN or an infinity in row ", comparison.worstRow, " of '",
                  comparison.worstRowTensor, "'");
  if (comparison.relativeError > harness::toleranceOf(dtype))
    return concat("differs from the unsharded model by ", scientific(comparison.relativeError),
                  " in '", comparison.worstTensor, "', over the tolerance of ",
                  scientific(harness::toleranceOf(dtype)));
  if (!comparison.passes(dtype))
    return concat("differs from the unsharded model by ", scientific(comparison.rowError),
                  " in row ", comparison.worstRow, " of '", comparison.worstRowTensor,
                  "', over a row's tolerance of ", scientific(harness::rowToleranceOf(dtype)));
  return "gave different bits when run again";
}

/// The most linears on any path through the model.
int depthOf(const plan::Graph &graph) {
  std::vector<int> depths;
  int deepest = 0;
  for (const plan::GraphNode &node : graph.nodes) {
    int depth = 0;
    for (const int operand : node.operands)
      depth = std::max(depth, depths[operand]);
    depths.push_back(depth + (node.kind == plan::GraphNode::Kind::Linear ? 1 : 0));
    deepest = std::max(deepest, depths.back());
  }
  return deepest;
}

/// How many tolerances rounding can reach in a shallow model. Empty where it stays within one.
std::optional<double> shallowGrowthOf(const plan::Plan &plan) {
  if (plan.dtype == plan::DType::BF16)
    return plan.isTraining() ? gradientGrowth : 1;
  if (plan.dtype == plan::DType::F32 && plan.isTraining())
    return f32GradientGrowth;
  return std::nullopt;
}

/// Whether a failed check is no worse than rounding would make it. This only words the failure.
bool mayBeRounding(const harness::Verdict &verdict, const plan::Plan &plan) {
  const std::optional<double> shallowGrowth = shallowGrowthOf(plan);
  if (!shallowGrowth || !plan.reference || !verdict.isRerunIdentical)
    return false;
  // Independent roundings add up as the square root of their count.
  const double growth =
      std::sqrt(std::max(depthOf(*plan.reference) / shallowDepth, 1.0)) * *shallowGrowth;
  return verdict.comparison.relativeError <= growth * harness::toleranceOf(plan.dtype) &&
         verdict.comparison.rowError <= growth * harness::rowToleranceOf(plan.dtype);
}

const char *remedyFor(const harness::Verdict &verdict, const plan::Plan &plan) {
  if (!mayBeRounding(verdict, plan))
    return "compile the plan again if it was edited, and report a bug if not";
  if (plan.dtype == plan::DType::F32)
    return "f32 rounding alone can reach that in a gradient where logits are large, as GPT-2's are";
  if (plan.isTraining())
    return "bf16 rounding alone can reach that in a gradient, so check a plan compiled with "
           "--dtype f16 or f32";
  return "bf16 rounding grows with depth and can reach that in a model this deep, so check a plan "
         "compiled with fewer --layers, or with --dtype f16 or f32";
}

const char *answerOf(const harness::Verdict &verdict, const plan::Plan &plan) {
  if (verdict.passes(plan.dtype))
    return "Correct:";
  return mayBeRounding(verdict, plan) ? "NOT CONFIRMED:" : "WRONG:";
}

} // namespace

void Report::add(const harness::Batch &batch, std::optional<harness::Loss> loss,
                 std::optional<harness::Verdict> verdict) {
  rows.push_back({batch.lengths.size(), batch.tokens(), loss, verdict});
  tokens += batch.tokens();
  if (loss)
    totalLoss = totalLoss.value_or(harness::Loss()) += *loss;
  if (!verdict)
    return;
  if (!overall)
    overall.emplace();
  overall->comparison.merge(verdict->comparison);
  overall->isRerunIdentical &= verdict->isRerunIdentical;
}

void Report::addAccumulation(const harness::Comparison &comparison) {
  accumulation = {comparison};
  overall->comparison.merge(comparison);
}

std::optional<std::string> Report::mismatch() const {
  if (!overall)
    return std::nullopt;
  const char *remedy = remedyFor(*overall, plan);
  for (size_t index = 0; index < rows.size(); ++index)
    if (const auto &verdict = rows[index].verdict; !verdict->passes(plan.dtype))
      return concat("batch ", index + 1, " ", faultOf(*verdict, plan.dtype), "; ", remedy);
  if (accumulation && !accumulation->passes(plan.dtype))
    return concat("the sum of all batches' gradients ", faultOf(*accumulation, plan.dtype), "; ",
                  remedy);
  return std::nullopt;
}

void Report::printText(std::ostream &out) const {
  const char *answer = overall ? answerOf(*overall, plan) : "Ran";
  out << answer << " " << counted(tokens, "token", "tokens") << " in "
      << counted(std::ssize(rows), "batch", "batches") << " of " << plan.model << " (tp=" << plan.tp
      << ", " << toString(plan.dtype) << ") on the "
      << (options.device == TPO_DEVICE_CPU ? "CPU" : "GPU")
      << (plan.isTraining() ? ", forward and backward.\n" : ".\n");
  printFindings(out);
  out << "\n";
  printTable(out);
}

void Report::printFindings(std::ostream &out) const {
  if (totalLoss)
    out << "The mean loss is " << decimal(totalLoss->mean()) << " over "
        << counted(totalLoss->labelledTokens, "labelled token", "labelled tokens") << ".\n";
  if (overall) {
    const harness::Comparison &worst = overall->comparison;
    out << "The largest relative error against the unsharded model is "
        << scientific(worst.relativeError)
        << (worst.worstTensor.empty() ? "" : concat(", in '", worst.worstTensor, "'"))
        << " (measured; the tolerance is " << scientific(harness::toleranceOf(plan.dtype))
        << ").\n";
    if (plan.isTraining() && !session.hasRepeatableGradients())
      out << "A rerun's gradients were not compared; compile with --deterministic for that.\n";
  } else {
    out << "Add --check to compare the results with the unsharded model.\n";
  }
  out << "Memory on the fullest rank: " << inMebibytes(session.allocatedBytes()) << " allocated, "
      << inMebibytes(harness::predictedBytes(plan, options.device))
      << " predicted by the compiler.\n";
  if (!options.outputFolder.empty())
    out << "Wrote outputs.safetensors" << (plan.isTraining() ? " and gradients.safetensors" : "")
        << " in " << options.outputFolder << ".\n";
}

void Report::printTable(std::ostream &out) const {
  out << "batch  sequences    tokens" << (totalLoss ? "      loss" : "")
      << (overall ? "     error  worst row  rerun" : "") << "\n";
  for (size_t index = 0; index < std::min(rows.size(), maxTableRows); ++index) {
    const Row &row = rows[index];
    out << std::setw(5) << index + 1 << std::setw(11) << row.sequences << std::setw(10)
        << row.tokens;
    if (row.loss)
      out << std::setw(10) << decimal(row.loss->mean());
    if (row.verdict)
      out << std::setw(10) << scientific(row.verdict->comparison.relativeError) << std::setw(11)
          << scientific(row.verdict->comparison.rowError)
          << (row.verdict->isRerunIdentical ? "  identical" : "  DIFFERENT");
    out << "\n";
  }
  if (rows.size() > maxTableRows)
    out << "and " << rows.size() - maxTableRows << " more; --json lists all\n";
}

void Report::printJson(std::ostream &out) const {
  Json object{{"model", plan.model},
              {"device", options.device == TPO_DEVICE_CPU ? "cpu" : "cuda"},
              {"tp", plan.tp},
              {"dtype", toString(plan.dtype)},
              {"mode", plan.isTraining() ? "train" : "infer"},
              {"batches", rows.size()},
              {"tokens", tokens},
              {"tolerance", harness::toleranceOf(plan.dtype)},
              {"allocated_bytes", session.allocatedBytes()},
              {"predicted_bytes", harness::predictedBytes(plan, options.device)}};
  addLoss(object, totalLoss);
  addVerdict(object, overall, plan.dtype);
  Json &perBatch = object["per_batch"];
  for (const Row &row : rows) {
    perBatch.push_back({{"sequences", row.sequences}, {"tokens", row.tokens}});
    addLoss(perBatch.back(), row.loss);
    addVerdict(perBatch.back(), row.verdict, plan.dtype);
  }
  out << object.dump(2) << "\n";
}

} // namespace tpo::run
