// The row kernels around the grouped GEMMs. A block takes each token.
#include "device/cuda/Context.h"
#include "device/cuda/RowSums.cuh"
#include "kernels/experts/Gating.h"
#include "kernels/experts/cuda/GroupedGemm.h"

namespace tpo::kernels {

using namespace runtime::cuda;

namespace {

constexpr int tokenThreads = 128;

/// What all the row kernels know of their token's slots.
struct TokenSlots {
  /// Calls `visit(slot, expert)` for those that the rank holds, with the rank's own number for it.
  template <typename Visit>
  __device__ void forEachLocal(Visit &&visit) const {
    for (int slot = 0; slot < routing.columns; ++slot)
      if (const int64_t expert = expertOf(slot) - firstExpert; expert >= 0 && expert < localExperts)
        visit(slot, expert);
  }

  __device__ bool isInRange() const {
    for (int slot = 0; slot < routing.columns; ++slot)
      if (expertOf(slot) < 0 || expertOf(slot) >= experts)
        return false;
    return true;
  }

  __device__ int64_t expertOf(int slot) const { return rowOf<int32_t>(routing, blockIdx.x)[slot]; }
  template <typename P>
  __device__ float weightOf(int slot) const {
    return P::Single::load(weights, blockIdx.x, slot)[0];
  }

  Matrix routing;
  Matrix weights;
  int64_t experts;
  int64_t firstExpert;
  int64_t localExperts;
};

__device__ uint16_t *slotOf(const SlotRows &rows, int slot) {
  return rows.data + blockIdx.x * rows.tokenPitch + slot * rows.slotPitch;
}

template <typename P, typename Visit>
__device__ void forEachPacket(int columns, Visit &&visit) {
  for (int column = threadIdx.x * P::lanes; column < columns; column += tokenThreads * P::lanes)
    visit(column);
}

struct ActivateParameters {
  TokenSlots token;
  plan::Activation function;
  SlotRows projected;
  SlotRows activated;
};

template <typename P>
__global__ void __launch_bounds__(tokenThreads)
    activateKernel(const __grid_constant__ ActivateParameters call) {
  awaitPreviousKernel();
  const int inner = call.activated.columns;
  call.token.forEachLocal([&](int slot, int64_t) {
    const float weight = call.token.weightOf<P>(slot);
    forEachPacket<P>(inner, [&](int column) {
      const P gate = P::load(slotOf(call.projected, slot), column);
      const P up = P::load(slotOf(call.projected, slot), inner + column);
      P::from([&](int lane) {
        return weight * respondTo(gate[lane], call.function).value * up[lane];
      }).store(slotOf(call.activated, slot), column);
    });
  });
}

struct ActivateGradParameters {
  TokenSlots token;
  plan::Activation function;
  SlotRows projected;
  /// Before the weighting.
  SlotRows activatedGrad;
  Matrix outputGrad;
  const void *downBias;
  SlotRows projectedGrad;
  SlotRows activated;
  Matrix weightsGrad;
};

template <typename P>
__global__ void __launch_bounds__(tokenThreads)
    activateGradKernel(const __grid_constant__ ActivateGradParameters call) {
  awaitPreviousKernel();
  using Single = typename P::Single;
  const int inner = call.activatedGrad.columns;
  const int hidden = call.downBias ? call.outputGrad.columns : 0;
  const auto storeWeightGrad = [&](int slot, float grad) {
    if (threadIdx.x == 0)
      Single::from([&](int) { return grad; }).store(call.weightsGrad, blockIdx.x, slot);
  };
  for (int slot = 0; slot < call.weightsGrad.columns; ++slot)
    storeWeightGrad(slot, 0);
  call.token.forEachLocal([&](int slot, int64_t expert) {
    const float weight = call.token.weightOf<P>(slot);
    float weightGrad = 0;
    forEachPacket<P>(inner, [&](int column) {
      const P gate = P::load(slotOf(call.projected, slot), column);
      const P up = P::load(slotOf(call.projected, slot), inner + column);
      const P grad = P::load(slotOf(call.activatedGrad, slot), column);
      Floats<P::lanes> gateGrad;
      Floats<P::lanes> upGrad;
      Floats<P::lanes> activated;
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane) {
        const GateResponse response = respondTo(gate[lane], call.function);
        weightGrad += grad[lane] * response.value * up[lane];
        gateGrad[lane] = weight * grad[lane] * response.slope * up[lane];
        upGrad[lane] = weight * grad[lane] * response.value;
        activated[lane] = weight * response.value * up[lane];
      }
      P::from(gateGrad).store(slotOf(call.projectedGrad, slot), column);
      P::from(upGrad).store(slotOf(call.projectedGrad, slot), inner + column);
      if (call.activated.data)
        P::from(activated).store(slotOf(call.activated, slot), column);
    });
    forEachPacket<Single>(hidden, [&](int column) {
      weightGrad += Single::load(call.outputGrad, blockIdx.x, column)[0] *
                    Single::load(call.downBias, expert * hidden + column)[0];
    });
    storeWeightGrad(slot, blockSum(weightGrad));
  });
}

struct CombineParameters {
  TokenSlots token;
  SlotRows results;
  /// It is weighted here, as the results already are. It may be null.
  const void *bias;
  Matrix output;
};

template <typename P>
__global__ void __launch_bounds__(tokenThreads)
    combineKernel(const __grid_constant__ CombineParameters call) {
  awaitPreviousKernel();
  const int columns = call.results.columns;
  const bool isInRange = call.token.isInRange();
  forEachPacket<P>(columns, [&](int column) {
    Floats<P::lanes> sum;
    call.token.forEachLocal([&](int slot, int64_t expert) {
      sum += P::load(slotOf(call.results, slot), column);
      if (call.bias == nullptr)
        return;
      const P bias = P::load(call.bias, expert * columns + column);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        sum[lane] += call.token.weightOf<P>(slot) * bias[lane];
    });
    P::from([&](int lane) {
      return isInRange ? sum[lane] : NAN;
    }).store(call.output, blockIdx.x, column);
  });
}

/// The kernels that use it all run on the compute lane.
struct ExpertResources {
  explicit ExpertResources(DType dtype) : gemms(dtype) {
    withEachPacket(dtype, []<typename P>(P) {
      loadKernel(activateKernel<P>);
      loadKernel(activateGradKernel<P>);
      loadKernel(combineKernel<P>);
    });
  }
  [[nodiscard]] int64_t allocatedBytes() const { return memory.bytes(); }

