#include "Command.h"
#include "plan/Limits.h"
#include "plan/json/PlanJson.h"
#include "support/Files.h"
#include "tpo/Reports/CompileReport.h"
#include "tpo/Simulator/FoundLinks.h"

namespace cl = llvm::cl;

namespace tpo {

cl::SubCommand compileCommand("compile", "Compile a model into a plan");

namespace {

const cl::sub inCommand(compileCommand);
const CompileOptions defaults;

TextOption model(cl::Positional, inCommand,
                 cl::desc("<config.json, its folder, a built-in name, or a graph in .mlir>"));
TextOption output("o", inCommand, cl::value_desc("PLAN"), cl::desc("Where to write the plan"));
TextOption tp("tp", inCommand, cl::value_desc("N"), cl::desc("Tensor-parallel ranks"));
TextOption ep("ep", inCommand, cl::value_desc("N"),
              cl::desc("The ranks that the experts are spread over; only --tp, the default, runs"));
TextOption routing("routing", inCommand, cl::value_desc("R"), cl::init("internal"),
                   cl::desc("Each token's experts: internal (default), output or input"));
TextOption clusterName("cluster", inCommand, cl::value_desc("C"), cl::init(defaults.cluster),
                       cl::desc("A built-in profile or a YAML file (default h100-sxm)"));
TextOption gpu("gpu", inCommand, cl::value_desc("NAME"),
               cl::desc("Without --cluster, use the profile of the GPU that nvidia-smi names so"));
TextOption links("links", inCommand, cl::value_desc("L,..."),
                 cl::desc("What a group has found: nvlink, pcie, nccl, staged, N-per-node"));
TextOption maxTokens("max-tokens", inCommand, cl::value_desc("N"),
                     cl::init(std::to_string(defaults.maxTokens)),
                     cl::desc("The most tokens in one batch (default 16384)"));
TextOption layers("layers", inCommand, cl::value_desc("N"),
                  cl::desc("Only the first N decoder layers (default the whole model)"));
TextOption layerRange("layer-range", inCommand, cl::value_desc("A:B"),
                      cl::desc("Layers A to B - 1, with the ends of the model that they reach"));
TextOption ends("ends", inCommand, cl::value_desc("E"),
                cl::desc("Which ends to include instead: none, embedding, head or both"));
TextOption mode("mode", inCommand, cl::value_desc("MODE"), cl::init("infer"),
                cl::desc("infer (default) or train"));
TextOption dtype("dtype", inCommand, cl::value_desc("TYPE"),
                 cl::desc("bf16, f16 or f32 (default bf16, or f16 if the config says so)"));
TextOption strategy("strategy", inCommand, cl::value_desc("S"), cl::init(defaults.strategy),
                    cl::desc("auto (default), serial, chunked, pipelined, fused or direct"));
TextOption flow("flow", inCommand, cl::value_desc("F"), cl::init("auto"),
                cl::desc("Whether blocks flow through attention: auto (default), always or never"));
TextOption sequenceParallel("sequence-parallel", inCommand, cl::value_desc("on|off"),
                            cl::init("on"),
                            cl::desc("With off, every rank holds all rows (inference only)"));
TextOption freeze("freeze", inCommand, cl::value_desc("REGEX"),
                  cl::desc("Weights whose names match get no gradient"));
TextOption loraRank("lora-rank", inCommand, cl::value_desc("N"),
                    cl::desc("Freeze the model, and add LoRA adapters to its layers' linears"));
TextOption recompute("recompute", inCommand, cl::value_desc("R"), cl::init("none"),
                     cl::desc("none (default), selective or full"));
cl::opt<bool>
    regather("regather", inCommand,
             cl::desc("Gather inputs again in the backward pass, instead of saving them"));
cl::opt<bool> compare("compare", inCommand,
                      cl::desc("Also report time and memory for each --recompute and --regather"));
cl::opt<bool> noDropout("no-dropout", inCommand,
                        cl::desc("Train without the dropout that the config asks for"));
cl::opt<bool> noLoss("no-loss", inCommand,
                     cl::desc("Train from the logits' gradient, with no labels and no loss"));
cl::opt<bool> deterministic(
    "deterministic", inCommand,
    cl::desc("Sums in rank order, and attention gradients with the same bits in every run"));
cl::opt<bool> table("table", inCommand,
                    cl::desc("Also print each region's schedule for each range of token counts"));
cl::opt<bool> json("json", inCommand, cl::desc("Print the report as one JSON object"));

std::string chooseCluster() {
  if (gpu.empty() || isGiven(clusterName))
    return clusterName;
  if (const llvm::StringRef profile = builtinProfileFor(gpu); !profile.empty())
    return profile.str();
  llvm::errs() << "warning: no built-in profile is for " << gpu << ", so schedules are chosen for "
               << clusterName << "; measure one with tpo-profile, and give it as the cluster\n";
  return clusterName;
}

void requireExpertRanks(int64_t ranks) {
  const int64_t experts = isGiven(ep) ? parseCount(ep, 1, plan::maxRanks) : ranks;
  if (experts % ranks != 0)
    refuse("--tp ", ranks, " does not divide --ep ", experts, "; use --ep ", ranks);
  if (experts != ranks)
    refuse("experts on more ranks than the TP group are not supported: --ep ", experts,
           " with --tp ", ranks, "; use --ep ", ranks, " or --tp ", experts);
}

CompileOptions readCompileOptions() {
  if (model.empty())
    refuse("no model was given; name a config.json, its folder, a built-in model or an .mlir file");
  if (tp.empty())
    refuse("--tp is missing; give the number of ranks, as in --tp 8");
  if (output.empty())
    refuse("-o is missing; give the plan's path, as in -o plan.json");
  requireDistinct(output, model);
  requireDistinct(output, clusterName);

  requireOneOf(mode, {"infer", "train"});
  requireOneOf(strategy, {"auto", "serial", "chunked", "pipelined", "fused", "direct"});
  requireOneOf(flow, namesOf(FlowMode()));
  requireOneOf(sequenceParallel, {"on", "off"});
  requireOneOf(recompute, recomputeNames);
  if (isGiven(freeze) && freeze.empty())
    refuse("--freeze is empty; give a regular expression, or leave it out");

  CompileOptions options{
      .tp = static_cast<int>(parseCount(tp, 1, plan::maxRanks)),
      .cluster =
          links.empty() ? chooseCluster() : nameWithLinks(requireCluster(chooseCluster()), links),
      .maxTokens = parseCount(maxTokens, 1, plan::limits::tokens),
      .strategy = strategy,
      .isSequenceParallel = sequenceParallel == "on",
      .isTraining = mode == "train",
      .freeze = freeze,
      .recompute = parseRecompute(recompute).value_or(Recompute::None),
      .regathers = regather,
      .isDeterministic = deterministic,
      .flow = plan::fromString<FlowMode>(flow.getValue()).value_or(FlowMode::Auto)};
  if (const std::optional<std::string> conflict = findConflict(options))
    refuse(*conflict);
  requireExpertRanks(options.tp);
  for (const cl::opt<bool> *flag : {&compare, &noDropout, &noLoss})
    if (*flag && !options.isTraining)
      refuse(flag->ArgStr.str(), " is only for training; use mode train, or leave it out");
  return options;
}

ModelSource readModel(bool isTraining) {
  ModelSource source{
      model,
      {.dtype = dtype, .isTraining = isTraining, .ignoresDropout = noDropout, .omitsLoss = noLoss}};
  for (const cl::Option *option : std::initializer_list<cl::Option *>{
           &layers, &layerRange, &ends, &dtype, &noDropout, &noLoss, &loraRank, &routing})
    if (source.isGraphFile() && isGiven(*option))
      refuse("an .mlir graph states its own layers and types; leave out --", option->ArgStr.str());
  if (isGiven(layers))
    source.options.layers = parseCount(layers, 1, largestCount);
  if (isGiven(layerRange))
    source.options.range = parseLayerRange(layerRange);
  if (isGiven(loraRank))
    source.options.loraRank = parseCount(loraRank, 1, largestCount);
  if (isGiven(ends))
    source.options.ends = parseEnds(ends);
  requireOneOf(routing, namesOf(RoutingUse()));
  source.options.routing =
      plan::fromString<RoutingUse>(routing.getValue()).value_or(RoutingUse::Internal);
  return source;
}

} // namespace

void runCompile() {
  const CompileOptions options = readCompileOptions();
  const Cluster cluster = requireCluster(options.cluster);
  const ModelSource source = readModel(options.isTraining);
  std::vector<Choice> choices;
  const plan::Plan plan = compileModel(source, options, choices);
  const std::vector<RecomputeAlternative> alternatives =
      compare ? compileAlternatives(cluster, source, options) : std::vector<RecomputeAlternative>();
  const CompileReport report(cluster, plan, options, choices, alternatives, output);

  writeFileAtomically(output, plan::toJson(plan));
  if (json)
    report.printJson(llvm::outs());
  else
    report.print(llvm::outs(), table);
}

} // namespace tpo
