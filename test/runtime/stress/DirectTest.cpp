// The kernels that move rows over peer memory, with all ranks real, against the unsharded model.
#include "plan/fusion/Direct.h"
#include "property/Compile.h"
#include "runtime/SkipWithoutGpu.h"
#include "runtime/stress/Faults.h"

#include <gmock/gmock.h>

namespace tpo::stress {
namespace {

struct Form {
  std::string name;
  int tp = 4;
  /// What follows `up_to` in its `#tpo.schedule`.
  std::string cut;
  bool isSequenceParallel = true;
  bool isTraining = false;
  /// LayerNorm, biases and a plain activation, in place of RMSNorm and a gated one.
  bool isGpt = false;
  /// On a GPU.
  int64_t hidden = 1224;
  std::string element = "bf16";
  /// Of the adapters on a gated MLP's linears, if not 0.
  int64_t rank = 0;
};

void PrintTo(const Form &form, std::ostream *stream) { *stream << form.name; }

/// A linear of `from` and `to` columns, with an adapter.
std::string adaptedLinear(const Form &form, const std::string &result, const std::string &input,
                          const std::string &weight, int64_t from, int64_t to) {
  const auto type = [&](const auto &rows, int64_t columns) {
    return concat("tensor<", rows, "x", columns, "x", form.element, ">");
  };
  const auto linear = [&](const char *name, const std::string &x, const std::string &by,
                          int64_t inputs, int64_t outputs) {
    return concat("\n", result, name, " = tpo.linear ", x, ", ", by, " : ", type("?", inputs), ", ",
                  type(outputs, inputs), " -> ", type("?", outputs));
  };
  const std::string whole = type("?", to);
  return concat("\n", weight, "a = tpo.parameter \"", weight, "a\" : ", type(form.rank, from), "\n",
                weight, "b = tpo.parameter \"", weight, "b\" : ", type(to, form.rank),
                linear("base", input, weight, from, to),
                linear("low", input, weight + "a", from, form.rank),
                linear("up", result + "low", weight + "b", form.rank, to), "\n", result,
                "update = tpo.scale ", result, "up by 0.75 : (", whole, ") -> ", whole, "\n",
                result, " = tpo.add ", result, "base, ", result, "update : ", whole);
}

/// Two MLPs in one region, so that it starts with a gather, has a whole exchange, and ends with a
/// scatter.
std::string graphOf(const Form &form, int64_t hidden, int64_t inner) {
  const auto type = [&](const auto &...shape) {
    return concat("tensor<", concat(shape, "x")..., form.element, ">");
  };
  std::string text =
      concat("!hidden = ", type("?", hidden), "\n!inner = ", type("?", inner),
             "\n!vector = ", type(hidden), "\n!up = ", type(inner, hidden),
             "\n!down = ", type(hidden, inner), "\nfunc.func @main(%x0: !hidden) -> !hidden {\n");
  const std::string llama = R"(
    %gate# = tpo.parameter "gate#" : !up
    %normed# = tpo.rms_norm %x#, %scale# epsilon = 1.0e-5 : !hidden, !vector
    %g# = tpo.linear %normed#, %gate# : !hidden, !up -> !inner
    %u# = tpo.linear %normed#, %up# : !hidden, !up -> !inner
    %a# = tpo.activate silu %g#, %u# : !inner
    %y# = tpo.linear %a#, %down# : !inner, !down -> !hidden)";
  const std::string gpt = R"(
    %shift# = tpo.parameter "shift#" : !vector
    %bias# = tpo.parameter "bias#" : !vector
    %normed# = tpo.layer_norm %x#, %scale#, %shift# epsilon = 1.0e-5 : !hidden, !vector
    %u# = tpo.linear %normed#, %up# : !hidden, !up -> !inner
    %a# = tpo.activate gelu %u# : !inner
    %d# = tpo.linear %a#, %down# : !inner, !down -> !hidden
    %y# = tpo.bias %d#, %bias# : !hidden, !vector)";
  const std::string lora = concat(R"(
    %gate# = tpo.parameter "gate#" frozen : !up
    %normed# = tpo.rms_norm %x#, %scale# epsilon = 1.0e-5 : !hidden, !vector)",
                                  adaptedLinear(form, "%g#", "%normed#", "%gate#", hidden, inner),
                                  adaptedLinear(form, "%u#", "%normed#", "%up#", hidden, inner),
                                  "\n%a# = tpo.activate silu %g#, %u# : !inner",
                                  adaptedLinear(form, "%y#", "%a#", "%down#", inner, hidden));
  const std::string &gated = form.rank > 0 ? lora : llama;
  const char *frozen = form.rank > 0 ? " frozen" : "";
  for (const char index : {'0', '1'}) {
    std::string mlp = concat(R"(
    %scale# = tpo.parameter "scale#" : !vector
    %up# = tpo.parameter "up#")",
                             frozen, R"( : !up
    %down# = tpo.parameter "down#")",
                             frozen, " : !down", form.isGpt ? gpt : gated, "\n%x", index - '0' + 1,
                             " = tpo.add %x#, %y# : !hidden\n");
    std::ranges::replace(mlp, '#', index);
    text += mlp;
  }
  return text + "return %x2 : !hidden\n}";
}

class Direct : public testing::TestWithParam<std::tuple<tpo_device_t, Form>> {
protected:
  void SetUp() override {
    if (tpo_device_probe(device) != TPO_OK)
      return skipWithoutGpu(tpo_last_error());
    const bool isLarge = device == TPO_DEVICE_CUDA;
    plan = std::make_shared<const plan::Plan>(property::compile(
        {.graph = graphOf(form, isLarge ? form.hidden : 40, (isLarge ? 136 : 8) * int64_t{form.tp}),
         .tp = form.tp,
         .maxTokens = isLarge ? 1400 : 140,
         .cluster = "h100-sxm",
         .strategy = "auto",
         .schedules = concat("[#tpo.schedule<direct, up_to = 1400", form.cut, ">]"),
         .isSequenceParallel = form.isSequenceParallel,
         .isTraining = form.isTraining}));
  }

