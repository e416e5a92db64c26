#include "harness/run/RunPlan.h"

#include "harness/Memory.h"
#include "harness/StepTrace.h"
#include "harness/files/Dump.h"
#include "harness/run/Batches.h"
#include "harness/run/Report.h"
#include "plan/json/PlanJson.h"
#include "support/Error.h"
#include "support/Files.h"

namespace tpo::run {
namespace {

void requireDevice(const plan::Plan &plan, const Options &options, int64_t largestBatch) {
  if (options.device == TPO_DEVICE_CUDA && plan.dtype == plan::DType::F32)
    throw Error(ErrorKind::Unsupported, "the CUDA executor does not run f32 plans; compile with "
                                        "--dtype bf16 or f16, or use --device cpu");
  harness::requireMemory(plan, options.device, largestBatch, options.check,
                         harness::createBackend(options.device)->freeBytes());
}

/// Leaves the session with the gradients of all the batches.
void runBatches(harness::Session &session, const plan::Plan &plan, const Options &options,
                std::span<const harness::Batch> batches, Report &report,
                std::optional<harness::ResultFiles> &files) {
  std::vector<harness::HostMatrix> expectedSums;
  for (const harness::Batch &batch : batches) {
    const std::vector<harness::Output> results =
        options.check ? session.run(batch) : session.accumulate(batch);
    report.add(batch, harness::lossOf(plan, results),
               options.check ? std::optional(session.check(batch, results, &expectedSums))
                             : std::nullopt);
    if (files)
      files->add(results, batch.tokens());
    if (!options.dumpFolder.empty() && &batch == &batches.back())
      harness::dump(options.dumpFolder, plan, session.values(), batch, results);
  }

  // A check takes each batch alone, so that a large one cannot hide a small one's error.
  if (options.check && plan.isTraining() && batches.size() > 1)
    report.addAccumulation(session.checkAccumulation(batches, expectedSums));
}

} // namespace

std::optional<std::string> runPlan(const Options &options, std::ostream &out) {
  const auto plan = std::make_shared<const plan::Plan>(plan::loadPlan(options.planPath));
  const std::vector<harness::Batch> batches = batchesOf(options, *plan);
  int64_t tokens = 0;
  int64_t largestBatch = 0;
  for (const harness::Batch &batch : batches) {
    tokens += batch.tokens();
    largestBatch = std::max(largestBatch, batch.tokens());
  }
  std::unique_ptr<const harness::Checkpoint> checkpoint;
  if (!options.weightsPath.empty())
    checkpoint = std::make_unique<const harness::Checkpoint>(options.weightsPath, *plan);
  requireDevice(*plan, options, largestBatch);
  std::optional<harness::ResultFiles> files;
  if (!options.outputFolder.empty())
    files.emplace(options.outputFolder, *plan, checkpoint.get(), tokens);

  harness::SessionOptions sessionOptions = {.device = options.device,
                                            .seed = options.seed,
                                            .deadlineMillis = options.deadlineMillis,
                                            .checkpoint = checkpoint.get()};
  const harness::TargetLibrary library(options.targetsPath);
  sessionOptions.targets = library.targetsFor(*plan, options.device);
  if (options.check)
    sessionOptions.referenceTargets = library.targetsForReference(*plan);
  std::optional<harness::StepTrace> trace;
  if (!options.tracePath.empty())
    trace.emplace(options.device, plan->tp).attach(sessionOptions);
  harness::Session session(plan, sessionOptions);
  Report report(*plan, options, session);
  runBatches(session, *plan, options, batches, report, files);
  if (files)
    files->finish(std::bind_front(&harness::Session::gradientOf, &session));
  if (trace)
    writeFileAtomically(options.tracePath, trace->record(session, batches.back()));

  if (options.json)
    report.printJson(out);
  else
    report.printText(out);
  return report.mismatch();
}

} // namespace tpo::run
