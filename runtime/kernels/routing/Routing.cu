// A warp takes each token's logits.
#include "device/cuda/Context.h"
#include "device/cuda/RowSums.cuh"
#include "kernels/routing/Routing.h"
#include "plan/Plan.h"

namespace tpo::kernels {

using namespace runtime::cuda;

namespace {

constexpr int routerWarps = 4;
constexpr int routerThreads = routerWarps * warpLanes;
constexpr int balanceWarps = 32;
constexpr int gateThreads = 128;

__device__ int laneIndex() { return threadIdx.x % warpLanes; }
__device__ int rowOfWarp() { return blockIdx.x * routerWarps + threadIdx.x / warpLanes; }

template <typename Value, typename Combine>
__device__ Value reduceWarp(Value value, Combine combine) {
  for (int distance = warpLanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

__device__ float sumWarp(float value) {
  return reduceWarp(value, [](float lhs, float rhs) { return lhs + rhs; });
}

template <typename P>
__device__ void storeNumber(const Matrix &matrix, int row, int column, float value) {
  P::from([&](int) { return value; }).store(matrix, row, column);
}

struct RouterParameters {
  int rows;
  Matrix logits;
  /// It has no columns where a kernel takes none.
  Matrix routing;
  Matrix outputGrad;
  Matrix output;
  bool normalizes;
};

/// A whole warp makes it. It is NaN throughout if a logit is, or if a choice is out of range.
template <typename P>
struct WarpSoftmax {
  __device__ WarpSoftmax(const RouterParameters &call, int row)
      : logits(call.logits), row(row), choices(rowOf<const int32_t>(call.routing, row)),
        experts(call.logits.columns), slots(call.routing.columns) {
    bool isBad = false;
    for (int expert = laneIndex(); expert < experts; expert += warpLanes)
      isBad |= isnan(logitOf(expert));
    for (int slot = laneIndex(); slot < slots; slot += warpLanes)
      isBad |= choices[slot] < 0 || choices[slot] >= experts;
    if (__any_sync(~0U, isBad))
      return;
    const int count = call.normalizes ? slots : experts;
    const auto member = [&](int index) {
      return logitOf(call.normalizes ? choices[index] : index);
    };
    for (int index = laneIndex(); index < count; index += warpLanes)
      largest = fmaxf(largest, member(index));
    largest = reduceWarp(largest, [](float lhs, float rhs) { return fmaxf(lhs, rhs); });
    sum = 0;
    for (int index = laneIndex(); index < count; index += warpLanes)
      sum += expf(member(index) - largest);
    sum = sumWarp(sum);
  }

  __device__ float logitOf(int expert) const { return P::load(logits, row, expert)[0]; }
  __device__ float operator[](int expert) const {
    return isnan(sum) ? sum : expf(logitOf(expert) - largest) / sum;
  }

  Matrix logits;
  int row;
  const int32_t *choices;
  int experts;
  int slots;
  float largest = -INFINITY;
  float sum = NAN;
};

/// Larger for an expert that is chosen earlier. None is 0.
__device__ unsigned long long priorityOf(float logit, int expert) {
  // Adding 0 turns -0 into 0.
  const uint32_t bits = __float_as_uint(__fadd_rn(logit, 0));
  const uint32_t ordered = isnan(logit) ? ~0U : bits >> 31 ? ~bits : bits | 0x80000000U;
  return static_cast<unsigned long long>(ordered) << 32 | ~static_cast<uint32_t>(expert);
}

template <typename P>
__global__ void __launch_bounds__(routerThreads)
    topKKernel(const __grid_constant__ RouterParameters call) {
  awaitPreviousKernel();
  const int row = rowOfWarp();
  if (row >= call.rows)
    return;
  unsigned long long previous = 0;
  for (int slot = 0; slot < call.output.columns; ++slot) {
    unsigned long long best = 0;
    for (int expert = laneIndex(); expert < call.logits.columns; expert += warpLanes)
      if (const auto priority = priorityOf(P::load(call.logits, row, expert)[0], expert);
          slot == 0 || priority < previous)
        best = max(best, priority);
    previous = reduceWarp(
        best, [](unsigned long long lhs, unsigned long long rhs) { return max(lhs, rhs); });
    if (laneIndex() == 0)
      rowOf<uint32_t>(call.output, row)[slot] = ~static_cast<uint32_t>(previous);
  }
}

template <typename P>
__global__ void __launch_bounds__(routerThreads)
    routingWeightsKernel(const __grid_constant__ RouterParameters call) {
  awaitPreviousKernel();
  const int row = rowOfWarp();
  if (row >= call.rows)
    return;
  const WarpSoftmax<P> softmax(call, row);
  for (int slot = laneIndex(); slot < softmax.slots; slot += warpLanes)
    storeNumber<P>(call.output, row, slot, softmax[softmax.choices[slot]]);
}

template <typename P>
__global__ void __launch_bounds__(routerThreads)
    routingWeightsGradKernel(const __grid_constant__ RouterParameters call) {
  awaitPreviousKernel();
  const int row = rowOfWarp();
  if (row >= call.rows)
    return;
  const WarpSoftmax<P> softmax(call, row);
  const auto givenAt = [&](int slot) { return P::load(call.outputGrad, row, slot)[0]; };
  float mean = 0;
  for (int slot = laneIndex(); slot < softmax.slots; slot += warpLanes)
    mean += softmax[softmax.choices[slot]] * givenAt(slot);
  mean = sumWarp(mean);
  for (int expert = laneIndex(); expert < softmax.experts; expert += warpLanes) {
    float grad = call.normalizes && !isnan(softmax.sum) ? 0 : -softmax[expert] * mean;
    for (int slot = 0; slot < softmax.slots; ++slot)
      if (softmax.choices[slot] == expert)
        grad += softmax[expert] * (givenAt(slot) - (call.normalizes ? mean : 0));
    storeNumber<P>(call.output, row, expert, grad);
  }
}

template <typename P>
__global__ void __launch_bounds__(routerThreads)
    routerLoadKernel(const __grid_constant__ RouterParameters call) {
  awaitPreviousKernel();
  const int row = rowOfWarp();
  if (row >= call.rows)
    return;
  const WarpSoftmax<P> softmax(call, row);
  float *const load = rowOf<float>(call.output, row);
  for (int expert = laneIndex(); expert < softmax.experts; expert += warpLanes) {
    int count = 0;
    for (int slot = 0; slot < softmax.slots; ++slot)
      count += softmax.choices[slot] == expert;
    load[expert] = softmax[expert];
    load[softmax.experts + expert] = count;
  }
}

template <typename P>
__global__ void __launch_bounds__(routerThreads)
    routerLoadGradKernel(const __grid_constant__ RouterParameters call) {
  awaitPreviousKernel();
  const int row = rowOfWarp();
  if (row >= call.rows)
    return;
  const WarpSoftmax<P> softmax(call, row);
  const float *const given = rowOf<float>(call.outputGrad, row);
  float mean = 0;
  for (int expert = laneIndex(); expert < softmax.experts; expert += warpLanes)
    mean += softmax[expert] * given[expert];
  mean = sumWarp(mean);
  for (int expert = laneIndex(); expert < softmax.experts; expert += warpLanes)
    storeNumber<P>(call.output, row, expert, softmax[expert] * (given[expert] - mean));
}

struct BalanceParameters {
  int rows;
  int experts;
  Matrix load;
  const int32_t *labels;
  float factor;
  const float *scale;
  Matrix output;
};

__device__ float countLabelledInBlock(const BalanceParameters &call) {
  float count = 0;
  for (int row = threadIdx.x; row < call.rows; row += blockDim.x)
    count += call.labels[row] != plan::ignoredLabel;
  return blockSum(count);
}

/// Gives the first warp the sums of the probabilities and of the choices of each lane's expert.
__device__ Floats<2> sumLoadOf(const BalanceParameters &call, int expert) {
  Floats<2> sums;
#pragma unroll 4
  for (int row = threadIdx.x / warpLanes; row < call.rows && expert < call.experts;
       row += balanceWarps) {
    sums[0] += rowOf<float>(call.load, row)[expert];
    sums[1] += rowOf<float>(call.load, row)[call.experts + expert];
  }
  // The first warp may still be reading the last call's sums.
  __syncthreads();
  return sumOverWarps<balanceWarps>(sums);
}

__global__ void __launch_bounds__(balanceWarps *warpLanes)
    balanceLossKernel(const __grid_constant__ BalanceParameters call) {
  awaitPreviousKernel();
  const float labelled = countLabelledInBlock(call);
  float products = 0;
  for (int first = 0; first < call.experts; first += warpLanes) {
    const Floats<2> sums = sumLoadOf(call, first + laneIndex());
    products += sums[0] * sums[1];
  }
  products = sumWarp(products);
  if (threadIdx.x == 0) {
    rowOf<float>(call.output, 0)[0] = products * call.factor * labelled;
    rowOf<float>(call.output, 0)[1] = labelled;
  }
}

__global__ void __launch_bounds__(balanceWarps *warpLanes)
    balanceLossGradKernel(const __grid_constant__ BalanceParameters call) {
  awaitPreviousKernel();
  __shared__ float grads[warpLanes];
  const float labelled = countLabelledInBlock(call);
  const int expert = blockIdx.x * warpLanes + laneIndex();
  const Floats<2> sums = sumLoadOf(call, expert);
  if (threadIdx.x < warpLanes)
    grads[threadIdx.x] = sums[1] * call.factor * labelled * *call.scale;
  __syncthreads();
  for (int row = threadIdx.x / warpLanes; row < call.rows && expert < call.experts;
       row += balanceWarps) {
    rowOf<float>(call.output, row)[expert] = grads[laneIndex()];
    rowOf<float>(call.output, row)[call.experts + expert] = 0;
  }
}

struct GateParameters {
  Matrix input;
  Matrix logit;
  Matrix outputGrad;
  Matrix output;
};

template <typename P>
__device__ float openingOf(const GateParameters &call) {
  return 1 / (1 + expf(-P::Single::load(call.logit, blockIdx.x, 0)[0]));
}

template <typename P>
__global__ void __launch_bounds__(gateThreads)
    gateKernel(const __grid_constant__ GateParameters call) {
  awaitPreviousKernel();
  const float opening = openingOf<P>(call);
  for (int column = threadIdx.x * P::lanes; column < call.input.columns;
       column += gateThreads * P::lanes) {
    const P input = P::load(call.input, blockIdx.x, column);
    P::from([&](int lane) { return input[lane] * opening; }).store(call.output, blockIdx.x, column);
  }
}

template <typename P>
__global__ void __launch_bounds__(gateThreads)
    gateGradKernel(const __grid_constant__ GateParameters call) {
  awaitPreviousKernel();
  float sum = 0;
  for (int column = threadIdx.x * P::lanes; column < call.input.columns;
       column += gateThreads * P::lanes) {
    const P input = P::load(call.input, blockIdx.x, column);
    const P given = P::load(call.outputGrad, blockIdx.x, column);
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane)
      sum += input[lane] * given[lane];
  }
  const float opening = openingOf<P>(call);
  sum = blockSum(sum);
  if (threadIdx.x == 0)
    storeNumber<typename P::Single>(call.output, blockIdx.x, 0, sum * opening * (1 - opening));
}

using Bf16 = Packet<__nv_bfloat16, 1>;
using F16 = Packet<__half, 1>;

/// `describe(args)` gives all of the kernel's parameters but its rows.
template <auto ForBf16, auto ForF16, typename Describe>
Launcher prepareRouterKernel(Context &context, Describe describe) {
  loadKernel(context.dtype == DType::F16 ? ForF16 : ForBf16);
  return [&context, describe](const Arguments &args) {
    RouterParameters call = describe(args);
    call.rows = static_cast<int>(args.rows);
    const int64_t blocks = ceilDiv(args.rows, routerWarps);
    if (context.dtype == DType::F16)
      launchKernel<ForF16>(blocks, routerThreads, 0, context.queue, call);
    else
      launchKernel<ForBf16>(blocks, routerThreads, 0, context.queue, call);
  };
}

BalanceParameters balanceParametersOf(const BalanceLossKernel &kernel, const Arguments &args,
                                      const float *scale, const Matrix &output) {
  return {static_cast<int>(args.rows),
          static_cast<int>(args[kernel.load].columns / 2),
          args[kernel.load],
          args.data<int32_t>(kernel.labels),
          static_cast<float>(kernel.factorOf(args)),
          scale,
          output};
}

} // namespace

Launcher TopK::prepare(Context &context, const Arguments & /*shapes*/) const {
  return prepareRouterKernel<topKKernel<Bf16>, topKKernel<F16>>(
      context, [this](const Arguments &args) {
        return RouterParameters{0, args[logits], {}, {}, args[routing], false};
      });
}

Launcher RoutingWeights::prepare(Context &context, const Arguments & /*shapes*/) const {
  return prepareRouterKernel<routingWeightsKernel<Bf16>, routingWeightsKernel<F16>>(
      context, [this](const Arguments &args) {
        return RouterParameters{0, args[logits], args[routing], {}, args[output], args[normalizes]};
      });
}

Launcher RoutingWeightsGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return prepareRouterKernel<routingWeightsGradKernel<Bf16>, routingWeightsGradKernel<F16>>(
      context, [this](const Arguments &args) {
        return RouterParameters{
            0, args[logits], args[routing], args[outputGrad], args[logitsGrad], args[normalizes]};
      });
}

Launcher RouterLoad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return prepareRouterKernel<routerLoadKernel<Bf16>, routerLoadKernel<F16>>(
      context, [this](const Arguments &args) {
        return RouterParameters{0, args[logits], args[routing], {}, args[load], false};
      });
}

