#include "BuiltinModels.h"

#include "support/Error.h"
#include "tpo/Import/Spelling.h"

#include <array>

using llvm::StringRef;

namespace tpo {
namespace {

struct BuiltinModel {
  StringRef name;
  StringRef modelType;
  int64_t layers;
  int64_t hiddenSize;
  int64_t intermediateSize;
  int64_t heads;
  int64_t kvHeads;
  int64_t vocabSize;
  int64_t positions;
  /// The keys that a series shares, and the model's own. Each ends with a comma.
  StringRef seriesKeys;
  StringRef ownKeys;
};

// From each model's published config, less quantization and vision. What is left out is its
// family's default.
constexpr StringRef llama2 = R"("rms_norm_eps": 1e-5, "dtype": "float16",)";
constexpr StringRef llama3 = R"("rms_norm_eps": 1e-5, "rope_theta": 5e5,)";
constexpr StringRef llama31 = R"("rms_norm_eps": 1e-5, "rope_theta": 5e5,
    "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                     "high_freq_factor": 4, "original_max_position_embeddings": 8192},)";
constexpr StringRef qwen = R"("rope_theta": 1e6,)";
constexpr StringRef tied = R"("tie_word_embeddings": true,)";
constexpr StringRef deepSeekV2 = R"("n_routed_experts": 160, "num_experts_per_tok": 6,
    "moe_intermediate_size": 1536, "first_k_dense_replace": 1, "n_group": 8, "topk_group": 3,)";
constexpr StringRef deepSeekYarn = R"("rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1,
    "mscale_all_dim": 1, "original_max_position_embeddings": 4096},)";
constexpr StringRef gemma3 = R"("head_dim": 128, "query_pre_attn_scalar": 168,
    "sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8},)";
constexpr StringRef half = R"("dtype": "float16",)";
/// The shape that llm-foundry benchmarks, which was never released as a model.
constexpr StringRef mptBenchmark = R"("no_bias": false, "attn_config": {"alibi": false},)";

