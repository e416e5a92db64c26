#include "device/cuda/jit/DiskCache.h"
#include "device/cuda/jit/Jit.h"
#include "kernels/map/Activations.h"
#include "kernels/map/cuda/MapSource.h"
#include "runtime/MapBodies.h"
#include "runtime/cuda/Rig.h"

#include <filesystem>
#include <fstream>
#include <gmock/gmock.h>

namespace tpo::runtime::cuda {
namespace {

using namespace kernels;

using testing::HasSubstr;

/// These need no GPU. Each has a cache folder of its own.
class MapCompilation : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(root.data()), nullptr);
    if (const char *given = std::getenv(variable))
      previous = given;
    setenv(variable, root.c_str(), 1);
  }
  void TearDown() override {
    setenv(variable, previous.c_str(), 1);
    std::filesystem::remove_all(root);
  }

  [[nodiscard]] std::filesystem::path onlyEntry() const {
    const std::vector<std::filesystem::path> entries(
        std::filesystem::directory_iterator(root + "/kernels"), {});
    EXPECT_EQ(entries.size(), 1);
    return entries.at(0);
  }

  static std::string sourceOf(const std::string &body,
                              std::initializer_list<std::pair<plan::Operand, DType>> operands) {
    Arguments shapes(map);
    shapes.attributes.set(map.body, body);
    for (const auto &[operand, element] : operands)
      shapes.operands[operand.index] = {{nullptr, 64, 64}, element};
    return generateMapSource(shapes, 128);
  }

  static constexpr const char *variable = "TPO_CACHE_DIR";
  std::string root = std::filesystem::temp_directory_path() / "tpo-kernels-XXXXXX";
  std::string previous;
};

TEST_F(MapCompilation, TakesEveryOpAndType) {
  std::string body = "y0 = v0";
  for (const std::string_view each : test::mapBodies)
    body += concat(" + (", each.substr(each.find('=') + 1), ")");
  const std::string source = sourceOf(body + "; y1 = x0; y2 = -inf", {{map.x[0], DType::BF16},
                                                                      {map.x[1], DType::F16},
                                                                      {map.v[0], DType::F32},
                                                                      {map.y[0], DType::F32},
                                                                      {map.y[1], DType::F16},
                                                                      {map.y[2], DType::BF16}});
  for (const int architecture : {80, 90})
    EXPECT_THAT(compileJitSource(source, architecture), testing::StartsWith("\177ELF"));
}

TEST_F(MapCompilation, MovesSixteenBytesAndWaitsForThePreviousKernelOnHopper) {
  const std::string source =
      sourceOf(scalar::Activation(plan::Activation::Silu, true).body(),
               {{map.x[0], DType::BF16}, {map.x[1], DType::BF16}, {map.y[0], DType::BF16}});
  const std::string hopper = compileJitSource(source, 90, /*isPtx=*/true);
  for (const char *wanted :
       {"ld.global.v4", "st.global.v4", "griddepcontrol.wait", ".maxntid 1024"})
    EXPECT_THAT(hopper, HasSubstr(wanted));
  EXPECT_LT(hopper.find("griddepcontrol.wait"), hopper.find("ld.global"));
  EXPECT_THAT(hopper, Not(HasSubstr(".local")));
  EXPECT_THAT(compileJitSource(source, 80, /*isPtx=*/true), Not(HasSubstr("griddepcontrol")));
}

TEST_F(MapCompilation, ReportsTheCompilersLog) {
  EXPECT_THAT([] { compileJitSource("int x = nothing;", 90); },
              testing::ThrowsMessage<Error>(HasSubstr("\"nothing\" is undefined")));
}

TEST_F(MapCompilation, ComesFromTheDiskUnlessTheEntryIsDamaged) {
  const std::string source = "extern \"C\" __global__ void empty() {}";
  const std::string image = compileJitSource(source, 90);
  std::string entry;
  std::getline(std::ifstream(onlyEntry()), entry, '}');
  const std::string key = entry + "}";
  EXPECT_EQ(readCachedKernel(key), image);
  writeCachedKernel(key, "planted");
  EXPECT_EQ(compileJitSource(source, 90), "planted");

  const uintmax_t size = file_size(onlyEntry());
  for (const uintmax_t damaged : {size - 1, uintmax_t{key.size()}, uintmax_t{0}, 100 * size}) {
    resize_file(onlyEntry(), damaged);
    EXPECT_EQ(readCachedKernel(key), std::nullopt);
    EXPECT_EQ(compileJitSource(source, 90), image);
    EXPECT_EQ(readCachedKernel(key), image);
  }
}

TEST_F(MapCompilation, DropsItsOldestEntries) {
  writeCachedKernel("old", "image");
  last_write_time(onlyEntry(), last_write_time(onlyEntry()) - std::chrono::hours(1));
  for (size_t index = 1; index < mostCachedKernels; ++index)
    writeCachedKernel(std::to_string(index), "image");
  EXPECT_EQ(readCachedKernel("old"), "image");
  writeCachedKernel("new", "image");
  EXPECT_EQ(readCachedKernel("old"), std::nullopt);
  EXPECT_EQ(readCachedKernel("1"), "image");
  EXPECT_EQ(readCachedKernel("new"), "image");
}

