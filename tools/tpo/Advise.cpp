#include "JobFiles.h"
#include "tpo/Reports/AdviceReport.h"
#include "tpo/Reports/HtmlReport.h"
#include "tpo/Reports/Output.h"
#include "tpo/Reports/Trace.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand adviseCommand("advise", "Predict a job's step, and say whether overlap will pay");

namespace {

using namespace advisor;

const cl::sub inCommand(adviseCommand);

JobOptions jobOptions(adviseCommand);
TextOption measuredStep("measured-step-ms", inCommand, cl::value_desc("N"),
                        cl::desc("Judge this step time against the prediction"));
MegatronOutputs megatronOutputs(adviseCommand);
TextOption htmlPath("html", inCommand, cl::value_desc("FILE"),
                    cl::desc("Write a report with pictures"));
TextOption tracePath("trace", inCommand, cl::value_desc("FILE"),
                     cl::desc("Write a layer's timelines as a Chrome trace"));
cl::opt<bool> wantsSweep("sweep", inCommand,
                         cl::desc("Also give the gain for other TP sizes and token counts"));
cl::opt<bool> isStepOnly("step-only", inCommand,
                         cl::desc("Skip the verdict, and print the step as one JSON object"));
cl::opt<bool> json("json", inCommand, cl::desc("Print one JSON object"));

} // namespace

void runAdvise() {
  constexpr double mostMillis = 1e9;
  std::optional<double> measuredMicros;
  if (isGiven(measuredStep))
    measuredMicros = 1e3 * parseAmount(measuredStep, 1e-3, mostMillis);
  JobRequest request = jobOptions.read(/*isSearch=*/false);
  prepareAdvice(request);

  Estimator estimator(request.job);
  JobFiles files(jobOptions);
  megatronOutputs.addTo(files, request, request.job.recipe);
  files.add(tracePath, [&] { return chromeTrace(estimator); });
  if (isStepOnly) {
    if (wantsSweep || measuredMicros || !htmlPath.empty())
      refuse("--step-only skips what --sweep, --html and --measured-step-ms need; leave it out");
    files.write();
    printJsonObject(llvm::outs(), stepToJson(request, estimator.estimate(request.job.recipe)));
    return;
  }
  AdviceReport report{request, advise(estimator), measuredMicros};
  if (wantsSweep) {
    std::vector<int64_t> tps{2, 4, 8};
    if (const int64_t tp = request.job.recipe.tp; tp > 1 && !llvm::is_contained(tps, tp))
      tps.insert(llvm::lower_bound(tps, tp), tp);
    report.sweep = sweep(request.job, tps);
  }
  files.add(htmlPath, [&] { return html::writeReport(report, estimator); });
  files.write();
  if (json)
    printJsonObject(llvm::outs(), report.toJson());
  else
    report.print(llvm::outs());
}

} // namespace tpo
