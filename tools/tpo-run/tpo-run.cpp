// Runs every rank of a plan in one process, and can check the results.
#include "Options.h"
#include "Report.h"
#include "harness/Dump.h"
#include "harness/Memory.h"
#include "plan/Error.h"
#include "plan/PlanJson.h"

#include <iostream>

namespace tpo::run {
namespace {

void requireDevice(const plan::Plan &plan, const Options &options) {
  if (options.device == TPO_DEVICE_CUDA && plan.dtype == plan::DType::F32)
    throw Error(ErrorKind::Unsupported, "the CUDA executor does not run f32 plans; compile with "
                                        "--dtype bf16 or f16, or use --device cpu");
  harness::requireMemory(plan, options.device, options.check,
                         harness::createBackend(options.device)->freeBytes());
}

void runPlan(const Options &options) {
  const auto plan = std::make_shared<const plan::Plan>(plan::loadPlan(options.planPath));
  const std::vector<harness::Batch> batches = batchesOf(options, *plan);
  requireDevice(*plan, options);

  harness::Session session(plan, {options.device, options.seed, options.deadlineMillis});
  Report report(*plan, options.device);
  for (const harness::Batch &batch : batches) {
    const std::vector<harness::Output> outputs = session.run(batch);
    report.add(batch, options.check ? std::optional(session.check(batch, outputs)) : std::nullopt);
    if (!options.dumpFolder.empty() && &batch == &batches.back())
      harness::dump(options.dumpFolder, *plan, {*plan, options.seed}, batch, outputs);
  }

  if (options.json)
    report.printJson(std::cout);
  else
    report.printText(std::cout);
  if (!std::cout.flush())
    throw std::runtime_error("cannot write the report; check where standard output leads");
  if (const std::optional<std::string> mismatch = report.mismatch())
    throw std::runtime_error(*mismatch);
}

} // namespace
} // namespace tpo::run

int main(int argc, char **argv) {
  try {
    if (const auto options = tpo::run::parseOptions(argc, argv))
      tpo::run::runPlan(*options);
    return 0;
  } catch (const std::bad_alloc &) {
    std::cerr << "error: this machine ran out of memory; compile with a smaller --max-tokens or "
                 "fewer --layers\n";
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << "\n";
  }
  return 1;
}
