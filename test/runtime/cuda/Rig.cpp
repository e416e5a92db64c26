#include "runtime/cuda/Rig.h"

#include "device/Device.h"
#include "device/cpu/CpuKernels.h"
#include "device/cpu/Elements.h"
#include "device/cuda/CudaKernels.h"
#include "runtime/SkipWithoutGpu.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace tpo::runtime::cuda {
namespace {

using plan::DType;

constexpr float floatTolerance = 3e-5F;

double rootMeanSquare(std::span<const float> values) {
  double squares = 0;
  double count = 0;
  for (const double value : values)
    if (std::isfinite(value)) {
      squares += value * value;
      ++count;
    }
  return std::sqrt(squares / std::max(count, 1.0));
}

testing::AssertionResult isNear(const Rig::Contents &actual, const Rig::Contents &expected) {
  const double ofArray = rootMeanSquare(expected.values);
  // An element that is small by chance has the error of the terms that cancelled in it.
  double typical = 0;
  int64_t wrong = 0;
  int64_t worst = 0;
  double worstError = 0;
  for (int64_t index = 0; index < std::ssize(expected.values); ++index) {
    if (index % expected.pitch == 0)
      typical = std::max(ofArray,
                         rootMeanSquare(std::span(expected.values).subspan(index, expected.pitch)));
    const double got = actual.values[index];
    const double wanted = expected.values[index];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted)))
      continue;
    const double ratio = std::abs(got - wanted) / (std::abs(wanted) + typical);
    const double error = std::isnan(ratio) ? HUGE_VAL : ratio;
    wrong += error > expected.tolerance ? 1 : 0;
    if (error > worstError) {
      worstError = error;
      worst = index;
    }
  }
  if (wrong == 0)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << wrong << " of " << expected.values.size() << " elements are off by more than "
         << expected.tolerance << "; the worst, by " << worstError << ", is "
         << actual.values[worst] << " and not " << expected.values[worst] << " in row "
         << worst / expected.pitch << ", column " << worst % expected.pitch;
}

} // namespace

Rig::Rig(bool isGpu, Setting setting) : isGpu(isGpu), setting(setting) {
  plan.dtype = setting.dtype;
  plan.functions.emplace_back();
  if (isGpu) {
    ownedStream = createStream();
    lanes.fill(ownedStream.get());
  }
}

std::vector<float> Rig::draw(int64_t count, float radius, float center) {
  std::uniform_real_distribution<float> uniform(center - radius, center + radius);
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return uniform(random); });
  return values;
}

Memory Rig::place(const void *source, int64_t bytes) const {
  if (!isGpu) {
    Memory memory(new std::byte[bytes], std::default_delete<std::byte[]>());
    std::memcpy(memory.get(), source, bytes);
    return memory;
  }
  Memory memory = allocate(bytes);
  check(cudaMemcpyAsync(memory.get(), source, bytes, cudaMemcpyDefault, stream()), "upload");
  check(cudaStreamSynchronize(stream()), "upload");
  return memory;
}

Operand Rig::add(const std::vector<float> &values, int64_t columns, int64_t margin, DType dtype,
                 float roundings) {
  const cpu::Elements elements(dtype);
  const int64_t rows = std::ssize(values) / columns;
  const int64_t pitch = columns + (2 * margin);
  std::vector<std::byte> bytes(elements.bytes(rows * pitch), std::byte{nanByte});
  elements.storeBlock(values.data(), {bytes.data(), pitch, pitch}, {0, rows}, {margin, columns});
  const Array &array = arrays.emplace_back(
      Array{place(bytes.data(), std::ssize(bytes)), rows * pitch, pitch, dtype, roundings});

  auto &arguments = plan.functions[0].arguments;
  arguments.push_back({{.parts = {{margin}, {columns}, {margin}}}});
  return {{array.memory.get() + elements.bytes(margin), columns, pitch},
          {static_cast<int>(arguments.size()) - 1, 1}};
}

Operand Rig::input(int64_t rows, int64_t columns, float radius, float center) {
  return input(columns, draw(rows * columns, radius, center));
}

Operand Rig::input(int64_t columns, const std::vector<float> &values) {
  return add(values, columns, setting.margin, setting.dtype, 0);
}

Operand Rig::output(int64_t rows, int64_t columns, float roundings) {
  return add(std::vector<float>(rows * columns, NAN), columns, setting.margin, setting.dtype,
             roundings);
}

Operand Rig::floatOutput(int64_t rows, int64_t columns, float roundings) {
  return add(std::vector<float>(rows * columns, NAN), columns, 0, DType::F32, roundings);
}