  const tpo_device_t device = std::get<tpo_device_t>(GetParam());
  const Form form = std::get<Form>(GetParam());
  std::shared_ptr<const plan::Plan> plan;
};

TEST_P(Direct, MatchesTheUnshardedModel) {
  // No collective is left to the transport, and with several blocks a kernel has GEMMs too.
  for (const plan::Function &function : plan->functions) {
    const plan::Variant &variant = function.variants.back();
    int64_t left =
        std::ranges::count_if(variant.steps, plan::isDirectCollective, &plan::Step::operation);
    ASSERT_GT(left, 0);
    for (const plan::DirectKernel &kernel :
         directKernelsOf(*plan, function, variant, plan::DirectSupport::Persistent)) {
      EXPECT_EQ(kernel.stages.empty(), variant.blocks.size() == 1);
      for (const plan::Exchange &exchange : kernel.exchanges)
        for (const int step : {exchange.scatter, exchange.gather})
          left -= step == plan::Exchange::none ? 0 : 1;
    }
    EXPECT_EQ(left, 0);
    // A gated activation, and its gradient, do not end the kernel.
    if (variant.blocks.size() > 1 && !form.isGpt && form.isSequenceParallel)
      EXPECT_EQ(directKernelsOf(*plan, function, variant, plan::DirectSupport::Persistent).size(),
                1);
  }

  std::vector<int64_t> lopsided(form.tp);
  lopsided.back() = 50;
  lopsided.front() = 3;
  std::vector<harness::Batch> batches{{{plan->maxTokens - 7}}, {{1}},
                                      {{plan::maxPushedRows}}, {{plan::maxPushedRows + 1}},
                                      {{53}, lopsided},        {{5}}};
  harness::Session session(plan, {.device = device, .deadlineMillis = 20000});
  for (harness::Batch &batch : batches) {
    batch.number = &batch - batches.data();
    EXPECT_TRUE(session.check(batch, session.run(batch)).passes(plan->dtype))
        << batch.tokens() << " tokens";
  }
}

using SeveredLink = Direct;

TEST_P(SeveredLink, EndsInAnErrorAndNaN) {
  for (const int64_t tokens : {8, 700}) {
    SCOPED_TRACE(tokens);
    Loss loss{.sender = 2, .receiver = 1, .lostSignal = 3};
    const std::vector<harness::Batch> batches{{{tokens}}, {{tokens}, {}, 1}};
    harness::Session session(plan,
                             withSeveredLink({.device = device, .deadlineMillis = 1000}, loss));
    // The host never waits for these kernels, so only a later launch can tell.
    EXPECT_THAT(session.runBackToBack(batches).back()[loss.receiver].outputs.front().bytes,
                testing::Each(std::byte{0xFF}));
    const harness::Outcome outcome = session.runBackToBack(batches).front()[loss.receiver];
    ASSERT_TRUE(outcome.failure);
    EXPECT_EQ(outcome.failure->kind(), ErrorKind::Timeout);
    EXPECT_THAT(outcome.failure->what(), testing::HasSubstr("1000 ms for rows from rank"));
  }
}

const std::string byBlock = ", blocks = [1, 2, 1]";
const std::string oneShot = ", one_shot";
const std::vector<Form> forms{
    {"whole", 8},
    {"whole_gpt", 3, "", true, false, true},
    {"by_block", 8, byBlock},
    {"by_block_gpt", 2, byBlock, true, false, true, 1224, "f16"},
    {"wide", 2, byBlock, true, true, false, 8256},
    {"two_shots", 4, "", false},
    {"two_shots_by_block", 4, byBlock, false},
    {"one_shot", 8, oneShot, false, false, false, 5120},
    {"one_shot_gpt", 2, oneShot, false, false, true, 1224, "f16"},
    {"one_shot_by_block", 2, byBlock + oneShot, false},
    {"training", 4, "", true, true},
    {"training_by_block", 8, byBlock, true, true},
    {"training_gpt", 3, byBlock, true, true, true},
    {"lora", 4, byBlock, true, false, false, 1224, "f16", 16},
    {"training_lora", 8, byBlock, true, true, false, 1224, "bf16", 16},
};

std::string nameOfForm(const testing::TestParamInfo<Direct::ParamType> &info) {
  const auto &[device, form] = info.param;
  return (device == TPO_DEVICE_CUDA ? "cuda_" : "cpu_") + form.name;
}

INSTANTIATE_TEST_SUITE_P(Stress, Direct,
                         testing::Combine(testing::Values(TPO_DEVICE_CPU, TPO_DEVICE_CUDA),
                                          testing::ValuesIn(forms)),
                         nameOfForm);
INSTANTIATE_TEST_SUITE_P(Stress, SeveredLink,
                         testing::Combine(testing::Values(TPO_DEVICE_CUDA),
                                          testing::Values(forms[2], forms[5], forms[7])),
                         nameOfForm);

} // namespace
} // namespace tpo::stress
