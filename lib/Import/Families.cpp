// The defaults are those of the configuration classes of transformers 5.
#include "Families.h"

#include "tpo/Import/Spelling.h"

#include <array>

using llvm::StringRef;

namespace tpo {
namespace {

using Bias = Family::Bias;
using Windows = Family::Windows;

// clang-format off
constexpr auto families = std::to_array<Family>({
    {.modelType = "llama", .nestedSizes = {32, 4096, 11008, 32},
     .attentionBias = Bias::IfConfigured, .mlpBias = Bias::IfConfigured},

    {.modelType = "mistral", .nestedSizes = {32, 4096, 14336, 32},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "sliding_window": 4096})",
     .windows = Windows::All},
    {.modelType = "ministral", .nestedSizes = {32, 4096, 14336, 32},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "sliding_window": 4096})",
     .windows = Windows::All},
    {.modelType = "mixtral", .nestedSizes = {32, 4096, 14336, 32},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8,
                     "num_experts_per_tok": 2})",
     .windows = Windows::All, .readOwnKeys = readMixtralKeys},

    {.modelType = "qwen2", .nestedSizes = {32, 4096, 22016, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 32, "sliding_window": 4096,
                     "max_position_embeddings": 32768, "max_window_layers": 28})",
     .attentionBias = Bias::QkvOnly, .windows = Windows::Later, .hasWindowSwitch = true},
    {.modelType = "qwen2_vl", .nestedSizes = {80, 8192, 29568, 64},
     .defaults = R"({"vocab_size": 152064, "num_key_value_heads": 8, "sliding_window": 4096,
                     "max_position_embeddings": 32768, "max_window_layers": 80,
                     "rms_norm_eps": 1e-5, "rope_theta": 1e6})",
     .attentionBias = Bias::QkvOnly, .windows = Windows::Later, .hasWindowSwitch = true},
    {.modelType = "qwen2_5_vl", .nestedSizes = {80, 8192, 29568, 64},
     .defaults = R"({"vocab_size": 152064, "num_key_value_heads": 8, "sliding_window": 4096,
                     "max_position_embeddings": 32768, "max_window_layers": 80,
                     "rms_norm_eps": 1e-5, "rope_theta": 1e6})",
     .attentionBias = Bias::QkvOnly, .windows = Windows::Later, .hasWindowSwitch = true},
    {.modelType = "qwen2_moe", .nestedSizes = {24, 2048, 5632, 16},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 16, "sliding_window": 4096,
                     "max_position_embeddings": 32768, "max_window_layers": 28,
                     "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
                     "shared_expert_intermediate_size": 5632})",
     .attentionBias = Bias::QkvOnly, .windows = Windows::EarlierAlternate, .hasWindowSwitch = true,
     .readOwnKeys = readQwen2MoeKeys},
    {.modelType = "qwen3", .nestedSizes = {32, 4096, 22016, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 32, "head_dim": 128,
                     "max_position_embeddings": 32768, "sliding_window": 4096,
                     "max_window_layers": 28})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::Later, .hasWindowSwitch = true,
     .hasQkNorm = true},
    {.modelType = "qwen3_vl", .nestedSizes = {32, 4096, 22016, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 32, "head_dim": 128,
                     "max_position_embeddings": 128000, "rope_theta": 5e5})",
     .attentionBias = Bias::IfConfigured, .hasQkNorm = true},
    {.modelType = "qwen3_moe", .nestedSizes = {24, 2048, 6144, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 4, "sliding_window": 4096,
                     "max_position_embeddings": 32768, "num_experts": 128,
                     "num_experts_per_tok": 8, "moe_intermediate_size": 768})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::All, .hasWindowSwitch = true,
     .hasQkNorm = true, .readOwnKeys = readQwen3MoeKeys},
    {.modelType = "qwen3_vl_moe", .nestedSizes = {24, 2048, 5632, 16},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 16, "rope_theta": 5e5,
                     "max_position_embeddings": 128000, "num_experts": 60,
                     "num_experts_per_tok": 4, "moe_intermediate_size": 1408})",
     .attentionBias = Bias::IfConfigured, .hasQkNorm = true, .readOwnKeys = readQwen3MoeKeys},

    {.modelType = "gpt2", .nestedSizes = {12, 768, 3072, 12},
     .defaults = R"({"vocab_size": 50257, "n_positions": 1024, "activation_function": "gelu_new",
                     "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
                     "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1})",
     .keys = {"n_layer", "n_embd", "n_head", "n_positions", "layer_norm_epsilon",
              "activation_function"},
     .checkpoint = CheckpointKind::Gpt2, .attentionBias = Bias::Always, .mlpBias = Bias::Always,
     .readOwnKeys = readGpt2Keys},
    {.modelType = "mpt", .nestedSizes = {24, 2048, 8192, 16},
     .defaults = R"({"vocab_size": 50368, "max_seq_len": 2048, "hidden_act": "gelu",
                     "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})",
     .keys = {"n_layers", "d_model", "n_heads", "max_seq_len", "layer_norm_epsilon"},
     .checkpoint = CheckpointKind::Mpt, .readOwnKeys = readMptKeys},
    {.modelType = "gpt_oss", .nestedSizes = {36, 2880, 2880, 64},
     .defaults = R"({"vocab_size": 201088, "num_key_value_heads": 8, "head_dim": 64,
                     "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1.5e5,
                     "sliding_window": 128, "attention_bias": true, "num_local_experts": 128,
                     "num_experts_per_tok": 4,
                     "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                         "original_max_position_embeddings": 4096}})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::Alternate,
     .readOwnKeys = readGptOssKeys},

    {.modelType = "gemma", .nestedSizes = {28, 3072, 24576, 16},
     .defaults = R"({"vocab_size": 256000, "num_key_value_heads": 16, "head_dim": 256,
                     "max_position_embeddings": 8192, "hidden_act": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true})",
     .attentionBias = Bias::IfConfigured, .readOwnKeys = readGemmaKeys},
    {.modelType = "gemma2", .nestedSizes = {26, 2304, 9216, 8},
     .defaults = R"({"vocab_size": 256000, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 8192, "hidden_activation": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true, "sliding_window": 4096,
                     "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
                     "final_logit_softcapping": 30})",
     .keys = {.activation = "hidden_activation"},
     .attentionBias = Bias::IfConfigured, .windows = Windows::Alternate,
     .readOwnKeys = readGemma2Keys},
    {.modelType = "gemma3", .nestedSizes = {26, 2304, 9216, 8},
     .defaults = R"({"vocab_size": 262208, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true, "sliding_window": 4096,
                     "query_pre_attn_scalar": 256, "rope_theta": 1e6})",
     .keys = {.activation = "hidden_activation"},
     .attentionBias = Bias::IfConfigured, .windows = Windows::Pattern, .hasQkNorm = true,
     .readOwnKeys = readGemma3Keys},

    {.modelType = "phi", .nestedSizes = {24, 2048, 8192, 32},
     .defaults = R"({"vocab_size": 51200, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5,
                     "partial_rotary_factor": 0.5})",
     .keys = {.epsilon = "layer_norm_eps"},
     .attentionBias = Bias::Always, .mlpBias = Bias::Always, .readOwnKeys = readPhiKeys},
    {.modelType = "phi3", .nestedSizes = {32, 3072, 8192, 32},
     .defaults = R"({"vocab_size": 32064, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                    "pad_token_id": 32000})",
     .checkpoint = CheckpointKind::Phi3, .windows = Windows::All},
    {.modelType = "phimoe", .nestedSizes = {32, 4096, 6400, 32},
     .defaults = R"({"vocab_size": 32064, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                     "max_position_embeddings": 131072, "rope_theta": 1e6,
                     "num_local_experts": 16, "num_experts_per_tok": 2})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::All, .readOwnKeys = readPhiMoeKeys},

    {.modelType = "deepseek_v2", .nestedSizes = {32, 4096, 11008, 32},
     .defaults = R"({"vocab_size": 102400, "q_lora_rank": 1536, "kv_lora_rank": 512,
                     "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
                     "n_routed_experts": 64, "n_shared_experts": 2,
                     "moe_intermediate_size": 1407})",
     .readOwnKeys = readDeepSeekV2Keys},
    {.modelType = "deepseek_v3", .nestedSizes = {61, 7168, 18432, 128},
     .defaults = R"({"vocab_size": 129280, "max_position_embeddings": 4096, "q_lora_rank": 1536,
                     "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
                     "v_head_dim": 128, "n_routed_experts": 256, "n_shared_experts": 1,
                     "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "n_group": 8,
                     "topk_group": 4, "first_k_dense_replace": 3})",
     .readOwnKeys = readDeepSeekV3Keys},
});
// clang-format on

