#include "kernels/map/Activations.h"
#include "plan/json/Migration.h"

#include <nlohmann/json.hpp>

namespace tpo::plan {

void migrateActivation(nlohmann::json &step) {
  const nlohmann::json op = step.value("op", nlohmann::json());
  const nlohmann::json name = step.value("function", nlohmann::json());
  const auto function =
      name.is_string() ? fromString<Activation>(name.get<std::string>()) : std::nullopt;
  if (!function || (op != "activate" && op != "activate_grad"))
    return;
  const auto renameAs = [&](const char *stem, std::initializer_list<const char *> keys) {
    for (int index = 0; const char *key : keys) {
      if (step.contains(key))
        step[stem + std::to_string(index)] = step[key];
      step.erase(key);
      ++index;
    }
  };
  const scalar::Activation activation(*function, step.contains("multiplier"));
  if (op == "activate") {
    step["body"] = activation.body();
    renameAs("x", {"input", "multiplier"});
    renameAs("y", {"output"});
  } else {
    scalar::Program gradient = activation.gradient();
    if (!step.contains("multiplier_grad"))
      gradient.results.resize(1);
    step["body"] = toText(gradient);
    renameAs("x", {"output_grad", "input", "multiplier"});
    renameAs("y", {"input_grad", "multiplier_grad"});
  }
  step.erase("function");
  step["op"] = "map";
}

} // namespace tpo::plan
