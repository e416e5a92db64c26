#include "kernels/map/Activations.h"
#include "runtime/MapBodies.h"
#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

using Columns = std::vector<std::vector<float>>;

/// One row of each result, from one row of each activation.
Columns runMap(const scalar::Program &program, const Columns &inputs) {
  const auto width = std::ssize(inputs[0]);
  std::vector<Stored> operands;
  operands.reserve(inputs.size() + program.results.size());
  KernelCall call(map);
  for (size_t index = 0; index < inputs.size(); ++index)
    call.set(map.x[index], operands.emplace_back(width, inputs[index]));
  for (size_t index = 0; index < program.results.size(); ++index)
    call.set(map.y[index], operands.emplace_back(Stored::unwritten(1, width)));
  run(call.bind(1, {operands[0], operands[inputs.size()]}).set(map.body, toText(program)));
  Columns results;
  for (const Stored &result : std::span(operands).subspan(inputs.size()))
    results.push_back(result.values());
  return results;
}

std::vector<float> slopesOf(std::string_view body, const std::vector<float> &x) {
  return runMap(differentiate(scalar::parse(body), 1), {std::vector<float>(x.size(), 1), x})[0];
}

TEST(CpuMap, ActivationsMatchKnownValuesAndKeepNaN) {
  using enum plan::Activation;
  const std::pair<plan::Activation, std::vector<float>> cases[] = {
      {Silu, {-0.2689414F, 1.7615942F, NAN}},
      {Gelu, {-0.1586553F, 1.9544997F, NAN}},
      {GeluTanh, {-0.1588080F, 1.9545977F, NAN}},
      {Relu, {0, 2, NAN}}};
  for (const auto &[function, expected] : cases) {
    const scalar::Activation activation(function, false);
    EXPECT_EQ(activation.function->name, toString(function));
    EXPECT_THAT(runMap(scalar::parse(activation.body()), {{-1, 2, NAN}})[0], isNear(expected));
  }
}

TEST(CpuMap, TakesPartsAndVectorsAndWritesOverItsInputs) {
  Stored both(4, {1, -2, 3, 4, 5, 6, 7, 8});
  Stored vector(1, {10, 100});
  run(KernelCall(map, 2, {both.part(0, 2), both.part(2, 2)})
          .set(map.x[1], both.part(2, 2))
          .set(map.v[1], vector)
          .set(map.y[1], both.part(0, 2))
          .set(map.body, "y0 = x0 * v1; y1 = x1"));
  EXPECT_THAT(both.values(), isNear({3, 4, 10, -200, 7, 8, 50, 600}));
}

TEST(CpuMap, MixesTypesAndStopsAtTheRowCount) {
  // Wider than one block.
  constexpr int64_t columns = 300;
  std::vector<float> counted(2 * columns);
  std::iota(counted.begin(), counted.end(), 0.0F);
  for (const int32_t count : {-1, 0, 1, 2, 3}) {
    Stored input(columns, counted, F16);
    Stored vector(1, std::vector<float>(columns, 0.25F), BF16);
    Stored output = Stored::unwritten(2, columns);
    Arguments arguments(map);
    arguments.attributes.set(map.body, "y0 = x0 + v0");
    arguments.operands[map.x[0].index] = {input, F16};
    arguments.operands[map.v[0].index] = {vector, BF16};
    arguments.operands[map.y[0].index] = {output, F32};
    const std::unique_ptr<Kernels> loaded = createCpuKernels(BF16);
    const Launcher launch = loaded->prepare(arguments, plan::computeLane);
    arguments.rows = 2;
    arguments.rowCount = &count;
    launch(arguments);

    std::vector<float> expected = counted;
    for (float &value : expected)
      value = value < static_cast<float>(count * columns) ? value + 0.25F : NAN;
    EXPECT_THAT(output.values(), isNear(expected)) << count;
  }
}

