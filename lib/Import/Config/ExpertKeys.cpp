// The ways in which configs describe a mixture of experts.
#include "Families.h"

using llvm::StringRef;

namespace tpo {
namespace {

ExpertsSpec &readExperts(const ConfigObject &json, ModelSpec &spec, StringRef countKey,
                         StringRef sizeKey, StringRef perTokenKey = "num_experts_per_tok") {
  ExpertsSpec &experts = spec.experts.emplace();
  experts.count = json.requiredSize(countKey, maxConfigExperts);
  experts.perToken = json.requiredSize(perTokenKey, experts.count);
  experts.intermediateSize = json.requiredSize(sizeKey, maxConfigWidth);
  return experts;
}

void placeExperts(ModelSpec &spec, llvm::function_ref<bool(int64_t)> hasExperts) {
  for (int64_t index = 0; index < std::ssize(spec.layers); ++index)
    spec.layers[index].hasExperts = hasExperts(index);
}

ExpertsSpec &readGroupedExperts(const ConfigObject &json, ModelSpec &spec) {
  ExpertsSpec &experts = readExperts(json, spec, "n_routed_experts", "moe_intermediate_size");
  experts.groups = json.integer("n_group", 1, maxConfigExperts).value_or(1);
  experts.groupsPerToken = json.integer("topk_group", 1, experts.groups).value_or(experts.groups);
  return experts;
}

RouterSpec &readRouter(const ConfigObject &json, ModelSpec &spec) {
  constexpr double usualCoefficient = 0.001;
  constexpr StringRef key = "router_aux_loss_coef";
  RouterSpec &router = spec.experts->router.emplace();
  if (json.boolean("output_router_logits").value_or(false))
    router.balanceCoefficient = json.has(key) ? json.probability(key) : usualCoefficient;
  return router;
}

} // namespace

void readMixtralRouter(const ConfigObject &json, ModelSpec &spec) {
  RouterSpec &router = readRouter(json, spec);
  router.normalizes = true;
  router.jitter = json.probability("router_jitter_noise");
}

void readQwenRouter(const ConfigObject &json, ModelSpec &spec) {
  readRouter(json, spec).normalizes = json.boolean("norm_topk_prob").value_or(false);
}

void readMixtralExperts(const ConfigObject &json, ModelSpec &spec) {
  readExperts(json, spec, json.pickKey({"num_experts", "num_local_experts"}), "intermediate_size");
  placeExperts(spec, [](int64_t) { return true; });
}

void readGptOssExperts(const ConfigObject &json, ModelSpec &spec) {
  readMixtralExperts(json, spec);
  spec.experts->hasBias = spec.experts->hasRouterBias = true;
}

void readQwenExperts(const ConfigObject &json, ModelSpec &spec) {
  readExperts(json, spec, json.pickKey({"num_local_experts", "num_experts"}),
              "moe_intermediate_size");
  const int64_t step = json.integer("decoder_sparse_step", 1, maxConfigCount).value_or(1);
  const auto denseLayers = json.integers("mlp_only_layers").value_or(std::vector<int64_t>());
  placeExperts(spec, [&](int64_t index) {
    return (index + 1) % step == 0 && !llvm::is_contained(denseLayers, index);
  });
}

void readQwenSharedExpert(const ConfigObject &json, ModelSpec &spec) {
  spec.experts->sharedSize = json.requiredSize("shared_expert_intermediate_size", maxConfigWidth);
  spec.experts->hasSharedGate = true;
}

void readDeepSeekExperts(const ConfigObject &json, ModelSpec &spec) {
  ExpertsSpec &experts = readGroupedExperts(json, spec);
  experts.sharedSize =
      experts.intermediateSize *
      json.integer("n_shared_experts", 0, maxConfigWidth / experts.intermediateSize).value_or(0);
  const auto types = readLayerList(json, "mlp_layer_types", spec);
  const int64_t denseLayers = json.integer("first_k_dense_replace", 0, maxConfigCount).value_or(0);
  const int64_t step = json.integer("moe_layer_freq", 1, maxConfigCount).value_or(1);
  placeExperts(spec, [&](int64_t index) {
    return types ? (*types)[index] == "sparse" : index >= denseLayers && index % step == 0;
  });
}

void readLlama4Experts(const ConfigObject &json, ModelSpec &spec) {
  readExperts(json, spec, "num_local_experts", "intermediate_size").sharedSize =
      spec.intermediateSize;
  spec.intermediateSize = json.requiredSize("intermediate_size_mlp", maxConfigWidth);
  const std::optional<std::vector<int64_t>> listed = json.integers("moe_layers");
  const int64_t step = json.integer("interleave_moe_layer_step", 1, maxConfigCount).value_or(1);
  placeExperts(spec, [&](int64_t index) {
    return listed ? llvm::is_contained(*listed, index) : (index + 1) % step == 0;
  });
}

void readGemma4Experts(const ConfigObject &json, ModelSpec &spec) {
  if (!json.boolean("enable_moe_block").value_or(false))
    return;
  ExpertsSpec &experts =
      readExperts(json, spec, "num_experts", "moe_intermediate_size", "top_k_experts");
  experts.sharedSize = spec.intermediateSize;
  experts.hasOwnNorms = true;
  // Its router scales each expert's score, which takes as many weights as a bias.
  experts.hasRouterBias = true;
  placeExperts(spec, [](int64_t) { return true; });
}

void readNemotronExperts(const ConfigObject &json, ModelSpec &spec) {
  if (llvm::none_of(spec.layers, [](const LayerSpec &layer) { return layer.hasExperts; }))
    return;
  ExpertsSpec &experts = readGroupedExperts(json, spec);
  experts.sharedSize = json.requiredSize("moe_shared_expert_intermediate_size", maxConfigWidth);
  experts.latentSize = json.integer("moe_latent_size", 1, maxConfigWidth).value_or(0);
}

} // namespace tpo
