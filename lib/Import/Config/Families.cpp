// The defaults are those of the configuration classes of transformers 5.
#include "Families.h"

#include "tpo/Import/Spelling.h"

#include "llvm/ADT/StringExtras.h"

#include <functional>

using llvm::StringRef;

namespace tpo {
namespace {

using Bias = Family::Bias;
using Trait = Family::Trait;
using Windows = Family::Windows;

constexpr Trait qkNorm{&ModelSpec::hasQkNorm};
constexpr Trait wideQkNorm{&ModelSpec::hasWideQkNorm};
constexpr Trait outputGate{&ModelSpec::hasOutputGate};
constexpr Trait sinks{&ModelSpec::hasSinks};
constexpr Trait layerNorm{&ModelSpec::isLayerNorm};
constexpr Trait normBias{&ModelSpec::hasNormBias};
constexpr Trait normOffset{&ModelSpec::hasNormOffset};
constexpr Trait outputNorms{&ModelSpec::hasOutputNorms};
constexpr Trait noInputNorms{&ModelSpec::hasInputNorms, false};
constexpr Trait noNormWeight{&ModelSpec::hasNormWeight, false};
constexpr Trait ungatedMlp{&ModelSpec::isGated, false};

constexpr StringRef glmDefaults =
    R"({"vocab_size": 151552, "num_key_value_heads": 2, "head_dim": 128, "attention_bias": true,
        "max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7,
        "partial_rotary_factor": 0.5})";
constexpr StringRef interleavedRotary = "interleaved rotary embedding";

