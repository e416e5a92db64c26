// Runs the same calls on the CPU's kernels and on the GPU's, and compares all memory afterwards.
#pragma once

#include "device/KernelCall.h"
#include "device/cuda/CudaSupport.h"
#include "kernels/Kernels.h"

#include <array>
#include <functional>
#include <gtest/gtest.h>
#include <random>

namespace tpo::runtime::cuda {

/// A matrix as a step names it, and as a call does.
struct Operand : Matrix, plan::View {
  [[nodiscard]] Matrix matrix() const { return *this; }
  [[nodiscard]] plan::View view() const { return *this; }
};

/// What a test runs in: a type, and how many NaN columns lie on either side of each matrix. With an
/// odd margin no row is aligned.
struct Setting {
  plan::DType dtype = plan::DType::BF16;
  int64_t margin = 0;
};

/// One device's memory and kernels. Every rig draws the same random numbers.
class Rig {
public:
  Rig(bool isGpu, Setting setting);

  /// Values within `radius` of `center`.
  Operand input(int64_t rows, int64_t columns, float radius = 2, float center = 0);
  Operand input(int64_t columns, const std::vector<float> &values);
  /// All NaN. It may differ from the CPU's by this many roundings to the plan's type.
  Operand output(int64_t rows, int64_t columns, float roundings = 1);
  /// f32 and dense. No roundings means that it must be about as exact as f32 is.
  Operand floatOutput(int64_t rows, int64_t columns, float roundings = 0);
  /// Dense.
  Matrix weight(int64_t rows, int64_t columns = 1);
  /// Random, since a kernel must add to it.
  float *gradient(int64_t count, float roundings = 0);
  Matrix floats(const std::vector<float> &values);
  Matrix indices(const std::vector<int32_t> &values);
  std::vector<float> draw(int64_t count, float radius = 2, float center = 0);

  /// Makes new kernels, which are prepared for `onLane` and run there.
  Kernels &load(int64_t maxTokens, int onLane = plan::computeLane);
  KernelCall prepare(KernelCall call) { return call.prepare(*loaded, setting.dtype, lane); }
  /// Gives sequences of these lengths to the kernels prepared so far, and returns their starts.
  std::span<const int32_t> setLengths(const std::vector<int32_t> &lengths,
                                      const std::vector<int32_t> &firstPositions = {});
  /// Prepares all of the calls, gives them the latest sequences, and launches them in order.
  void run(std::vector<KernelCall> calls);
  [[nodiscard]] cudaStream_t stream() const { return lanes[plan::computeLane]; }

  /// Every array that was asked for, in that order, margins included.
  struct Contents {
    std::vector<float> values;
    int64_t pitch = 0;
    /// Of an element's size plus the root mean square of its row or of the array.
    float tolerance = 0;
  };
  [[nodiscard]] std::vector<Contents> download() const;

  const bool isGpu;
  const Setting setting;
  plan::Plan plan;

private:
  struct Array {
    Memory memory;
    int64_t count = 0;
    int64_t pitch = 0;
    plan::DType dtype = plan::DType::F32;
    float roundings = 0;
  };

  Memory place(const void *source, int64_t bytes) const;
  Operand add(const std::vector<float> &values, int64_t columns, int64_t margin, plan::DType dtype,
              float roundings);

  std::minstd_rand random;
  std::vector<Array> arrays;
  std::vector<Memory> indexArrays;
  std::vector<int32_t> starts;
  std::vector<int32_t> positions;
  int lane = plan::computeLane;
  Stream ownedStream;
  std::array<cudaStream_t, plan::maxLanes> lanes{};
  std::unique_ptr<Kernels> loaded;
};

class GpuTest : public testing::Test {
protected:
  void SetUp() override;

  enum class Rerun { SameBits, SameValues };
  /// Runs `calls` once on the CPU and twice on the GPU.
  static void compare(Setting setting, const std::function<void(Rig &)> &calls,
                      Rerun rerun = Rerun::SameBits);
};

/// Runs in both types, with aligned rows and without.
class KernelTest : public GpuTest, public testing::WithParamInterface<Setting> {
protected:
  static void compare(const std::function<void(Rig &)> &calls) {
    GpuTest::compare(GetParam(), calls);
  }
};

/// More runs than one launch takes, which together cover `rows` on each side, in other orders.
std::vector<RowRun> shuffledRuns(int64_t rows);

} // namespace tpo::runtime::cuda
