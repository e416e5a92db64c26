#include "plan/Limits.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/Example.h"

namespace tpo::plan::example {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string refusalOf(std::string_view json) {
  return errorOf([&] { parsePlan(json); });
}

/// The message for the example with the first `from` replaced by `to`.
std::string refusalOfEdit(std::string_view from, std::string_view to) {
  std::string json = toJson(makePlan());
  return refusalOf(json.replace(json.find(from), from.size(), to));
}

TEST(Json, RoundTripIsExact) {
  Plan plan = makePlan();
  plan.model = "a \"quoted\"\nname \xE2\x9C\x93";
  plan.reference->nodes[2].epsilon = 0.1 + 0.2;
  EXPECT_TRUE(parsePlan(toJson(plan)) == plan);
  plan.reference.reset();
  EXPECT_TRUE(parsePlan(toJson(plan)) == plan);
}

TEST(Json, GemmChoices) {
  Plan plan = makePlan();
  plan.gemmChoices = {{GemmKind::InputGrad, 16, 8, 33, 64, "66.23"}};
  EXPECT_TRUE(parsePlan(toJson(plan)) == plan);
  plan.gemmChoices[0].leastRows = 65;
  EXPECT_THAT(refusalOf(toJson(plan)), HasSubstr("a GEMM choice's least_rows"));
}

TEST(Json, NameThatIsNotUtf8StillGivesAPlan) {
  Plan plan = makePlan();
  plan.model = "caf\xE9";
  EXPECT_EQ(parsePlan(toJson(plan)).model, "caf\xEF\xBF\xBD");
}

TEST(Json, PutsEachStepOnALine) {
  const std::string json = toJson(makePlan());
  EXPECT_THAT(json, StartsWith("{\n  \"format\": \"tpo-plan\",\n  \"version\": 4,\n"));
  EXPECT_THAT(json, HasSubstr("\n            "
                              R"({"op": "send", "block": 0, "shard": "receiver", "source": 5, )"
                              R"("destination": 6, "peers": [1, 2, 3], "lane": 1, "after": [4]},)"
                              "\n"));
}

TEST(Json, NotAPlan) {
  EXPECT_EQ(refusalOf(" \n"), "not a tpo plan: it is empty; write the plan again with tpo compile");
  EXPECT_THAT(refusalOf("module {}"), StartsWith("not a tpo plan: it is not JSON"));
  for (const char *json : {"[]", "7", R"({"hidden_size": 5120})", R"({"format": 1})"})
    EXPECT_EQ(refusalOf(json),
              R"(not a tpo plan: it lacks "format": "tpo-plan"; write a plan with tpo compile)");
}

TEST(Json, Versions) {
  EXPECT_EQ(refusalOf(R"({"format": "tpo-plan", "version": 5, "anything": []})"),
            "the plan has format version 5, and this build reads up to version 4; use a newer tpo, "
            "or compile the model again with this one");
  EXPECT_THAT(refusalOfEdit(R"("version": 4)", R"("version": 0)"),
              HasSubstr("no format version 0"));
}

TEST(Json, CutOffAnywhere) {
  const std::string json = toJson(makePlan());
  for (size_t bytes = 1; bytes + 1 < json.size(); bytes += 37)
    EXPECT_THAT(refusalOf(json.substr(0, bytes)),
                StartsWith(concat("the JSON is cut off after ", bytes, " bytes")));
}

TEST(Json, BadSyntax) {
  EXPECT_THAT(refusalOf("{\n  \"a\": 1,\n  ?\n}"), StartsWith("invalid JSON at line 3, column 3"));
  EXPECT_THAT(refusalOf(R"({"a": 1e999})"), StartsWith("invalid JSON at line 1"));
  EXPECT_THAT(refusalOf(toJson(makePlan()) + "{}"), StartsWith("invalid JSON"));
}

TEST(Json, Keys) {
  EXPECT_EQ(refusalOfEdit(R"("source": 4, )", ""),
            R"(plan.functions[0].variants[0].steps[1]: the key "source" is missing; correct it, )"
            "or write the plan again with tpo compile");
  EXPECT_EQ(refusalOfEdit(R"("weight": 1, )", ""),
            "function gather, variant 0, step 2 (gemm): it lacks 'weight'; write the plan again "
            "with tpo compile");
  EXPECT_THAT(refusalOfEdit(R"("lane")", R"("line")"),
              StartsWith(R"(plan.functions[0].variants[1].steps[1]: the key "line" is unknown)"));
  EXPECT_THAT(refusalOfEdit(R"("tp": 4)", R"("tp": 4, "pp": 2)"),
              StartsWith(R"(plan: the key "pp" is unknown)"));
  EXPECT_THAT(refusalOfEdit(R"("tp": 4)", R"("tp": 4, "tp": 2)"),
              StartsWith(R"(the key "tp" appears twice in one object)"));
}

TEST(Json, Types) {
  EXPECT_THAT(refusalOfEdit(R"("tp": 4)", R"("tp": "4")"),
              StartsWith(R"(plan.tp: expected an integer, found "4")"));
  EXPECT_THAT(
      refusalOfEdit(R"("f32")", R"("fp8")"),
      StartsWith(R"(plan.dtype: expected one of "bf16", "f16", "f32", "i32", found "fp8")"));
  EXPECT_THAT(refusalOfEdit(R"("f32")", R"("i32")"),
              HasSubstr("its dtype must be bf16, f16 or f32"));
  EXPECT_THAT(refusalOfEdit(R"("gelu")", R"("swish")"),
              HasSubstr(R"(function: expected one of "silu", "gelu", "gelu_tanh", "relu")"));
  EXPECT_THAT(refusalOfEdit(R"("example")", "null"), HasSubstr("expected a string, found null"));
  EXPECT_THAT(refusalOfEdit("true", "1"), HasSubstr("is_result: expected true or false, found 1"));
  EXPECT_THAT(refusalOfEdit("1e-06", "[]"), HasSubstr("epsilon: expected a number, found a list"));
  EXPECT_THAT(refusalOfEdit("[64]", "{}"), HasSubstr("parts: expected a list, found an object"));
  EXPECT_THAT(refusalOfEdit(R"("calls": [)", R"("calls": [3, )"),
              StartsWith("plan.calls[0]: expected an object, found 3"));
  EXPECT_THAT(refusalOfEdit(R"("all")", R"("mine")"),
              HasSubstr(R"(shard: expected a distance, "all" or "receiver", found "mine")"));
  EXPECT_THAT(
      refusalOfEdit(R"("gemm")", R"("conv")"),
      HasSubstr(R"(op: expected one of "send", "signal", "wait", "collective", "adapted_gemm", )"));
}

TEST(Json, IntegersOutOfRange) {
  for (const std::string number : {"-1", "4.5", "4294967300"})
    EXPECT_THAT(refusalOfEdit(R"("tp": 4)", R"("tp": )" + number),
                StartsWith("plan.tp: expected an integer from 0 to 2147483647, found " + number));
  EXPECT_THAT(refusalOfEdit(R"("max_tokens": 64)", R"("max_tokens": 9223372036854775808)"),
              StartsWith("plan.max_tokens: expected an integer from 0 to 9223372036854775807"));
}

std::string listOfZeros(int64_t count) {
  std::string list((2 * count) + 1, '0');
  for (size_t index = 0; index < list.size(); index += 2)
    list[index] = ',';
  list.front() = '[';
  list.back() = ']';
  return list;
}

TEST(Json, Limits) {
  EXPECT_THAT(refusalOf(std::string(100000, '[')), HasSubstr("deeper than the limit of 32 levels"));
  EXPECT_THAT(refusalOf(std::string(limits::fileBytes + 1, ' ')),
              HasSubstr("larger than the limit of 67108864 bytes"));
  EXPECT_THAT(refusalOf(listOfZeros(limits::jsonValues)),
              HasSubstr("more than the limit of 8388608 values"));
  EXPECT_THAT(refusalOfEdit("[64]", listOfZeros(limits::listLength + 1)),
              StartsWith("plan.tensors[0].parts: the list is longer than the limit of 65536"));
}

TEST(Json, ReadingValidatesAndChecks) {
  EXPECT_EQ(refusalOfEdit(R"("block": 1)", R"("block": 2)"),
            "function gather, variant 1, step 5 (reduce_add_norm): block 2 does not exist; the "
            "count is 2; "
            "write the plan again with tpo compile");
  EXPECT_THAT(refusalOfEdit(R"(, "after": [2])", ""), HasSubstr("step 3 (send): race: "));
}

} // namespace
} // namespace tpo::plan::example
