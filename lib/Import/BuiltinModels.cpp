#include "DecoderConfig.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <array>

namespace tpo {
namespace {

struct BuiltinModel {
  llvm::StringLiteral name;
  llvm::StringLiteral modelType;
  int64_t layers;
  int64_t hiddenSize;
  int64_t intermediateSize;
  int64_t heads;
  int64_t kvHeads;
  double normEpsilon;
  double rotaryBase;
  llvm::StringLiteral dtype;
};

// From each model's published config. What is left out, such as Mistral's window of 4096 tokens and
// Qwen3's head size of 128, is its family's default.
// clang-format off
constexpr std::array<BuiltinModel, 7> builtinModels = {{
    {"llama-2-7b",  "llama",   32, 4096, 11008, 32, 32, 1e-5, 1e4, "float16"},
    {"llama-3-8b",  "llama",   32, 4096, 14336, 32,  8, 1e-5, 5e5, "bfloat16"},
    {"llama-3-70b", "llama",   80, 8192, 28672, 64,  8, 1e-5, 5e5, "bfloat16"},
    {"mistral-7b",  "mistral", 32, 4096, 14336, 32,  8, 1e-5, 1e4, "bfloat16"},
    {"qwen2.5-7b",  "qwen2",   28, 3584, 18944, 28,  4, 1e-6, 1e6, "bfloat16"},
    {"qwen3-0.6b",  "qwen3",   28, 1024,  3072, 16,  8, 1e-6, 1e6, "bfloat16"},
    {"qwen3-32b",   "qwen3",   64, 5120, 25600, 64,  8, 1e-6, 1e6, "bfloat16"},
}};
// clang-format on

} // namespace

std::optional<std::string> findBuiltinConfig(llvm::StringRef name) {
  for (const BuiltinModel &model : builtinModels) {
    if (!name.equals_insensitive(model.name))
      continue;
    const llvm::json::Value config = llvm::json::Object{
        {"model_type", model.modelType},
        {"num_hidden_layers", model.layers},
        {"hidden_size", model.hiddenSize},
        {"intermediate_size", model.intermediateSize},
        {"num_attention_heads", model.heads},
        {"num_key_value_heads", model.kvHeads},
        {"rms_norm_eps", model.normEpsilon},
        {"rope_theta", model.rotaryBase},
        {"dtype", model.dtype},
    };
    return llvm::formatv("{0}", config).str();
  }
  return std::nullopt;
}

std::string listBuiltinModels() {
  return llvm::join(
      llvm::map_range(builtinModels, [](const BuiltinModel &model) { return model.name; }), ", ");
}

} // namespace tpo