// clang-format off
constexpr auto builtinModels = std::to_array<BuiltinModel>({
    {"llama-2-7b",      "llama",        32,  4096,  11008,  32,  32,  32000,   4096, llama2},
    {"llama-2-13b",     "llama",        40,  5120,  13824,  40,  40,  32000,   4096, llama2},
    {"llama-2-70b",     "llama",        80,  8192,  28672,  64,   8,  32000,   4096, llama2},
    {"llama-3-8b",      "llama",        32,  4096,  14336,  32,   8, 128256,   8192, llama3},
    {"llama-3-70b",     "llama",        80,  8192,  28672,  64,   8, 128256,   8192, llama3},
    {"llama-3.1-8b",    "llama",        32,  4096,  14336,  32,   8, 128256, 131072, llama31},
    {"llama-3.1-70b",   "llama",        80,  8192,  28672,  64,   8, 128256, 131072, llama31},
    {"llama-3.1-405b",  "llama",       126, 16384,  53248, 128,   8, 128256, 131072, llama31},
    {"llama-3.3-70b",   "llama",        80,  8192,  28672,  64,   8, 128256, 131072, llama31},
    {"smollm2-135m",    "llama",        30,   576,   1536,   9,   3,  49152,   8192, tied,
     R"("rms_norm_eps": 1e-5, "rope_theta": 1e5,)"},
    {"llama-4-scout",   "llama4",       48,  5120,   8192,  40,   8, 202048, 10485760},
    {"mistral-7b",      "mistral",      32,  4096,  14336,  32,   8,  32000,  32768,
     R"("rms_norm_eps": 1e-5,)"},
    {"mixtral-8x7b",    "mixtral",      32,  4096,  14336,  32,   8,  32000,  32768},
    {"mixtral-8x22b",   "mixtral",      56,  6144,  16384,  48,   8,  32000,  65536},
    {"qwen1.5-moe-a2.7b", "qwen2_moe",  24,  2048,   5632,  16,  16, 151936,   8192, qwen},
    {"qwen2-57b-a14b",  "qwen2_moe",    28,  3584,  18944,  28,   4, 151936, 131072, qwen,
     R"("num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 2560,
        "shared_expert_intermediate_size": 20480,)"},
    {"qwen2.5-7b",      "qwen2",        28,  3584,  18944,  28,   4, 152064,  32768, qwen},
    {"qwen2.5-14b",     "qwen2",        48,  5120,  13824,  40,   8, 152064,  32768, qwen},
    {"qwen2.5-32b",     "qwen2",        64,  5120,  27648,  40,   8, 152064,  32768, qwen},
    {"qwen2.5-72b",     "qwen2",        80,  8192,  29568,  64,   8, 152064,  32768, qwen},
    {"qwen3-0.6b",      "qwen3",        28,  1024,   3072,  16,   8, 151936,  40960, qwen, tied},
    {"qwen3-1.7b",      "qwen3",        28,  2048,   6144,  16,   8, 151936,  40960, qwen, tied},
    {"qwen3-4b",        "qwen3",        36,  2560,   9728,  32,   8, 151936,  40960, qwen, tied},
    {"qwen3-8b",        "qwen3",        36,  4096,  12288,  32,   8, 151936,  40960, qwen},
    {"qwen3-14b",       "qwen3",        40,  5120,  17408,  40,   8, 151936,  40960, qwen},
    {"qwen3-32b",       "qwen3",        64,  5120,  25600,  64,   8, 151936,  40960, qwen},
    {"qwen3-30b-a3b",   "qwen3_moe",    48,  2048,   6144,  32,   4, 151936,  40960, qwen,
     R"("head_dim": 128, "norm_topk_prob": true,)"},
    {"qwen3-235b-a22b", "qwen3_moe",    94,  4096,  12288,  64,   4, 151936,  40960, qwen,
     R"("head_dim": 128, "moe_intermediate_size": 1536, "norm_topk_prob": true,)"},
    {"qwen3-next-80b-a3b", "qwen3_next", 48, 2048,   5120,  16,   2, 151936, 262144},
    {"qwen3.5-27b",     "qwen3_5",      64,  5120,  17408,  24,   4, 248320, 262144,
     R"("linear_num_value_heads": 48,)"},
    {"qwen3.5-35b-a3b", "qwen3_5_moe",  40,  2048,    512,  16,   2, 248320, 262144},
    {"gpt-oss-20b",     "gpt_oss",      24,  2880,   2880,  64,   8, 201088, 131072,
     R"("num_local_experts": 32,)"},
    {"gpt-oss-120b",    "gpt_oss",      36,  2880,   2880,  64,   8, 201088, 131072},
    {"deepseek-v2",     "deepseek_v2",  60,  5120,  12288, 128, 128, 102400, 163840, deepSeekYarn,
     deepSeekV2},
    {"deepseek-v2-lite", "deepseek_v2", 27,  2048,  10944,  16,  16, 102400, 163840, deepSeekYarn,
     R"("q_lora_rank": null, "num_experts_per_tok": 6, "moe_intermediate_size": 1408,
        "first_k_dense_replace": 1,)"},
    {"deepseek-v3",     "deepseek_v3",  61,  7168,  18432, 128, 128, 129280, 163840, deepSeekYarn,
     R"("num_nextn_predict_layers": 1,)"},
    {"deepseek-v3.2",   "deepseek_v32", 61,  7168,  18432, 128, 128, 129280, 163840, deepSeekYarn,
     R"("num_nextn_predict_layers": 1,)"},
    {"kimi-k2",         "deepseek_v3",  61,  7168,  18432,  64,  64, 163840, 131072,
     R"("n_routed_experts": 384, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1,)"},
    {"glm-4.5-air",     "glm4_moe",     46,  4096,  10944,  96,   8, 151552, 131072,
     R"("head_dim": 128, "attention_bias": true, "num_nextn_predict_layers": 1,)"},
    {"glm-5",           "glm_moe_dsa",  78,  6144,  12288,  64,  64, 154880, 202752,
     R"("num_nextn_predict_layers": 1,)"},
    {"minimax-m2",      "minimax_m2",   62,  3072,   1536,  48,   8, 200064, 196608},
    {"nemotron-3-nano", "nemotron_h",   52,  2688,   1856,  32,   2, 131072, 262144,
     R"("hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
        "mamba_num_heads": 64, "n_routed_experts": 128, "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712,)"},
    {"nemotron-8b",     "nemotron",     32,  4096,  16384,  32,  32, 256000,   4096},
    {"nemotron-15b",    "nemotron",     32,  6144,  24576,  48,   8, 256000,   4096},
    {"nemotron-22b",    "nemotron",     40,  6144,  24576,  48,  48, 256000,   4096},
    {"nemotron-340b",   "nemotron",     96, 18432,  73728,  96,   8, 256000,   4096},
    {"gemma-2-9b",      "gemma2",       42,  3584,  14336,  16,   8, 256000,   8192},
    {"gemma-3-27b",     "gemma3",       62,  5376,  21504,  32,  16, 262208, 131072, gemma3},
    {"phi-4",           "phi3",         40,  5120,  17920,  40,  10, 100352,  16384,
     R"("rope_theta": 2.5e5, "sliding_window": 16384,)"},
    {"mpt-7b",          "mpt",          32,  4096,  16384,  32,  32,  50432,   2048},
    {"mpt-30b",         "mpt",          48,  7168,  28672,  64,  64,  50432,   8192},
    {"mpt-70b",         "mpt",          80,  8192,  32768,  64,  64,  50368,   2048, mptBenchmark},
    {"gpt2",            "gpt2",         12,   768,   3072,  12,  12,  50257,   1024},
    // The sizes that NeMo benchmarks.
    {"gpt3-5b",         "gpt2",         24,  4096,  16384,  32,  32,  51200,   2048},
    {"gpt3-20b",        "gpt2",         44,  6144,  24576,  48,  48,  51200,   2048},
    // The sizes of arXiv:2205.05198.
    {"megatron-22b",    "gpt2",         48,  6144,  24576,  64,  64,  51200,   2048, half},
    {"gpt3-175b",       "gpt2",         96, 12288,  49152,  96,  96,  51200,   2048, half},
    {"turing-530b",     "gpt2",        105, 20480,  81920, 128, 128,  51200,   2048, half},
    {"megatron-1t",     "gpt2",        128, 25600, 102400, 160, 160,  51200,   2048, half},
    // The sizes of the scaling table in Megatron-LM's README.
    {"gpt-1.7b",        "gpt2",         24,  2048,   8192,  16,  16, 131072,   4096},
    {"gpt-7.1b",        "gpt2",         30,  4096,  16384,  32,  32, 131072,   4096},
    {"gpt-32b",         "gpt2",         48,  7168,  28672,  56,  56, 131072,   4096},
    {"gpt-70b",         "gpt2",         84,  8192,  32768,  64,  64, 131072,   4096},
    {"gpt-177b",        "gpt2",         96, 12288,  49152,  96,  96, 131072,   4096},
    {"gpt-314b",        "gpt2",         96, 16384,  65536, 128, 128, 131072,   4096},
});
// clang-format on