TEST(MapDerivative, MatchesFiniteDifferencesForEveryOp) {
  const Columns point{{-1.7F, -0.8F, -0.2F, 0.3F, 0.9F, 1.6F},
                      {0.7F, -1.3F, 1.2F, -0.6F, 0.4F, 1.8F}};
  const std::vector<float> seed{0.5F, -1, 2, 1, -0.25F, 0.75F};
  std::vector<std::string> bodies(test::mapBodies.begin(), test::mapBodies.end());
  for (const scalar::NamedFunction &function : scalar::namedFunctions)
    bodies.push_back(scalar::Activation(function, true).body());
  std::vector<bool> isCovered(namesOf(scalar::Op()).size());

  for (const std::string &body : bodies) {
    const scalar::Program program = scalar::parse(body);
    for (const scalar::Node &node : program.nodes)
      isCovered[static_cast<size_t>(node.op)] = true;
    const Columns gradients = runMap(differentiate(program, 2), {seed, point[0], point[1]});
    for (const int input : {0, 1}) {
      constexpr float step = 1.0F / 256;
      const auto at = [&](float offset) {
        Columns moved = point;
        for (float &value : moved[input])
          value += offset;
        return runMap(program, moved)[0];
      };
      std::vector<float> expected = at(step);
      const std::vector<float> below = at(-step);
      for (size_t index = 0; index < seed.size(); ++index)
        expected[index] = seed[index] * (expected[index] - below[index]) / (2 * step);
      EXPECT_THAT(gradients[input], isNear(expected, 1e-3F)) << body << ", by x" << input;
    }
  }
  EXPECT_THAT(isCovered, testing::Each(true));
}

TEST(MapDerivative, AddsUpItsResults) {
  const scalar::Program derivative = differentiate(scalar::parse("y0 = x0 * x0; y1 = 3 * x0"), 2);
  EXPECT_EQ(runMap(derivative, {{1}, {10}, {4}, {5}}), (Columns{{38}, {0}}));
}

TEST(MapDerivative, IsFiniteWhereTheTrueOneIs) {
  const std::vector<float> far{-1e30F, -200, 200, 1e30F};
  for (const char *body : {"y0 = sigmoid(x0)", "y0 = 1 / (2 + exp(-x0))", "y0 = tanh(x0 * x0 * x0)",
                           "y0 = erf(x0)", "y0 = tanh(exp(x0))"})
    EXPECT_THAT(slopesOf(body, far), isNear({0, 0, 0, 0})) << body;
  for (const scalar::NamedFunction &function : std::span(scalar::namedFunctions).first(4))
    EXPECT_THAT(slopesOf(function.body, far), isNear({0, 0, 1, 1})) << function.name;
  EXPECT_THAT(slopesOf("y0 = select(lt(20, x0), x0, log1p(exp(x0)))", far), isNear({0, 0, 1, 1}));
  EXPECT_THAT(slopesOf("y0 = select(lt(0, x0), x0 * log(x0), 0)", {-1, 0, 1}), isNear({0, 0, 1}));
  EXPECT_THAT(slopesOf("y0 = sqrt(max(x0, 0))", {-1, 4}), isNear({0, 0.25F}));
  EXPECT_THAT(slopesOf("y0 = pow(x0, 2) + pow(x0, 0)", {-3, 0}), isNear({-6, 0}));
}

TEST(MapDerivative, KeepsAZeroThatALaterMapGivesIt) {
  for (const char *body :
       {"y0 = sqrt(x0)", "y0 = log(x0)", "y0 = 1 / x0", "y0 = exp(x0)", "y0 = x0 * x0 * x0"})
    EXPECT_EQ(runMap(differentiate(scalar::parse(body), 1), {{0, 0, 0}, {-1, 0, 1e30F}}),
              (Columns{{0, 0, 0}}))
        << body;
}

TEST(MapDerivative, GivesATieToAConstantAndSharesItBetweenVariables) {
  EXPECT_THAT(slopesOf("y0 = max(0, x0)", {0}), isNear({0}));
  EXPECT_THAT(slopesOf("y0 = max(x0, 2 * x0)", {0}), isNear({1.5F}));
}

