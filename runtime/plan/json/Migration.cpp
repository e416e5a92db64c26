// Versions 1 to 3 each extend the one before. Version 4 renames three kernels, makes maps of the
// activations, and gives every operand and attribute a key of its own.
#include "plan/json/Migration.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tpo::plan {
namespace {

using Json = nlohmann::json;

void forEachObject(Json &parent, const char *list, const auto &visit) {
  if (parent.contains(list) && parent[list].is_array())
    for (Json &element : parent[list])
      if (element.is_object())
        visit(element);
}

void flattenNorm(Json &holder) {
  if (!holder.contains("norm") || !holder["norm"].is_object())
    return;
  const Json norm = holder["norm"];
  for (const auto &[key, value] : norm.items())
    holder[key == "weight" ? "norm" : key == "bias" ? "norm_bias" : key] = value;
}

/// Sections that are not a list of objects stay, so that the reader refuses them.
void flattenSections(Json &step) {
  if (!step.contains("sections") || !step["sections"].is_array() ||
      !std::ranges::all_of(step["sections"], &Json::is_object))
    return;
  Json sections = std::move(step["sections"]);
  step.erase("sections");
  for (size_t index = 0; index < sections.size(); ++index) {
    flattenNorm(sections[index]);
    for (const auto &[key, value] : sections[index].items())
      step[key + std::to_string(index)] = value;
  }
}

void migrateStep(Json &step) {
  migrateActivation(step);
  flattenNorm(step);
  flattenSections(step);
  for (const auto &[old, name] :
       {std::pair("combine", "reduce_add_norm"), std::pair("heads", "qk_norm_rope"),
        std::pair("heads_grad", "qk_norm_rope_grad")})
    if (step.contains("op") && step["op"] == old)
      step["op"] = name;
}

} // namespace

void migrateToVersion4(Json &plan) {
  forEachObject(plan, "functions", [](Json &function) {
    forEachObject(function, "variants",
                  [](Json &variant) { forEachObject(variant, "steps", migrateStep); });
  });
}

} // namespace tpo::plan