std::string writeConfig(const BuiltinModel &model) {
  return concat('{', model.seriesKeys.str(), model.ownKeys.str(), R"("model_type": ")",
                model.modelType.str(), R"(", "num_hidden_layers": )", model.layers,
                R"(, "hidden_size": )", model.hiddenSize, R"(, "intermediate_size": )",
                model.intermediateSize, R"(, "num_attention_heads": )", model.heads,
                R"(, "num_key_value_heads": )", model.kvHeads, R"(, "vocab_size": )",
                model.vocabSize, R"(, "max_position_embeddings": )", model.positions, '}');
}

/// Drops what the Hub adds to a name. Any other folder in front makes it a path.
StringRef dropHubWords(StringRef folded) {
  for (const StringRef owner :
       {"metallama/", "qwen/", "mistralai/", "openai/", "openaicommunity/", "deepseekai/",
        "google/", "microsoft/", "mosaicml/", "huggingfacetb/", "moonshotai/", "zaiorg/",
        "minimaxai/", "nvidia/"})
    folded.consume_front(owner);
  folded.consume_front("meta");
  for (const StringRef suffix : {"hf", "v0.1", "instruct", "chat", "it", "base"})
    folded.consume_back(suffix);
  return folded;
}

} // namespace

std::optional<ModelSpec> findBuiltinModel(StringRef name) {
  const std::string folded = foldName(name);
  for (const BuiltinModel &model : builtinModels) {
    if (dropHubWords(folded) != foldName(model.name))
      continue;
    ModelSpec spec = parseModelSpec(writeConfig(model));
    spec.name = model.name;
    return spec;
  }
  return std::nullopt;
}

std::vector<std::string> listBuiltinModels() {
  std::vector<std::string> names;
  names.reserve(builtinModels.size());
  for (const BuiltinModel &model : builtinModels)
    names.push_back(model.name.str());
  return names;
}

} // namespace tpo
