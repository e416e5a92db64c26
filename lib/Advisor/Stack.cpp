#include "tpo/Advisor/Stack.h"

#include "support/Files.h"
#include "tpo/Simulator/YamlFields.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/StringSaver.h"

namespace tpo::advisor {
namespace {

using namespace yaml;

constexpr int formatVersion = 1;

constexpr Builtin builtins[] = {
#include "BuiltinStacks.inc"
};

constexpr std::array attentionNames{"tuned", "portable", "unfused"};
constexpr std::array selectiveNames{"attention", "alternate-gemms"};

constexpr Bounds efficiency{0.01, 2};
constexpr Bounds amount{0, 1000};
constexpr Bounds ratio{1, 10};

std::vector<Field> fieldsOf(Stack &stack, llvm::StringSaver &paths) {
  StackTimes &times = stack.times;
  StackMemory &memory = stack.memory;
  std::vector<Field> fields{
      readEarlier("version"),
      readEarlier("base"),
      choice("attention", stack.attention, attentionNames),
      number("head_multiple", stack.headMultiple, {1, 256}),
      choice("selective_recompute", stack.selective, selectiveNames),
      flag("stops_recompute_early", stack.stopsRecomputeEarly),
      flag("hides_backward_sums", stack.hidesBackwardSums),
      flag("overlaps_plain_pipeline", stack.overlapsPlainPipeline),
      flag("is_megatron", stack.isMegatron),
      number("time.gemm_efficiency", times.gemmEfficiency, efficiency),
      number("time.attention_efficiency", times.attentionEfficiency, efficiency),
      number("time.attention_backward_efficiency", times.attentionBackwardEfficiency, efficiency),
      number("time.ring_efficiency", times.ringEfficiency, efficiency),
      number("time.row_traffic", times.rowTraffic, amount),
      number("time.routing_traffic", times.routingTraffic, amount),
      number("time.recurrence_traffic", times.recurrenceTraffic, amount),
      number("time.fp8_cast_bytes", times.fp8CastBytes, amount),
      number("time.collective_efficiency", times.collectiveEfficiency, efficiency),
      number("time.background_cost", times.backgroundCost, {0, 1}),
      number("time.accumulation_exposure", times.accumulationExposure, {0, 1}),
      number("time.optimizer_bytes", times.optimizerBytes, amount),
      number("time.resharding_bytes", times.reshardingBytes, amount),
      number("time.offload_ns", times.offloadNanos, amount),
      number("time.dense_layer_host_us", times.denseLayerHostMicros, overheadMicros),
      number("time.expert_layer_host_us", times.expertLayerHostMicros, overheadMicros),
      number("time.collective_host_us", times.collectiveHostMicros, overheadMicros),
      number("time.expert_host_us", times.expertHostMicros, overheadMicros),
      number("time.routing_stall_us", times.routingStallMicros, overheadMicros),
      number("time.expert_efficiency", times.expertEfficiency, efficiency),
      number("time.expert_spread", times.expertSpread, ratio),
      flag("memory.casts_weights", memory.castsWeights),
      flag("memory.keeps_placeholders", memory.keepsPlaceholders),
      flag("memory.regathers", memory.regathers),
      number("memory.logit_bytes", memory.logitBytes, amount),
      number("memory.working_set", memory.workingSet, amount),
      number("memory.reserved_ratio", memory.reservedRatio, ratio),
      number("memory.communicator_gib", memory.communicatorBytes, amount, 1 << 30),
  };
  for (auto [name, costs] : llvm::zip_equal(fp8RecipeNames, stack.fp8)) {
    const auto path = [&, name = name](const char *key) {
      return paths.save(concat("fp8.", name, ".", key));
    };
    fields.push_back(number(path("gemm_efficiency"), costs.gemmEfficiency, efficiency));
    fields.push_back(number(path("extra_cast_bytes"), costs.extraCastBytes, amount));
    fields.push_back(flag(path("gathers_fp8"), costs.gathersFp8));
  }
  for (auto [name, costs] : llvm::zip_equal(methodNames, stack.methods)) {
    const auto add = [&, name = name](const char *key, double &target, Bounds bounds) {
      fields.push_back(number(paths.save(concat("overlap.", name, ".", key)), target, bounds));
    };
    add("gemm_efficiency", costs.gemmEfficiency, efficiency);
    add("memory_efficiency", costs.memoryEfficiency, efficiency);
    add("link_efficiency", costs.linkEfficiency, efficiency);
    add("background_cost", costs.backgroundCost, {0, 1});
    add("busy_sms", costs.busySms, {0, 64});
    add("gather_host_us", costs.gatherHostMicros, overheadMicros);
    add("scatter_host_us", costs.scatterHostMicros, overheadMicros);
    add("worst_scatter_ratio", costs.worstScatterRatio, {0, 10});
    add("buffers", costs.buffers, amount);
    fields.push_back(flag(paths.save(concat("overlap.", name, ".hides_backward_sums")),
                          costs.hidesBackwardSums));
  }
  return fields;
}

const Builtin *findBuiltin(llvm::StringRef name) {
  const Builtin *found = llvm::find_if(
      builtins, [&](const Builtin &builtin) { return builtin.name.equals_insensitive(name); });
  return found == std::end(builtins) ? nullptr : found;
}

Stack readStack(llvm::StringRef text) {
  const YamlNode root = parseYaml(text);
  checkVersion(root, formatVersion);

  Stack stack;
  if (const YamlNode *base = root.find("base")) {
    const Builtin *builtin = findBuiltin(base->text);
    if (!builtin)
      base->fail("unknown base '", base->text, "'; use ",
                 listChoices(base->text, builtinStackNames()));
    stack = readStack(builtin->text);
  }
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver paths(allocator);
  std::vector<Field> fields = fieldsOf(stack, paths);
  readSection(root, fields);
  return stack;
}

} // namespace

std::vector<std::string> builtinStackNames() { return namesOf(builtins); }

Stack loadStack(llvm::StringRef nameOrPath) {
  const Builtin *builtin = findBuiltin(nameOrPath);
  const std::string name = builtin ? builtin->name.str() : nameOrPath.str();
  if (!builtin && !llvm::sys::fs::exists(name))
    throw Error(ErrorKind::InvalidArgument, "unknown stack '", name,
                "'; give the path of a YAML file, or ", listChoices(name, builtinStackNames()));

  const std::string text =
      builtin ? builtin->text.str() : readTextFile(name, maxProfileBytes, "stack");
  try {
    Stack stack = readStack(text);
    stack.name = name;
    return stack;
  } catch (const Error &error) {
    throw Error(error.kind(), "stack ", name, ": ", error.what());
  }
}

} // namespace tpo::advisor