Launcher RouterLoadGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return prepareRouterKernel<routerLoadGradKernel<Bf16>, routerLoadGradKernel<F16>>(
      context, [this](const Arguments &args) {
        return RouterParameters{0, args[logits], {}, args[loadGrad], args[logitsGrad], false};
      });
}

Launcher BalanceLoss::prepare(Context &context, const Arguments & /*shapes*/) const {
  loadKernel(balanceLossKernel);
  return [this, &context](const Arguments &args) {
    launchKernel<balanceLossKernel>(1, balanceWarps * warpLanes, 0, context.queue,
                                    balanceParametersOf(*this, args, nullptr, args[totals]));
  };
}

Launcher BalanceLossGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  loadKernel(balanceLossGradKernel);
  return [this, &context](const Arguments &args) {
    const BalanceParameters call =
        balanceParametersOf(*this, args, args.data<float>(scale), args[loadGrad]);
    launchKernel<balanceLossGradKernel>(ceilDiv(call.experts, warpLanes), balanceWarps * warpLanes,
                                        0, context.queue, call);
  };
}

Launcher Gate::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(gateKernel<P>); });
  return [this, &context](const Arguments &args) {
    const GateParameters call{args[input], args[logit], {}, args[output]};
    withPacket(context.dtype, isWide(call.input) && isWide(call.output), [&]<typename P>(P) {
      launchKernel<gateKernel<P>>(args.rows, gateThreads, 0, context.queue, call);
    });
  };
}

Launcher GateGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(gateGradKernel<P>); });
  return [this, &context](const Arguments &args) {
    const GateParameters call{args[input], args[logit], args[outputGrad], args[logitGrad]};
    withPacket(context.dtype, isWide(call.input) && isWide(call.outputGrad), [&]<typename P>(P) {
      launchKernel<gateGradKernel<P>>(args.rows, gateThreads, 0, context.queue, call);
    });
  };
}

} // namespace tpo::kernels
