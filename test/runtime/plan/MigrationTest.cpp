// Plans of versions 1 to 3 open whole, or are refused with a message.
#include "kernels/map/Activations.h"
#include "plan/Limits.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/Example.h"
#include "support/Files.h"

#include <nlohmann/json.hpp>

namespace tpo::plan {
namespace {

using Json = nlohmann::json;

Json readJson(const std::string &path) {
  return Json::parse(readTextFile(path, limits::fileBytes, "plan"));
}

/// Each number, name and flag that an old step gave its kernel, by the name that it has now.
void collectFacts(const Json &holder, const std::string &number, Json &facts) {
  for (const auto &[key, value] : holder.items())
    if (key == "sections") {
      for (size_t index = 0; index < value.size(); ++index)
        collectFacts(value[index], std::to_string(index), facts);
    } else if (key == "norm") {
      const Json names{{"weight", "norm"},
                       {"bias", "norm_bias"},
                       {"epsilon", "epsilon"},
                       {"is_centered", "is_centered"}};
      for (const auto &[field, setting] : value.items())
        facts[names.at(field).get<std::string>() + number] = setting;
    } else if (key == "scaling") {
      facts[key + number] = value.at("factor");
    } else {
      facts[key + number] = value;
    }
}

void restateAsMap(Json &facts) {
  const scalar::Activation activation(*scalar::findFunction(facts["function"].get<std::string>()),
                                      facts.contains("multiplier"));
  const bool isGrad = facts["op"] == "activate_grad";
  const Json names{{"output_grad", "x0"},
                   {"input", isGrad ? "x1" : "x0"},
                   {"multiplier", isGrad ? "x2" : "x1"},
                   {"output", "y0"},
                   {"input_grad", "y0"},
                   {"multiplier_grad", "y1"}};
  scalar::Program gradient = activation.gradient();
  gradient.results.resize(facts.contains("multiplier_grad") ? 2 : 1);
  Json restated{{"op", "map"}, {"body", isGrad ? toText(gradient) : activation.body()}};
  for (const auto &[key, value] : facts.items())
    if (key != "op" && key != "function")
      restated[names.value(key, key)] = value;
  facts = restated;
}

Json factsOf(const Json &step) {
  Json facts;
  collectFacts(step, "", facts);
  const Json renamed{{"combine", "reduce_add_norm"},
                     {"heads", "qk_norm_rope"},
                     {"heads_grad", "qk_norm_rope_grad"}};
  facts["op"] = renamed.value(step["op"].get<std::string>(), step["op"]);
  if (step.contains("function"))
    restateAsMap(facts);
  return facts;
}

/// The same from a loaded step, without the help of the plan's writer.
Json factsOf(const Step &step, const Launch &launch) {
  const Kernel &kernel = *launch.kernel;
  Json facts{{"op", kernel.name},
             {"block", step.rows.block == Rows::allBlocks ? Json("all") : Json(step.rows.block)},
             {"shard", step.rows.shard == Rows::allShards ? Json("all") : Json(step.rows.shard)}};
  for (size_t index = 0; index < kernel.operands.size(); ++index)
    if (const View view = launch.operands[index]; view.isPresent())
      facts[kernel.operands[index].name] = view.part == View::allParts
                                               ? Json(view.buffer)
                                               : Json{{"buffer", view.buffer}, {"part", view.part}};
  for (const auto &[index, value] : launch.attributes.entries())
    facts[kernel.attributes[index].name] =
        std::visit(Overloaded{[](const RotaryScaling &scaling) { return Json(scaling.factor); },
                              [](const auto &plain) { return Json(plain); }},
                   value);
  if (launch.joinsPrevious)
    facts["joins_previous"] = true;
  if (launch.spareSms != 0)
    facts["spare_sms"] = launch.spareSms;
  if (step.lane != computeLane)
    facts["lane"] = step.lane;
  if (!step.after.empty())
    facts["after"] = step.after;
  return facts;
}

class OldPlan : public testing::TestWithParam<const char *> {};

TEST_P(OldPlan, LosesNothingAndIsWrittenAsVersion4) {
  Json old = readJson(GetParam());
  const Plan plan = loadPlan(GetParam());
  const std::string text = toJson(plan);
  EXPECT_TRUE(parsePlan(text) == plan);

  Json written = Json::parse(text);
  EXPECT_LT(old["version"], 4);
  EXPECT_EQ(written["version"], 4);
  old["version"] = 4;
  for (size_t function = 0; function < plan.functions.size(); ++function)
    for (size_t variant = 0; variant < plan.functions[function].variants.size(); ++variant) {
      const std::vector<Step> &steps = plan.functions[function].variants[variant].steps;
      for (size_t index = 0; index < steps.size(); ++index)
        if (const auto *launch = std::get_if<Launch>(&steps[index].operation)) {
          Json &oldStep = old["functions"][function]["variants"][variant]["steps"][index];
          EXPECT_EQ(factsOf(steps[index], *launch).dump(), factsOf(oldStep).dump());
          oldStep = written["functions"][function]["variants"][variant]["steps"][index];
        }
    }
  // All but the launches is spelled as it was.
  EXPECT_EQ(Json::diff(old, written).dump(), "[]");
}

INSTANTIATE_TEST_SUITE_P(
    Released, OldPlan,
    testing::Values(TPO_RELEASED_DIR "/gpt2-frozen.json", TPO_RELEASED_DIR "/graph-train.json",
                    TPO_RELEASED_DIR "/layers-chain.json",
                    TPO_RELEASED_DIR "/layers-pipelined.json", TPO_RELEASED_DIR "/mlp-chunked.json",
                    TPO_RELEASED_DIR "/mlp-fused.json", TPO_RELEASED_DIR "/model-decode.json",
                    TPO_RELEASED_DIR "/model-train.json"));
INSTANTIATE_TEST_SUITE_P(Stored, OldPlan,
                         testing::Values(TPO_INPUTS_DIR "/version1.json",
                                         TPO_INPUTS_DIR "/version2.json",
                                         TPO_INPUTS_DIR "/version3.json"));

TEST(MalformedOldPlan, IsRefusedWithItsCause) {
  const Json old = readJson(TPO_INPUTS_DIR "/version3.json");
  // In the first function, step 8 is a LayerNorm, and step 15 takes three sections of heads.
  const std::string norm = "/functions/0/variants/0/steps/8";
  const std::string heads = "/functions/0/variants/0/steps/15";
  const Json section = old[Json::json_pointer(heads + "/sections/2")];
  const std::tuple<std::string, Json, const char *> edits[] = {
      {"/functions", 7, "plan.functions: expected a list, found 7"},
      {"/functions/0/variants", nullptr, "variants: expected a list, found null"},
      {norm, "combine", R"(steps[8]: expected an object, found "combine")"},
      {norm + "/op", Json::array(), "op: expected one of"},
      {norm + "/norm", Json::array(), "norm: expected an integer, found a list"},
      {norm + "/norm", Json::object(), R"(norm: the key "buffer" is missing)"},
      {norm + "/norm", {{"weight", 2}}, "'norm' and 'epsilon' must come together"},
      {norm + "/norm/epsilon", "small", R"(epsilon: expected a number, found "small")"},
      {norm + "/norm/gain", 1, R"(the key "gain" is unknown)"},
      {norm + "/sections", 1, R"(the key "sections" is unknown)"},
      {heads + "/sections", Json::array(), "it lacks 'input0'"},
      {heads + "/sections/3", 1, R"(the key "sections" is unknown)"},
      {heads + "/sections/3", section, R"(the key "input3" is unknown)"},
      {heads + "/sections/0/norm/is_centered", true, R"(the key "is_centered0" is unknown)"},
      {heads + "/sections/0/norm/bias", 3, R"(the key "norm_bias0" is unknown)"}};
  for (const auto &[path, value, cause] : edits) {
    Json edited = old;
    edited[Json::json_pointer(path)] = value;
    EXPECT_THAT(example::errorOf([&] { parsePlan(edited.dump()); }), testing::HasSubstr(cause))
        << path;
  }
}

} // namespace
} // namespace tpo::plan