TEST_F(MapCompilation, NeedsNoCacheFolder) {
  std::ofstream(root + "/kernels") << "a file, where the folder would be";
  EXPECT_THAT(compileJitSource("__global__ void empty() {}", 80), testing::StartsWith("\177ELF"));
}

/// Runs `body` and its derivative.
void runWithDerivative(Rig &rig, const std::string &body, float radius, float extreme) {
  constexpr int64_t rows = 67;
  constexpr int64_t columns = 328;
  std::vector<float> values = rig.draw(rows * columns, radius);
  std::ranges::copy(std::array{0.0F, -extreme, extreme}, values.begin());
  const Matrix first = rig.input(columns, values);
  const Matrix second = rig.input(rows, columns);
  rig.load(rows);
  rig.run({KernelCall(map, rows, {first, rig.output(rows, columns)})
               .set(map.x[1], second)
               .set(map.body, body),
           KernelCall(map, rows, {rig.input(rows, columns), rig.output(rows, columns)})
               .set(map.x[1], first)
               .set(map.x[2], second)
               .set(map.y[1], rig.output(rows, columns))
               .set(map.body, toText(differentiate(scalar::parse(body), 2)))});
}

TEST_P(KernelTest, MapActivationsAndTheirGradients) {
  for (const scalar::NamedFunction &function : scalar::namedFunctions)
    compare([&](Rig &rig) {
      runWithDerivative(rig, scalar::Activation(function, true).body(), 5, 100);
    });
}

TEST_P(KernelTest, MapOpsAndTheirGradients) {
  for (const char *body : test::mapBodies) {
    SCOPED_TRACE(body);
    compare([&](Rig &rig) { runWithDerivative(rig, body, 2, 1); });
  }
}

TEST_P(KernelTest, MapKeepsNaNAndWritesOverItsInputs) {
  compare([&](Rig &rig) {
    const Matrix first = rig.input(8, {NAN, 1, -2, 3, INFINITY, 5, -6, 7});
    const Matrix second = rig.input(1, 8);
    rig.load(1);
    rig.run({KernelCall(map, 1, {first, second})
                 .set(map.x[1], second)
                 .set(map.y[1], first)
                 .set(map.body, "y0 = max(x0, 0); y1 = maxnum(x0, x1)")});
  });
}

TEST_P(KernelTest, MapMixesTypesAndStopsAtTheRowCount) {
  constexpr int64_t rows = 700;
  for (const int64_t columns : {8, 2056})
    for (const int32_t count : {-5, 0, 333, 9000})
      compare([&](Rig &rig) {
        Arguments arguments(map);
        arguments.attributes.set(map.body, "y0 = x0 * v0 + v2; y1 = x0 - v2");
        const DType narrow = rig.setting.dtype;
        arguments.operands[map.x[0].index] = {rig.input(rows, columns), narrow};
        arguments.operands[map.v[0].index] = {rig.weight(columns), narrow};
        arguments.operands[map.v[2].index] = {rig.floats(rig.draw(columns)), DType::F32};
        arguments.operands[map.y[0].index] = {rig.floatOutput(rows, columns), DType::F32};
        arguments.operands[map.y[1].index] = {rig.output(rows, columns), narrow};
        const Launcher launch = rig.load(rows).prepare(arguments, plan::computeLane);
        arguments.rows = rows;
        arguments.rowCount = static_cast<const int32_t *>(rig.indices({count}).data);
        launch(arguments);
      });
}

TEST_P(KernelTest, MapsFollowEachOtherInAGraphAndBesideAGemm) {
  for (const bool isBesideGemm : {false, true})
    compare([&](Rig &rig) {
      constexpr int64_t rows = 2000;
      constexpr int64_t columns = 512;
      const Matrix values = rig.input(rows, columns);
      rig.load(rows).useLane(plan::computeLane, isBesideGemm);
      KernelCall call =
          rig.prepare(KernelCall(map, rows, {values, values}).set(map.body, "y0 = x0 + 1"));
      if (rig.isGpu)
        check(cudaStreamBeginCapture(rig.stream(), cudaStreamCaptureModeGlobal), "capture");
      for (int count = 0; count < 5; ++count)
        call();
      if (!rig.isGpu)
        return;
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t executable = nullptr;
      check(cudaStreamEndCapture(rig.stream(), &graph), "capture");
      check(cudaGraphInstantiate(&executable, graph), "instantiate");
      check(cudaGraphLaunch(executable, rig.stream()), "replay");
      check(cudaGraphExecDestroy(executable), "destroy");
      check(cudaGraphDestroy(graph), "destroy");
    });
}

} // namespace
} // namespace tpo::runtime::cuda