TEST(MapText, PrintsAsItParses) {
  for (const char *body : test::mapBodies)
    EXPECT_EQ(toText(scalar::parse(body)), body);
  for (const char *body :
       {"y0 = x0 - (x1 - x2) - -(x3 + v3) / (x7 * -0.1)", "y0 = min(x0, -inf) + nan; y1 = 1e-45",
        "t0 = x0 + v0; y0 = t0 * sigmoid(t0); y1 = t0"})
    EXPECT_EQ(toText(scalar::parse(body)), body);
}

TEST(MapText, RefusesAllElse) {
  const auto repeat = [](const std::string &piece, int times) {
    std::string text;
    while (times-- > 0)
      text += piece;
    return text;
  };
  const std::pair<std::string, const char *> cases[] = {
      {"", "at character 1 of the body: expected an assignment to t0 or y0"},
      {"y1 = x0", "expected an assignment to t0 or y0"},
      {"t0 = x0", "expected an assignment to y0"},
      {"y0 = x0;", "expected an assignment to t0 or y1"},
      {"y0 x0", "expected '='"},
      {"y0 = x8", "at character 6 of the body: expected an f32 number, x0 to x7, v0 to v3"},
      {"y0 = v4", "expected an f32 number"},
      {"t0 = t0; y0 = t0", "expected an f32 number"},
      {"y0 = 1e39", "expected an f32 number"},
      {"y0 = input(x0)", "expected an f32 number"},
      {"y0 = exp(x0, x1)", "expected ')'"},
      {"y0 = pow(x0)", "expected ','"},
      {"y0 = x0 } void f() {", "expected an operator or ';'"},
      {"y0=1;y1=1;y2=1;y3=1;y4=1;y5=1;y6=1;y7=1;y8=1", "a map has at most 8 results"},
      {"y0 = x0" + repeat(" + x0", 257), "a map has at most 256 ops"},
      {"y0 = " + repeat("(", 600), "it nests more than 512 deep"},
      {repeat(" ", 16385), "the body has 16385 bytes, over the limit of 16384"}};
  for (const auto &[body, cause] : cases)
    EXPECT_THAT([&] { scalar::parse(body); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)))
        << body;
}

TEST(MapActivations, AreMatchedInAnyOrderButNotApproximately) {
  const auto nameOf = [](const char *body) {
    const auto found = matchActivation(scalar::parse(body));
    return found ? concat(found->function->name, found->isGated ? " gated" : "") : "none";
  };
  EXPECT_EQ(nameOf("y0 = x1 * sigmoid(x0) * x0"), "silu gated");
  EXPECT_EQ(nameOf("y0 = x0 * ((erf(x0 / 1.4142135) + 1) / 2)"), "gelu");
  EXPECT_EQ(nameOf("y0 = x1 * max(0, x0)"), "relu gated");
  EXPECT_EQ(nameOf("y0 = x0 * sigmoid(1.702 * x0) * x1"), "none");
  EXPECT_EQ(nameOf("y0 = x0 * ((erf(x0 / 1.414) + 1) / 2)"), "none");
  EXPECT_EQ(nameOf("y0 = max(x0, 0); y1 = x0"), "none");
}

TEST(MapActivations, AreOfferedToAnEpilogueOnlyWithNoOtherOperand) {
  using enum plan::Activation;
  for (const plan::Activation function : {Silu, Gelu, GeluTanh, Relu}) {
    plan::Launch launch(map);
    launch.set(map.x[0], {1}).set(map.x[1], {2}).set(map.y[0], {3});
    launch.set(map.body, scalar::Activation(function, true).body());
    const plan::GatedActivation gated = map.asGatedActivation(launch).value();
    EXPECT_EQ(
        std::tie(gated.function, gated.gate.buffer, gated.multiplier.buffer, gated.output.buffer),
        std::tuple(function, 1, 2, 3));
    EXPECT_FALSE(map.asGatedActivation(launch.set(map.x[2], {4})));
  }
}

} // namespace
} // namespace tpo::runtime::cpu
