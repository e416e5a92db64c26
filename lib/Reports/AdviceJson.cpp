#include "JobSummary.h"
#include "tpo/Reports/AdviceReport.h"
#include "tpo/Reports/Output.h"

namespace tpo {
namespace {

using namespace advisor;
using llvm::json::Array;
using llvm::json::Object;

Object partsToJson(const std::vector<Part> &parts, double unit) {
  Object object;
  for (const Part &part : parts)
    object[part.key] = part.value / unit;
  return object;
}

Object sizesToJson(const ModelSpec &model) {
  return Object{{"layers", std::ssize(model.layers)},
                {"hidden", model.hiddenSize},
                {"intermediate", model.intermediateSize},
                {"gated", model.isGated},
                {"heads", model.heads},
                {"kv_heads", model.kvHeads},
                {"head_dim", model.headDim},
                {"vocabulary", model.vocabSize}};
}

Object trafficToJson(const StepTraffic &traffic) {
  Object object;
  for (const auto &[name, sent] : llvm::zip_equal(parallelismNames, traffic.byKind))
    object[name] = Object{{"intra_node", sent.intraNodeBytes}, {"inter_node", sent.interNodeBytes}};
  return object;
}

Array sweepToJson(const std::vector<SweepPoint> &points) {
  Array array;
  for (const SweepPoint &point : points) {
    Object gains;
    for (const auto &[method, gain] : llvm::zip_equal(overlapMethods, point.gains))
      gains[toString(method)] = gain;
    array.push_back(Object{{"tp", point.tp},
                           {"tokens", point.tokens},
                           {"tp_comm_share", point.commShare},
                           {"overlap_gain_limit", point.gainLimit},
                           {"overlap_gain", std::move(gains)}});
  }
  return array;
}

} // namespace

Object layoutToJson(const JobRequest &request, const Recipe &recipe, const Estimate &estimate) {
  const Job &job = request.job;
  Object object{{"tp", recipe.tp},
                {"pp", recipe.pp},
                {"vpp", recipe.vpp},
                {"cp", recipe.cp},
                {"ep", recipe.ep},
                {"dp", dataParallelRanks(job, recipe)},
                {"mbs", recipe.microBatch},
                {"gbs", recipe.globalBatch},
                {"sharding", toString(recipe.sharding)},
                {"recompute", toString(recipe.recompute)},
                {"overlap", toString(recipe.overlap)},
                {"step_ms", estimate.stepMicros() / 1e3},
                {"tokens_per_s_per_gpu", estimate.tokensPerSecond() / job.gpus},
                {"peak_memory_gib", gibibytes(estimate.memory.totalBytes())}};
  if (job.model.experts)
    object["expert_tp"] = expertTpOf(job, recipe);
  const std::optional<StepRange> range = rangeOf(job, estimate.stepMicros());
  if (range)
    object["step_ms_range"] = Array{range->leastMicros / 1e3, range->mostMicros / 1e3};
  if (!request.totalTokens)
    return object;
  const double days = estimate.daysFor(*request.totalTokens);
  object["days"] = days;
  if (range)
    object["days_range"] = Array{days * range->leastMicros / estimate.stepMicros(),
                                 days * range->mostMicros / estimate.stepMicros()};
  return object;
}

Object stepToJson(const JobRequest &request, const Estimate &estimate) {
  const Job &job = request.job;
  Object object = layoutToJson(request, job.recipe, estimate);
  object["model"] = jsonText(job.model.name);
  object["cluster"] = jsonText(job.cluster.name);
  object["stack"] = jsonText(job.stack.name);
  object["mode"] = toString(job.mode);
  object["gpus"] = job.gpus;
  object["seq"] = job.sequenceTokens;
  object["sizes"] = sizesToJson(job.model);
  object["parameters"] = countParameters(job.model);
  object["active_parameters"] = countActiveParameters(job.model);
  object["flops_per_token"] = modelFlopsPerToken(job);
  object["precision"] = toString(job.recipe.precision);
  const Doubts doubts = findDoubts(job, estimate.fits);
  object["fits"] = doubts.ofFitting.empty() ? llvm::json::Value(estimate.fits) : nullptr;
  object["needed_memory_gib"] = gibibytes(neededBytes(job, estimate.memory));
  object["reserved_memory_gib"] = gibibytes(reservedBytes(job, estimate.memory));
  const std::string caveat = findTpoCaveat(job, job.recipe);
  object["tpo_executable"] = caveat.empty();
  if (!caveat.empty())
    object["tpo_gain_caveat"] = jsonText(caveat);
  object["time_ms"] = partsToJson(estimate.time.parts(), 1e3);
  object["memory_gib"] = partsToJson(estimate.memory.parts(), 1 << 30);
  object["bytes_per_gpu"] = trafficToJson(estimate.traffic);
  addCaveats(object, job, doubts);
  object["notes"] = Array(llvm::map_range(request.notes, jsonText));
  return object;
}

Object AdviceReport::toJson() const {
  const Job &job = request.job;
  const Estimate &estimate = advice.estimate;
  Object object = stepToJson(request, estimate);
  object["tp_comm_share"] = advice.tpCommShare();
  object["overlap_gain_limit"] = advice.gainLimit();

  Object gains;
  Object breakEven;
  Object unavailable;
  for (const OverlapOutcome &outcome : advice.outcomes) {
    gains[toString(outcome.method)] = outcome.gain;
    breakEven[toString(outcome.method)] = outcome.breakEvenTokens;
    if (!outcome.whyUnavailable.empty())
      unavailable[toString(outcome.method)] = outcome.whyUnavailable;
    if (!outcome.lossReason.empty())
      object["tpo_loss_reason"] = jsonText(outcome.lossReason);
  }
  object["overlap_gain"] = std::move(gains);
  object["break_even_tokens"] = std::move(breakEven);
  object["overlap_unavailable"] = std::move(unavailable);

  Array changes;
  for (const Change &change : advice.changes) {
    Object layout = layoutToJson(request, change.recipe, change.estimate);
    layout["flags"] = flagsFor(request, change.recipe);
    layout["gain"] = change.gain;
    changes.push_back(std::move(layout));
  }
  object["changes"] = std::move(changes);
  if (measuredMicros) {
    const Pace pace = judgePace(job, estimate.stepMicros(), *measuredMicros);
    object["measured_over_predicted"] = *measuredMicros / estimate.stepMicros();
    object["measured_verdict"] = findDoubts(job, estimate.fits).ofTime.empty()
                                     ? paceNames[static_cast<int>(pace)]
                                     : "cannot-tell";
  }
  if (!sweep.empty())
    object["sweep"] = sweepToJson(sweep);
  return object;
}

} // namespace tpo