  GroupedGemms gemms;
  Workspace memory;
};

/// One prepared launch, which takes its tokens in turns.
class ExpertLaunch {
public:
  ExpertLaunch(Context &context, const ExpertSizes &sizes, bool isForMlp)
      : context(context), sizes(sizes), layout(sizes, context.maxTokens, isForMlp),
        resources(context.shared.get<ExpertResources>(context.dtype)) {
    constexpr int64_t mostSlots = int64_t{1} << 30;
    if (layout.tokens * sizes.slots > mostSlots)
      throw Error(ErrorKind::Unsupported, layout.tokens, " tokens with ", sizes.slots,
                  " experts each are more than the CUDA executor's limit of ", mostSlots,
                  " slots; lower --max-tokens");
    resources.memory.reserve(layout.bytes);
  }

  /// Sorts each turn's slots, and then calls `visit()`.
  template <typename Visit>
  void forEachTurn(const Matrix &routing, int64_t rows, Visit &&visit) {
    for (firstRow = 0; firstRow < rows; firstRow += layout.tokens) {
      groups = {at<int32_t>(layout.starts),
                at<int32_t>(layout.order),
                static_cast<int>(sizes.local.begin),
                static_cast<int>(sizes.local.count),
                static_cast<int>(sizes.slots),
                static_cast<int>(std::min(layout.tokens, rows - firstRow))};
      turnRouting = turnOf(routing, DType::I32);
      resources.gemms.sort(turnRouting, groups, context.queue);
      visit();
    }
  }

  void run(const GroupedMlp &kernel, const Arguments &args, plan::Activation function) const {
    const int64_t inner = sizes.inputColumns;
    const SlotRows projected = args.has(kernel.projected)
                                   ? slotsOf(args[kernel.projected], 2 * inner)
                                   : scratchAt(layout.wide, 2 * inner);
    resources.gemms.multiply(groups, slotsOf(args[kernel.input], sizes.outputColumns),
                             args[kernel.gateUp], args[kernel.gateUpBias], /*transposes=*/false,
                             projected, context.queue);
    if (!args.has(kernel.output))
      return;
    const ActivateParameters call{tokenOf(args[kernel.slotWeights]), function, projected,
                                  scratchAt(layout.inner, inner)};
    withPacket(context.dtype, projected.isWide && call.activated.isWide, [&]<typename P>(P) {
      launchKernel<activateKernel<P>>(groups.tokens, tokenThreads, 0, context.queue, call);
    });
    multiplyAndCombine(call.token, call.activated, args[kernel.down], args[kernel.downBias],
                       /*transposes=*/false, args[kernel.output]);
  }