bool isTypeOf(const Family &family, StringRef modelType) {
  modelType.consume_back("_text");
  return family.modelType == (modelType == "kimi_k2" ? "deepseek_v3" : modelType);
}

bool isClassOf(const Family &family, StringRef className) {
  const std::string folded = foldName(className);
  StringRef rest = folded;
  return rest.consume_front(foldName(family.modelType)) &&
         (rest.starts_with("for") ||
          llvm::is_contained({"model", "textmodel", "lmheadmodel"}, rest));
}

} // namespace

const Family &findFamily(const ConfigObject &json, std::optional<std::string> fallbackType) {
  const bool hasType = json.has("model_type");
  const std::optional<std::string> modelType =
      hasType ? json.string("model_type") : std::move(fallbackType);
  const auto classes = json.strings("architectures").value_or(std::vector<std::string>());
  for (const Family &family : families)
    if (modelType ? isTypeOf(family, *modelType) &&
                        (classes.empty() || isClassOf(family, classes.front()))
                  : !classes.empty() && isClassOf(family, classes.front()))
      return family;

  if (!hasType && classes.empty())
    throw badConfig("\"model_type\" is missing; give a model's config.json");
  std::string found = hasType ? json.describe("model_type") : "";
  if (!classes.empty())
    found += (hasType ? " and " : "") + json.describe("architectures");
  throw badConfig("unknown architecture: ", found,
                  "; use a Llama, Mistral, Mixtral, Qwen2, Qwen3, GPT-2, gpt-oss, Gemma, Phi, "
                  "DeepSeek or MPT model");
}

} // namespace tpo