// clang-format off
constexpr auto families = std::to_array<Family>({
    {.modelType = "llama", .nestedSizes = {32, 4096, 11008, 32},
     .attentionBias = Bias::IfConfigured, .mlpBias = Bias::IfConfigured},
    {.modelType = "llama4", .nestedSizes = {48, 5120, 8192, 40},
     .defaults = R"({"vocab_size": 202048, "num_key_value_heads": 8, "head_dim": 128,
                     "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
                     "intermediate_size_mlp": 16384, "num_local_experts": 16,
                     "num_experts_per_tok": 1, "attention_chunk_size": 8192})",
     .attentionBias = Bias::IfConfigured, .hasOwnLayers = true, .unsupported = interleavedRotary,
     .readers = {readChunkedAttention, readLlama4Experts}},
    {.modelType = "smollm3", .nestedSizes = {36, 2048, 11008, 16},
     .defaults = R"({"vocab_size": 128256, "num_key_value_heads": 4, "rope_theta": 2e6,
                     "max_position_embeddings": 32768, "tie_word_embeddings": true,
                     "pad_token_id": 128004})",
     .attentionBias = Bias::IfConfigured, .mlpBias = Bias::IfConfigured,
     .windows = Windows::All, .hasWindowSwitch = true, .readers = {readSmolLm3Keys}},
    {.modelType = "seed_oss", .nestedSizes = {64, 4096, 27648, 80},
     .defaults = R"({"vocab_size": 155136, "num_key_value_heads": 8, "head_dim": 128,
                     "max_position_embeddings": 524288, "attention_bias": true, "pad_token_id": 1,
                     "attention_dropout": 0.1, "residual_dropout": 0.1})",
     .attentionBias = Bias::QkvIfConfigured, .mlpBias = Bias::IfConfigured,
     .readers = {readSeedOssKeys}},
    {.modelType = "granite", .nestedSizes = {32, 4096, 11008, 32},
     .attentionBias = Bias::IfConfigured, .mlpBias = Bias::IfConfigured,
     .readers = {readGraniteKeys}},
    {.modelType = "granitemoe", .nestedSizes = {32, 4096, 11008, 32},
     .defaults = R"({"num_local_experts": 8, "num_experts_per_tok": 2})",
     .attentionBias = Bias::IfConfigured, .readers = {readGraniteKeys, readMixtralExperts}},

    {.modelType = "olmo", .nestedSizes = {32, 4096, 11008, 32},
     .defaults = R"({"vocab_size": 50304, "rms_norm_eps": 1e-5})",
     .attentionBias = Bias::IfConfigured, .traits = {layerNorm, noNormWeight}},
    {.modelType = "olmo2", .nestedSizes = {32, 4096, 11008, 32},
     .defaults = R"({"vocab_size": 50304, "rms_norm_eps": 1e-5})",
     .attentionBias = Bias::IfConfigured, .traits = {wideQkNorm, noInputNorms, outputNorms}},
    {.modelType = "olmo3", .nestedSizes = {32, 4096, 11008, 32},
     .defaults = R"({"vocab_size": 50304, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
                     "sliding_window": 4096, "sliding_window_pattern": 4})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::Pattern,
     .traits = {wideQkNorm, noInputNorms, outputNorms}, .readers = {readOlmo3Keys}},
    {.modelType = "olmoe", .nestedSizes = {16, 2048, 2048, 16},
     .defaults = R"({"vocab_size": 50304, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                     "num_local_experts": 64, "num_experts_per_tok": 8})",
     .attentionBias = Bias::IfConfigured, .traits = {wideQkNorm}, .readers = {readMixtralExperts}},

    {.modelType = "mistral", .nestedSizes = {32, 4096, 14336, 32},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "sliding_window": 4096})",
     .windows = Windows::All},
    {.modelType = "ministral", .nestedSizes = {32, 4096, 14336, 32},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "sliding_window": 4096})",
     .windows = Windows::All},
    {.modelType = "ministral3", .nestedSizes = {34, 4096, 14336, 32},
     .defaults = R"({"vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128,
                     "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
                     "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
                                         "original_max_position_embeddings": 16384}})",
     .windows = Windows::All, .unsupported = "scaling of queries by their position"},
    {.modelType = "mixtral", .nestedSizes = {32, 4096, 14336, 32},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                     "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8,
                     "num_experts_per_tok": 2})",
     .windows = Windows::All, .readers = {readMixtralExperts, readMixtralRouter}},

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
     .readers = {readQwenExperts, readQwenRouter, readQwenSharedExpert, readQwen2MoeKeys}},
    {.modelType = "qwen3", .nestedSizes = {32, 4096, 22016, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 32, "head_dim": 128,
                     "max_position_embeddings": 32768, "sliding_window": 4096,
                     "max_window_layers": 28})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::Later, .hasWindowSwitch = true,
     .traits = {qkNorm}},
    {.modelType = "qwen3_vl", .nestedSizes = {32, 4096, 22016, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 32, "head_dim": 128,
                     "max_position_embeddings": 128000, "rope_theta": 5e5})",
     .attentionBias = Bias::IfConfigured, .traits = {qkNorm}},
    {.modelType = "qwen3_moe", .nestedSizes = {24, 2048, 6144, 32},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 4, "sliding_window": 4096,
                     "max_position_embeddings": 32768, "num_experts": 128,
                     "num_experts_per_tok": 8, "moe_intermediate_size": 768})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::All, .hasWindowSwitch = true,
     .traits = {qkNorm}, .readers = {readQwenExperts, readQwenRouter}},
    {.modelType = "qwen3_vl_moe", .nestedSizes = {24, 2048, 5632, 16},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 16, "rope_theta": 5e5,
                     "max_position_embeddings": 128000, "num_experts": 60,
                     "num_experts_per_tok": 4, "moe_intermediate_size": 1408})",
     .attentionBias = Bias::IfConfigured, .traits = {qkNorm}, .readers = {readQwenExperts}},
    {.modelType = "qwen3_next", .nestedSizes = {48, 2048, 5632, 16},
     .defaults = R"({"vocab_size": 151936, "num_key_value_heads": 2, "head_dim": 256,
                     "max_position_embeddings": 32768, "num_experts": 512,
                     "num_experts_per_tok": 10, "moe_intermediate_size": 512,
                     "shared_expert_intermediate_size": 512})",
     .attentionBias = Bias::IfConfigured, .hasOwnLayers = true,
     .traits = {qkNorm, outputGate, normOffset},
     .readers = {readGatedDeltaNet, readQwenExperts, readQwenSharedExpert}},
    {.modelType = "qwen3_5", .nestedSizes = {32, 4096, 12288, 16},
     .defaults = R"({"vocab_size": 248320, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 32768})",
     .attentionBias = Bias::IfConfigured, .hasOwnLayers = true,
     .traits = {qkNorm, outputGate, normOffset}, .readers = {readGatedDeltaNet}},
    {.modelType = "qwen3_5_moe", .nestedSizes = {40, 2048, 512, 16},
     .defaults = R"({"vocab_size": 248320, "num_key_value_heads": 2, "head_dim": 256,
                     "max_position_embeddings": 32768, "intermediate_size": 512,
                     "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
                     "shared_expert_intermediate_size": 512})",
     .attentionBias = Bias::IfConfigured, .hasOwnLayers = true,
     .traits = {qkNorm, outputGate, normOffset},
     .readers = {readGatedDeltaNet, readQwenExperts, readQwenSharedExpert}},

    {.modelType = "gpt2", .nestedSizes = {12, 768, 3072, 12},
     .defaults = R"({"vocab_size": 50257, "n_positions": 1024, "activation_function": "gelu_new",
                     "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
                     "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1})",
     .keys = {"n_layer", "n_embd", "n_head", "n_positions", "layer_norm_epsilon",
              "activation_function"},
     .checkpoint = CheckpointKind::Gpt2, .attentionBias = Bias::Always, .mlpBias = Bias::Always,
     .readers = {readGpt2Keys}},
    {.modelType = "mpt", .nestedSizes = {24, 2048, 8192, 16},
     .defaults = R"({"vocab_size": 50368, "max_seq_len": 2048, "hidden_act": "gelu",
                     "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})",
     .keys = {"n_layers", "d_model", "n_heads", "max_seq_len", "layer_norm_epsilon"},
     .checkpoint = CheckpointKind::Mpt, .readers = {readMptKeys}},
    {.modelType = "gpt_oss", .nestedSizes = {36, 2880, 2880, 64},
     .defaults = R"({"vocab_size": 201088, "num_key_value_heads": 8, "head_dim": 64,
                     "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1.5e5,
                     "sliding_window": 128, "attention_bias": true, "num_local_experts": 128,
                     "num_experts_per_tok": 4,
                     "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                         "original_max_position_embeddings": 4096}})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::Alternate,
     .traits = {sinks}, .readers = {readGptOssExperts}},

    {.modelType = "gemma", .nestedSizes = {28, 3072, 24576, 16},
     .defaults = R"({"vocab_size": 256000, "num_key_value_heads": 16, "head_dim": 256,
                     "max_position_embeddings": 8192, "hidden_act": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true})",
     .attentionBias = Bias::IfConfigured, .readers = {readGemmaKeys}},
    {.modelType = "gemma2", .nestedSizes = {26, 2304, 9216, 8},
     .defaults = R"({"vocab_size": 256000, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 8192, "hidden_activation": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true, "sliding_window": 4096,
                     "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
                     "final_logit_softcapping": 30})",
     .keys = {.activation = "hidden_activation"},
     .attentionBias = Bias::IfConfigured, .windows = Windows::Alternate,
     .readers = {readGemma2Keys}},
    {.modelType = "gemma3", .nestedSizes = {26, 2304, 9216, 8},
     .defaults = R"({"vocab_size": 262208, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true, "sliding_window": 4096,
                     "query_pre_attn_scalar": 256, "rope_theta": 1e6})",
     .keys = {.activation = "hidden_activation"},
     .attentionBias = Bias::IfConfigured, .windows = Windows::Pattern, .traits = {qkNorm},
     .readers = {readGemma3Keys}},
    {.modelType = "gemma4", .nestedSizes = {30, 2304, 9216, 8},
     .defaults = R"({"vocab_size": 262144, "num_key_value_heads": 4, "head_dim": 256,
                     "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                     "tie_word_embeddings": true, "sliding_window": 512, "global_head_dim": 512,
                     "hidden_size_per_layer_input": 256})",
     .keys = {.activation = "hidden_activation"},
     .attentionBias = Bias::IfConfigured, .windows = Windows::Pattern,
     .traits = {qkNorm, outputNorms}, .readers = {readGemma4Keys, readGemma4Experts}},

    {.modelType = "phi", .nestedSizes = {24, 2048, 8192, 32},
     .defaults = R"({"vocab_size": 51200, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5,
                     "partial_rotary_factor": 0.5})",
     .keys = {.epsilon = "layer_norm_eps"}, .checkpoint = CheckpointKind::Phi,
     .attentionBias = Bias::Always, .mlpBias = Bias::Always, .readers = {readPhiKeys}},
    {.modelType = "phi3", .nestedSizes = {32, 3072, 8192, 32},
     .defaults = R"({"vocab_size": 32064, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                    "pad_token_id": 32000})",
     .checkpoint = CheckpointKind::Phi3, .windows = Windows::All},
    {.modelType = "phimoe", .nestedSizes = {32, 4096, 6400, 32},
     .defaults = R"({"vocab_size": 32064, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                     "max_position_embeddings": 131072, "rope_theta": 1e6,
                     "num_local_experts": 16, "num_experts_per_tok": 2})",
     .attentionBias = Bias::IfConfigured, .windows = Windows::All,
     .readers = {readMixtralExperts, readPhiMoeKeys}},

    {.modelType = "deepseek_v2", .nestedSizes = {32, 4096, 11008, 32},
     .defaults = R"({"vocab_size": 102400, "q_lora_rank": 1536, "kv_lora_rank": 512,
                     "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
                     "n_routed_experts": 64, "n_shared_experts": 2,
                     "moe_intermediate_size": 1407})",
     .readers = {readLatentAttention, readDeepSeekExperts}},
    {.modelType = "deepseek_v3", .nestedSizes = {61, 7168, 18432, 128},
     .defaults = R"({"vocab_size": 129280, "max_position_embeddings": 4096, "q_lora_rank": 1536,
                     "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
                     "v_head_dim": 128, "n_routed_experts": 256, "n_shared_experts": 1,
                     "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "n_group": 8,
                     "topk_group": 4, "first_k_dense_replace": 3})",
     .readers = {readLatentAttention, readDeepSeekExperts, readDeepSeekV3Keys}},
    {.modelType = "deepseek_v32", .nestedSizes = {61, 7168, 18432, 128},
     .defaults = R"({"vocab_size": 129280, "max_position_embeddings": 163840, "q_lora_rank": 1536,
                     "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
                     "v_head_dim": 128, "n_routed_experts": 256, "n_shared_experts": 1,
                     "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "n_group": 8,
                     "topk_group": 4, "first_k_dense_replace": 3, "index_n_heads": 64})",
     .hasOwnLayers = true, .readers = {readLatentAttention, readIndexer, readDeepSeekExperts}},

    {.modelType = "chatglm", .nestedSizes = {40, 4096, 13696, 32},
     .defaults = R"({"multi_query_group_num": 2, "kv_channels": 128, "add_qkv_bias": true})",
     .keys = {.layers = "num_layers", .positions = "seq_length", .epsilon = "layernorm_epsilon",
              .intermediateSize = "ffn_hidden_size", .kvHeads = "multi_query_group_num",
              .headDim = "kv_channels", .vocabSize = "padded_vocab_size",
              .attentionBias = "add_qkv_bias"},
     .attentionBias = Bias::QkvIfConfigured, .unsupported = interleavedRotary},
    {.modelType = "glm", .nestedSizes = {40, 4096, 13696, 32}, .defaults = glmDefaults,
     .attentionBias = Bias::QkvIfConfigured, .unsupported = interleavedRotary},
    {.modelType = "glm4", .nestedSizes = {40, 4096, 13696, 32}, .defaults = glmDefaults,
     .attentionBias = Bias::QkvIfConfigured, .traits = {outputNorms},
     .unsupported = interleavedRotary},
    {.modelType = "glm4_moe", .nestedSizes = {46, 4096, 10944, 96},
     .defaults = R"({"vocab_size": 151552, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                     "max_position_embeddings": 131072, "partial_rotary_factor": 0.5,
                     "n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 8,
                     "moe_intermediate_size": 1408, "first_k_dense_replace": 1})",
     .attentionBias = Bias::QkvIfConfigured, .readers = {readDeepSeekExperts, readGlmMoeKeys}},
    {.modelType = "glm_moe_dsa", .nestedSizes = {78, 6144, 12288, 64},
     .defaults = R"({"vocab_size": 154880, "max_position_embeddings": 202752, "q_lora_rank": 2048,
                     "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
                     "v_head_dim": 256, "n_routed_experts": 256, "n_shared_experts": 1,
                     "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "rms_norm_eps": 1e-5,
                     "first_k_dense_replace": 3, "index_n_heads": 32})",
     .hasOwnLayers = true, .readers = {readLatentAttention, readIndexer, readDeepSeekExperts}},

    {.modelType = "minimax_m2", .nestedSizes = {62, 3072, 1536, 48},
     .defaults = R"({"vocab_size": 200064, "num_key_value_heads": 8, "head_dim": 128,
                     "max_position_embeddings": 196608, "rope_theta": 5e6,
                     "num_local_experts": 256, "num_experts_per_tok": 8})",
     .traits = {wideQkNorm}, .readers = {readMixtralExperts}},

    {.modelType = "nemotron", .nestedSizes = {32, 6144, 24576, 48},
     .defaults = R"({"vocab_size": 256000, "max_position_embeddings": 4096, "hidden_act": "relu2",
                     "norm_eps": 1e-5, "partial_rotary_factor": 0.5})",
     .keys = {.epsilon = "norm_eps"},
     .attentionBias = Bias::IfConfigured, .mlpBias = Bias::IfConfigured,
     .traits = {layerNorm, normBias, ungatedMlp},
     .unsupported = "LayerNorm that scales by 1 + weight"},
    {.modelType = "nemotron_h", .nestedSizes = {4, 4096, 21504, 32},
     .defaults = R"({"vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128,
                     "max_position_embeddings": 4096, "mlp_hidden_act": "relu2",
                     "layer_norm_epsilon": 1e-5, "num_hidden_layers": 4, "n_routed_experts": 8,
                     "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
                     "moe_shared_expert_intermediate_size": 7688})",
     .keys = {.epsilon = "layer_norm_epsilon", .activation = "mlp_hidden_act"},
     .mlpBias = Bias::IfConfigured, .hasOwnLayers = true, .traits = {ungatedMlp},
     .readers = {readMambaHybrid, readNemotronExperts}},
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
  throw badConfig("unknown architecture: ", found, "; use a model of type ",
                  llvm::join(llvm::map_range(families, std::mem_fn(&Family::modelType)), ", "));
}

} // namespace tpo
