#include "device/cuda/exchange/Exchanger.h"

#include "device/cuda/ColumnSums.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

using exchange::Pulled;
using exchange::RowWork;
using kernels::normGrad;
using kernels::reduceAddNorm;

/// Of the kernels with no GEMM, whose registers allow that many.
constexpr int blocksPerSm = 4;
/// What NVLink moves during a norm and a round of flags.
constexpr int64_t bytesBetweenShots = int64_t{3} << 20;

bool isGradient(const ExchangeCall &call) {
  return call.launch != nullptr && call.launch->kernel->name == normGrad.name;
}

RowWork rowWorkOf(const ExchangeCall &call) {
  if (call.launch == nullptr)
    return {};
  const Arguments &args = *call.launch;
  const auto common = [&](const auto &kernel) {
    return RowWork{.isCentered = args[kernel.isCentered],
                   .columns = static_cast<int>(args[kernel.input].columns),
                   .epsilon = static_cast<float>(args[kernel.epsilon]),
                   .offset = static_cast<float>(args[kernel.offset]),
                   .norm = args[kernel.norm],
                   .residual = args[kernel.residual]};
  };
  if (isGradient(call)) {
    RowWork work = common(normGrad);
    work.isGradient = true;
    work.sum = args[normGrad.input];
    work.result = args[normGrad.inputGrad];
    return work;
  }
  RowWork work = common(reduceAddNorm);
  work.bias = args[reduceAddNorm.bias];
  work.normBias = args[reduceAddNorm.normBias];
  work.sum = args[reduceAddNorm.sum];
  work.result = args[reduceAddNorm.normed];
  return work;
}

std::byte *rowAt(const Matrix &matrix, int64_t row) {
  return static_cast<std::byte *>(matrix.data) + (row * matrix.pitch * 2);
}

exchange::Push pushOf(const DirectCall &call, bool startsNext) {
  const ExchangeCall &only = call.exchanges.front();
  const int ranks = call.links.ranks;
  exchange::Push push{.links = call.links,
                      .startsNext = startsNext,
                      .work = rowWorkOf(only),
                      .rows = static_cast<int>(only.rows),
                      .partial = only.scattered,
                      .gathered = only.gathered,
                      .mark = only.firstMark};
  const bool isOneShot = only.gathered.columns == 0;
  push.gathersSum = !isOneShot && push.work.sum.data ==
                                      rowAt(only.gathered, only.pieces[call.links.rank].rows.begin);
  int64_t mostRows = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const plan::Range rows = isOneShot ? plan::Range{0, only.rows} : only.pieces[rank].rows;
    push.ownerEnds[rank] = static_cast<int>(rows.end());
    mostRows = std::max(mostRows, rows.count);
  }
  push.shotBytes = static_cast<float>((ranks - 1) * mostRows * push.work.columns * 2);
  return push;
}

Pulled pulledOf(const ExchangeCall &call, const PeerLinks &links, int64_t mostReduceItems) {
  Pulled pulled{.work = rowWorkOf(call),
                .rows = static_cast<int>(call.launch == nullptr ? 0 : call.launch->rows),
                .partialCount = call.partialCount,
                .partialPitch = call.partials.front().pitch,
                .gathers = call.gathered.columns > 0,
                .firstMark = call.firstMark,
                .lastMark = call.lastMark};
  std::ranges::transform(call.partials, pulled.partials, [](const Matrix &matrix) {
    return static_cast<const uint16_t *>(matrix.data);
  });
  // As few as take no more turns. The count decides the order of a gradient's sums, so it does not
  // follow the GPU.
  if (pulled.rows > 0)
    pulled.reduceItems =
        static_cast<int>(ceilDiv(pulled.rows, ceilDiv(pulled.rows, mostReduceItems)));
  const int64_t rowBytes = (call.partialCount - 1) * int64_t{pulled.work.columns} * 2;
  pulled.earlyItems = static_cast<int>(ceilDiv(bytesBetweenShots, std::max<int64_t>(rowBytes, 1)));
  if (!pulled.gathers)
    return pulled;

  const int peers = links.ranks - 1;
  int64_t mostPackets = 1;
  for (int distance = 1; distance <= peers; ++distance) {
    const auto &[source, rows] = call.pieces[(links.rank + distance) % links.ranks];
    const int64_t packets = rows.count * call.gathered.pitch / wideLanes;
    pulled.pieces[distance - 1] = {reinterpret_cast<const uint4 *>(source),
                                   reinterpret_cast<uint4 *>(rowAt(call.gathered, rows.begin)),
                                   packets};
    mostPackets = std::max(mostPackets, packets);
  }
  const int64_t rounds = ceilDiv(mostPackets, exchange::gatherPackets * plan::exchangeThreads);
  pulled.gatherItems =
      peers * static_cast<int>(ceilDiv(rounds, ceilDiv(rounds, plan::maxReduceItems / peers)));
  return pulled;
}