Matrix Rig::weight(int64_t rows, int64_t columns) {
  const int64_t count = rows * columns;
  return {add(draw(count), count, 0, setting.dtype, 0).data, columns, columns};
}

float *Rig::gradient(int64_t count, float roundings) {
  return static_cast<float *>(add(draw(count), count, 0, DType::F32, roundings).data);
}

Matrix Rig::floats(const std::vector<float> &values) {
  return add(values, std::ssize(values), 0, DType::F32, 0);
}

Matrix Rig::indices(const std::vector<int32_t> &values) {
  return {indexArrays.emplace_back(place(values.data(), 4 * std::ssize(values))).get(), 1, 1};
}

Kernels &Rig::load(int64_t maxTokens, int onLane) {
  plan.maxTokens = maxTokens;
  lane = onLane;
  loaded = isGpu ? createKernels(plan, lanes, 1) : createCpuKernels(setting.dtype, maxTokens);
  loaded->useLane(lane, false);
  return *loaded;
}

void Rig::run(std::vector<KernelCall> calls) {
  for (KernelCall &call : calls)
    call.prepare(*loaded, setting.dtype, lane);
  if (!starts.empty())
    loaded->setSequences(starts, positions);
  for (KernelCall &call : calls)
    call();
}

std::span<const int32_t> Rig::setLengths(const std::vector<int32_t> &lengths,
                                         const std::vector<int32_t> &firstPositions) {
  starts = {0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts));
  positions = firstPositions;
  loaded->setSequences(starts, positions);
  return starts;
}

std::vector<Rig::Contents> Rig::download() const {
  if (isGpu)
    check(cudaStreamSynchronize(stream()), "run the kernels");
  const float rounding = setting.dtype == DType::BF16 ? 0x1p-7F : 0x1p-10F;
  std::vector<Contents> contents;
  for (const Array &array : arrays) {
    const cpu::Elements elements(array.dtype);
    std::vector<std::byte> bytes(elements.bytes(array.count));
    if (isGpu)
      check(cudaMemcpy(bytes.data(), array.memory.get(), bytes.size(), cudaMemcpyDefault),
            "download");
    contents.push_back({std::vector<float>(array.count), array.pitch,
                        floatTolerance + (array.roundings * rounding)});
    elements.load(isGpu ? bytes.data() : array.memory.get(), contents.back().values);
  }
  return contents;
}

void GpuTest::SetUp() {
  if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0)
    skipWithoutGpu("there is no GPU");
}

void GpuTest::compare(Setting setting, const std::function<void(Rig &)> &calls, Rerun rerun) {
  std::array rigs{Rig(false, setting), Rig(true, setting), Rig(true, setting)};
  std::vector<std::vector<Rig::Contents>> results;
  for (Rig &rig : rigs) {
    calls(rig);
    results.push_back(rig.download());
  }
  for (size_t array = 0; array < results[0].size(); ++array) {
    const Rig::Contents &first = results[1][array];
    const Rig::Contents &second = results[2][array];
    EXPECT_TRUE(isNear(first, results[0][array])) << "array " << array;
    if (rerun == Rerun::SameValues)
      EXPECT_TRUE(isNear(second, results[0][array])) << "array " << array << " in the rerun";
    else
      EXPECT_EQ(std::memcmp(first.values.data(), second.values.data(), 4 * first.values.size()), 0)
          << "array " << array << " has other bits in the rerun";
  }
}

std::vector<RowRun> shuffledRuns(int64_t rows) {
  constexpr int64_t count = 11;
  std::vector<RowRun> runs;
  for (int64_t index = 0; index < std::min(count, rows); ++index) {
    const plan::Range share = plan::evenShare(rows, count, index);
    runs.push_back({share.begin, rows - share.end(), share.begin, share.count});
  }
  // The tokens follow neither side.
  int64_t token = 0;
  for (const size_t parity : {1, 0})
    for (size_t index = parity; index < runs.size(); index += 2)
      runs[index].token = std::exchange(token, token + runs[index].rows);
  return runs;
}

INSTANTIATE_TEST_SUITE_P(Gpu, KernelTest,
                         testing::Values(Setting{DType::BF16, 8}, Setting{DType::BF16, 3},
                                         Setting{DType::F16, 0}, Setting{DType::F16, 1}),
                         [](const testing::TestParamInfo<Setting> &info) {
                           return concat(info.param.dtype == DType::BF16 ? "Bf16" : "F16", "Margin",
                                         info.param.margin);
                         });

} // namespace tpo::runtime::cuda
