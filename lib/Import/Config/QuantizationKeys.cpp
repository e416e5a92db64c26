#include "QuantizationKeys.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using llvm::StringRef;

namespace tpo {
namespace {

using Format = std::optional<WeightFormat>;

constexpr int64_t maxBits = 64;
/// Weights that share one scale in MXFP4. NVFP4 has 16.
constexpr int64_t mxBlock = 32;

Format integerFormat(std::optional<int64_t> bits) {
  if (bits == 4)
    return WeightFormat::Int4;
  return bits == 8 ? Format(WeightFormat::Int8) : std::nullopt;
}

/// Of compressed-tensors, which has a format for each group of layers. They must agree.
Format readGroups(const ConfigObject &groups) {
  std::vector<Format> formats;
  for (const std::string &name : groups.keys()) {
    const std::optional<ConfigObject> weights = groups.child(name)->child("weights");
    if (!weights)
      continue;
    const std::optional<int64_t> bits = weights->integer("num_bits", 1, maxBits);
    if (weights->string("type") != "float")
      formats.push_back(integerFormat(bits));
    else if (bits == 4)
      formats.emplace_back(weights->integer("group_size", -1, maxConfigWidth) == mxBlock
                               ? WeightFormat::Mxfp4
                               : WeightFormat::Nvfp4);
    else
      formats.push_back(bits == 8 ? Format(WeightFormat::Fp8) : std::nullopt);
  }
  return !formats.empty() && llvm::all_equal(formats) ? formats.front() : std::nullopt;
}

Format readFormat(const ConfigObject &json) {
  const std::string method =
      StringRef(json.string(json.has("quant_algo") ? "quant_algo" : "quant_method").value_or(""))
          .lower();
  if (const Format named = llvm::StringSwitch<Format>(method)
                               .StartsWith("nvfp4", WeightFormat::Nvfp4)
                               .Case("mxfp4", WeightFormat::Mxfp4)
                               .StartsWith("fp8", WeightFormat::Fp8)
                               .Cases({"mxfp8", "fbgemm_fp8"}, WeightFormat::Fp8)
                               .Cases({"w4a16_awq", "w4a8_awq"}, WeightFormat::Int4)
                               .Default(std::nullopt))
    return named;
  if (const std::optional<ConfigObject> groups = json.child("config_groups"))
    return readGroups(*groups);
  if (json.boolean("load_in_4bit").value_or(false))
    return WeightFormat::Int4;
  if (json.boolean("load_in_8bit").value_or(false))
    return WeightFormat::Int8;
  if (llvm::is_contained({"", "awq", "gptq", "auto-round"}, method))
    return integerFormat(json.integer("bits", 1, maxBits));
  return std::nullopt;
}

/// Whether its projections are left out by a pattern, or by name in every layer.
bool sparesAttention(const ConfigObject &json, size_t layers) {
  size_t named = 0;
  for (const StringRef key : {"modules_to_not_convert", "ignore", "exclude_modules"})
    for (const std::string &entry : json.strings(key).value_or(std::vector<std::string>())) {
      const auto [before, after] = StringRef(entry).split("self_attn");
      const bool isProjection = after.trim(".*").empty() || after.contains("o_proj");
      if (before.size() == entry.size() || !isProjection || before.contains("vision"))
        continue;
      if (llvm::none_of(before, llvm::isDigit))
        return true;
      ++named;
    }
  return named >= layers;
}

} // namespace

void readQuantization(const ConfigObject &json, ModelSpec &spec) {
  for (const StringRef key : {"quantization_config", "quantization", "compression_config"}) {
    if (!json.has(key))
      continue;
    const std::string feature = concat("quantization (\"", key.str(), "\")");
    if (!llvm::is_contained(spec.otherFeatures, feature))
      spec.otherFeatures.push_back(feature);
    try {
      const ConfigObject keys = *json.child(key);
      spec.quantization = {readFormat(keys), !sparesAttention(keys, spec.layers.size())};
    } catch (const Error &) {
      // Each library has a schema of its own, so one that differs is an unknown method.
      spec.quantization = {.format = std::nullopt};
    }
  }
}

} // namespace tpo