/// The rows of partial sums for the gradients of a kernel's norms.
class GradientSums {
public:
  explicit GradientSums(const DirectCall &call) : call(call) {}

  /// For which there is room.
  [[nodiscard]] int64_t mostItems() const {
    int64_t floats = 0;
    for (const ExchangeCall &each : call.exchanges)
      for (const plan::WeightOperand weight : {normGrad.norm, normGrad.normBias})
        floats += gradientOf(each, weight) ? (*each.launch)[normGrad.input].columns : 0;
    return std::clamp<int64_t>(plan::partialFloats / std::max<int64_t>(floats, 1), 1,
                               plan::maxReduceItems);
  }

  /// Lays each gradient's rows back to back.
  void place(exchange::Pulls &pulls, float *next) {
    for (const auto &[weight, field] :
         {std::pair{normGrad.norm, &RowWork::normSums}, {normGrad.normBias, &RowWork::biasSums}})
      for (int first = 0; first < pulls.count; ++first) {
        float *const gradient = gradientOf(call.exchanges[first], weight);
        if (gradient == nullptr || pulls.exchanges[first].work.*field != nullptr)
          continue;
        Sum &sum = sums[count++] = {{next, 0, gradient}, pulls.exchanges[first].work.columns};
        for (int index = first; index < pulls.count; ++index)
          if (Pulled &pulled = pulls.exchanges[index];
              gradientOf(call.exchanges[index], weight) == gradient) {
            pulled.work.*field = std::exchange(next, next + (pulled.reduceItems * sum.columns));
            sum.sum.count += pulled.reduceItems;
          }
      }
  }

  void addUp(cudaStream_t stream) const {
    for (const Sum &sum : std::span(sums).first(count))
      launchColumnSums({&sum.sum, 1}, sum.columns, stream);
  }

private:
  struct Sum {
    ColumnSum sum;
    int64_t columns = 0;
  };

  static float *gradientOf(const ExchangeCall &exchange, plan::WeightOperand weight) {
    return isGradient(exchange) && exchange.launch->rows > 0 ? exchange.launch->at(weight).gradient
                                                             : nullptr;
  }

  const DirectCall &call;
  std::array<Sum, size_t{2} * plan::maxExchanges> sums;
  size_t count = 0;
};

} // namespace

Exchanger::Exchanger(plan::DType dtype, bool hasStages) : dtype(dtype) {
  exchange::loadPullKernel(dtype);
  exchange::loadPushKernel(dtype);
  if (hasStages)
    persistent.emplace(dtype);
}

void Exchanger::launch(const DirectCall &call, const Room &room) const {
  const int mostBlocks = room.isShared ? room.sms : room.sms * blocksPerSm;
  if (call.isPushed) {
    if (call.exchanges.front().rows > 0)
      exchange::launchPush(dtype, pushOf(call, !room.isShared), mostBlocks, room.stream);
    return;
  }

  const TaskOrder order = orderTasks(call.products, call.stages, call.exchanges, call.links.rank);
  GradientSums sums(call);
  const int64_t mostItems = sums.mostItems();
  exchange::Pulls pulls{.links = call.links, .startsNext = !room.isShared};
  int items = 0;
  for (const ExchangeCall &each : call.exchanges) {
    Pulled &pulled = pulls.exchanges[pulls.count] =
        pulledOf(each, call.links, isGradient(each) ? mostItems : plan::maxReduceItems);
    pulled.endItem = items += pulled.reduceItems + pulled.gatherItems;
    pulled.after = order.exchanges[pulls.count++];
  }
  sums.place(pulls, room.partials);
  if (call.stages.empty())
    exchange::launchPulls(dtype, pulls, std::min(items, mostBlocks), room.stream);
  else
    persistent.value().launch(call, order, pulls, room.sms, room.stream);
  sums.addUp(room.stream);
}

} // namespace tpo::runtime::cuda