  void run(const GroupedMlpGrad &kernel, const Arguments &args, plan::Activation function) const {
    const int64_t inner = sizes.inputColumns;
    const ActivateGradParameters call{tokenOf(args[kernel.slotWeights]),
                                      function,
                                      slotsOf(args[kernel.projected], 2 * inner),
                                      scratchAt(layout.inner, inner),
                                      turnOf(args[kernel.outputGrad], context.dtype),
                                      args[kernel.downBias],
                                      slotsOf(args[kernel.projectedGrad], 2 * inner),
                                      slotsOf(args[kernel.activated], inner),
                                      turnOf(args[kernel.slotWeightsGrad], context.dtype)};
    resources.gemms.multiply(groups, SlotRows::of(call.outputGrad, sizes.outputColumns),
                             args[kernel.down], nullptr, /*transposes=*/true, call.activatedGrad,
                             context.queue);
    const bool isAllWide = call.projected.isWide && call.activatedGrad.isWide &&
                           call.projectedGrad.isWide && call.activated.isWide;
    withPacket(context.dtype, isAllWide, [&]<typename P>(P) {
      launchKernel<activateGradKernel<P>>(groups.tokens, tokenThreads, 0, context.queue, call);
    });
    multiplyAndCombine(call.token, call.projectedGrad, args[kernel.gateUp], nullptr,
                       /*transposes=*/true, args[kernel.inputGrad]);
  }

  void run(const GroupedWeightGrad &kernel, const Arguments &args) const {
    resources.gemms.addProduct(groups, slotsOf(args[kernel.outputGrad], sizes.outputColumns),
                               slotsOf(args[kernel.input], sizes.inputColumns),
                               args.at(kernel.weight).gradient, context.queue);
  }

private:
  void multiplyAndCombine(const TokenSlots &token, const SlotRows &input, const void *weight,
                          const void *bias, bool transposes, const Matrix &output) const {
    const CombineParameters call{token, scratchAt(layout.wide, sizes.outputColumns), bias,
                                 turnOf(output, context.dtype)};
    resources.gemms.multiply(groups, input, weight, nullptr, transposes, call.results,
                             context.queue);
    withPacket(context.dtype, isWide(call.output) && isWide(bias), [&]<typename P>(P) {
      launchKernel<combineKernel<P>>(groups.tokens, tokenThreads, 0, context.queue, call);
    });
  }

  template <typename Element>
  [[nodiscard]] Element *at(int64_t offset) const {
    return reinterpret_cast<Element *>(resources.memory.data() + offset);
  }
  [[nodiscard]] Matrix turnOf(Matrix matrix, DType element) const {
    if (matrix.columns > 0)
      matrix.data =
          static_cast<std::byte *>(matrix.data) + (firstRow * matrix.pitch * byteSize(element));
    return matrix;
  }
  [[nodiscard]] SlotRows slotsOf(const Matrix &buffer, int64_t columns) const {
    return SlotRows::of(turnOf(buffer, context.dtype), columns);
  }
  [[nodiscard]] SlotRows scratchAt(int64_t offset, int64_t columns) const {
    return SlotRows::of({at<void>(offset), sizes.slots * columns, sizes.slots * columns}, columns);
  }
  [[nodiscard]] TokenSlots tokenOf(const Matrix &weights) const {
    return {turnRouting, turnOf(weights, context.dtype), sizes.experts, sizes.local.begin,
            sizes.local.count};
  }

  Context &context;
  ExpertSizes sizes;
  ExpertWorkspace layout;
  ExpertResources &resources;

  // Of the current turn.
  int64_t firstRow = 0;
  Matrix turnRouting;
  SlotGroups groups{};
};

template <typename Mlp>
Launcher prepareMlp(const Mlp &kernel, Context &context, const Arguments &shapes) {
  ExpertLaunch launch(context, kernel.sizesOf(shapes, kernel.down), /*isForMlp=*/true);
  return [&kernel, launch, function = kernel.activationOf(shapes)](const Arguments &args) mutable {
    launch.forEachTurn(args[kernel.routing], args.rows,
                       [&] { launch.run(kernel, args, function); });
  };
}

} // namespace

Launcher GroupedMlp::prepare(Context &context, const Arguments &shapes) const {
  return prepareMlp(*this, context, shapes);
}

Launcher GroupedMlpGrad::prepare(Context &context, const Arguments &shapes) const {
  return prepareMlp(*this, context, shapes);
}

Launcher GroupedWeightGrad::prepare(Context &context, const Arguments &shapes) const {
  ExpertLaunch launch(context, sizesOf(shapes, weight), /*isForMlp=*/false);
  return [this, launch](const Arguments &args) mutable {
    launch.forEachTurn(args[routing], args.rows, [&] { launch.run(*this, args); });
  };
}

} // namespace tpo::kernels
