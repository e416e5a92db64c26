#include "harness/run/Report.h"

#include "harness/Memory.h"
#include "harness/Model.h"
#include "plan/Plan.h"
#include "support/Error.h"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <set>

namespace tpo::run {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t maxTableRows = 12;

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

/// Of the tensor with the largest error, if it is past the fixed tolerance.
const harness::Suspect *findLargest(const harness::Verdict &verdict) {
  const auto found = std::ranges::find(
      verdict.suspects, verdict.comparison.relativeError,
      [](const harness::Suspect &suspect) { return suspect.found.relativeError; });
  return found == verdict.suspects.end() ? nullptr : &*found;
}

double toleranceOfLargest(const harness::Verdict &verdict, plan::DType dtype) {
  const harness::Suspect *largest = findLargest(verdict);
  return largest ? largest->tolerance(dtype) : harness::toleranceOf(dtype);
}

/// The tensors that would pass even if they were all zeros.
std::set<std::string> findUnchecked(const harness::Verdict &verdict, plan::DType dtype) {
  std::set<std::string> names;
  for (const harness::Suspect &suspect : verdict.suspects)
    if (suspect.tolerance(dtype) >= 1)
      names.insert(suspect.found.worstTensor);
  return names;
}

void printRounding(std::ostream &out, const harness::Verdict &verdict, plan::DType dtype) {
  if (const harness::Suspect *largest = findLargest(verdict);
      largest && largest->rounding.relativeError > 0)
    out << "Rounding to one bit less than " << toString(dtype)
        << " changes that tensor of the unsharded model by "
        << scientific(largest->rounding.relativeError) << " (measured).\n";
  if (const std::set<std::string> names = findUnchecked(verdict, dtype); !names.empty())
    out << "Rounding is so large that even zeros would pass in "
        << counted(std::ssize(names), "tensor", "tensors") << ", starting with '" << *names.begin()
        << "'; check more tokens, or a wider --dtype.\n";
}

/// JSON has no infinity, so an error that is not finite is null, as is one that was not measured.
void addVerdict(Json &object, const std::optional<harness::Verdict> &verdict, plan::DType dtype) {
  object["max_relative_error"] = verdict ? Json(verdict->comparison.relativeError) : Json();
  object["worst_tensor"] = verdict ? Json(verdict->comparison.worstTensor) : Json();
  object["worst_tensor_tolerance"] = verdict ? Json(toleranceOfLargest(*verdict, dtype)) : Json();
  object["unchecked_tensors"] = verdict ? Json(findUnchecked(*verdict, dtype)) : Json();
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
  const harness::Suspect *mismatch = verdict.findMismatch(dtype);
  if (!mismatch)
    return "gave different bits when run again";
  const harness::Comparison &found = mismatch->found;
  if (std::isinf(found.rowError))
    return concat("has a NaN or an infinity in row ", found.worstRow, " of '", found.worstTensor,
                  "'");
  if (found.relativeError > mismatch->tolerance(dtype))
    return concat("differs from the unsharded model by ", scientific(found.relativeError), " in '",
                  found.worstTensor, "', over the tolerance of ",
                  scientific(mismatch->tolerance(dtype)));
  return concat("differs from the unsharded model by ", scientific(found.rowError), " in row ",
                found.worstRow, " of '", found.worstTensor, "', over a row's tolerance of ",
                scientific(mismatch->rowTolerance(dtype)));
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
  overall->merge(*verdict);
}

void Report::addAccumulation(const harness::Verdict &verdict) {
  accumulation = verdict;
  overall->merge(verdict);
}

std::optional<std::string> Report::mismatch() const {
  if (!overall)
    return std::nullopt;
  const char *remedy = "compile the plan again if it was edited, and report a bug if not";
  for (size_t index = 0; index < rows.size(); ++index)
    if (const auto &verdict = rows[index].verdict; !verdict->passes(harness::precisionOf(plan)))
      return concat("batch ", index + 1, " ", faultOf(*verdict, harness::precisionOf(plan)), "; ",
                    remedy);
  if (accumulation && !accumulation->passes(harness::precisionOf(plan)))
    return concat("the sum of all batches' gradients ",
                  faultOf(*accumulation, harness::precisionOf(plan)), "; ", remedy);
  return std::nullopt;
}

void Report::printText(std::ostream &out) const {
  const char *answer = "Ran";
  if (overall)
    answer = overall->passes(harness::precisionOf(plan)) ? "Correct:" : "WRONG:";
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
        << " (measured; the tolerance is "
        << scientific(toleranceOfLargest(*overall, harness::precisionOf(plan))) << ").\n";
    printRounding(out, *overall, harness::precisionOf(plan));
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
              {"tolerance", harness::toleranceOf(harness::precisionOf(plan))},
              {"allocated_bytes", session.allocatedBytes()},
              {"predicted_bytes", harness::predictedBytes(plan, options.device)}};
  addLoss(object, totalLoss);
  addVerdict(object, overall, harness::precisionOf(plan));
  Json &perBatch = object["per_batch"];
  for (const Row &row : rows) {
    perBatch.push_back({{"sequences", row.sequences}, {"tokens", row.tokens}});
    addLoss(perBatch.back(), row.loss);
    addVerdict(perBatch.back(), row.verdict, harness::precisionOf(plan));
  }
  out << object.dump(2) << "\n";
}

} // namespace tpo::run
