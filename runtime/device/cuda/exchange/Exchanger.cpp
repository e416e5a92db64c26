#include "device/cuda/exchange/Exchanger.h"

#include "device/cuda/ColumnSums.h"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

using exchange::Pulled;
using exchange::RowWork;

/// Of the kernels with no GEMM, whose registers allow that many.
constexpr int blocksPerSm = 4;
/// What NVLink moves during a norm and a round of flags.
constexpr int64_t bytesBetweenShots = int64_t{3} << 20;
/// They fill the link, and leave half of the blocks to begin the next exchange.
constexpr int mostGatherItems = 64;

std::byte *rowAt(const Matrix &matrix, int64_t row) {
  return static_cast<std::byte *>(matrix.data) + (row * matrix.pitch * 2);
}

exchange::Push pushOf(const DirectCall &call, bool startsNext) {
  const ExchangeCall &only = call.exchanges.front();
  const int ranks = call.links.ranks;
  exchange::Push push{.links = call.links,
                      .startsNext = startsNext,
                      .work = exchange::rowWorkOf(*only.launch),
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

/// With as many reduce items as take no more turns than `most` would.
void dealRows(Pulled &pulled, int64_t most) {
  if (pulled.rows > 0)
    pulled.reduceItems = static_cast<int>(ceilDiv(pulled.rows, ceilDiv(pulled.rows, most)));
}

void dealPieces(const ExchangeCall &call, const PeerLinks &links, Pulled &pulled) {
  const bool isKept = call.kept.columns > 0;
  pulled.pieceCount = links.ranks - (isKept ? 0 : 1);
  int64_t mostPackets = 1;
  for (int distance = 1; distance <= pulled.pieceCount; ++distance) {
    const ExchangeCall::Piece &piece = call.pieces[(links.rank + distance) % links.ranks];
    const auto in = [&](const Matrix &matrix, bool isWanted) {
      return isWanted ? reinterpret_cast<uint4 *>(rowAt(matrix, piece.rows.begin)) : nullptr;
    };
    const int64_t packets = piece.rows.count * call.gathered.pitch / wideLanes;
    pulled.pieces[distance - 1] = {reinterpret_cast<const uint4 *>(piece.source),
                                   in(call.gathered, distance < links.ranks), in(call.kept, isKept),
                                   packets};
    mostPackets = std::max(mostPackets, packets);
  }
  const int64_t rounds = ceilDiv(mostPackets, exchange::gatherPackets * plan::exchangeThreads);
  pulled.gatherItems =
      pulled.pieceCount *
      static_cast<int>(ceilDiv(rounds, ceilDiv(rounds, mostGatherItems / pulled.pieceCount)));
}

Pulled pulledOf(const ExchangeCall &call, const PeerLinks &links) {
  Pulled pulled{.partialCount = call.partialCount,
                .partialPitch = call.partials.front().pitch,
                .firstMark = call.firstMark,
                .lastMark = call.lastMark};
  if (call.launch != nullptr) {
    pulled.work = exchange::rowWorkOf(*call.launch);
    pulled.rows = static_cast<int>(call.launch->rows);
  }
  std::ranges::transform(call.partials, pulled.partials, [](const Matrix &matrix) {
    return static_cast<const uint16_t *>(matrix.data);
  });
  dealRows(pulled, plan::maxReduceItems);
  const int64_t rowBytes = (call.partialCount - 1) * int64_t{pulled.work.columns} * 2;
  pulled.earlyItems = static_cast<int>(ceilDiv(bytesBetweenShots, std::max<int64_t>(rowBytes, 1)));
  if (call.gathered.columns > 0)
    dealPieces(call, links, pulled);
  return pulled;
}

/// The rows of partial sums for the gradients of a kernel's norms.
class GradientSums {
public:
  /// Puts them in place of the gradients, each gradient's rows back to back from `next` on.
  GradientSums(std::span<Pulled> exchanges, float *next) {
    fit(exchanges);
    for (const auto field : fields) {
      std::array<float *, plan::maxExchanges> gradients{};
      for (size_t index = 0; index < exchanges.size(); ++index)
        gradients[index] = exchanges[index].work.*field;
      for (size_t first = 0; first < exchanges.size(); ++first) {
        if (gradients[first] == nullptr)
          continue;
        Sum &sum = sums[count++] = {{next, 0, gradients[first]}, exchanges[first].work.columns};
        for (size_t index = first; index < exchanges.size(); ++index)
          if (Pulled &pulled = exchanges[index]; gradients[index] == sum.sum.gradient) {
            pulled.work.*field = std::exchange(next, next + (pulled.reduceItems * sum.columns));
            sum.sum.count += pulled.reduceItems;
            gradients[index] = nullptr;
          }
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

  static constexpr std::array fields{&RowWork::normSums, &RowWork::biasSums};

  /// The count of items decides the order of the sums, so it does not follow the GPU.
  static void fit(std::span<Pulled> exchanges) {
    const auto floatsWith = [&](int64_t mostItems) {
      int64_t floats = 0;
      for (Pulled &pulled : exchanges)
        for (const auto field : fields)
          if (pulled.work.*field != nullptr) {
            dealRows(pulled, mostItems);
            floats += int64_t{pulled.reduceItems} * pulled.work.columns;
          }
      return floats;
    };
    static_assert(std::ssize(fields) * plan::maxExchanges * plan::maxExchangedColumns <=
                  plan::exchangeFloats);
    for (int64_t most = plan::maxReduceItems; floatsWith(most) > plan::exchangeFloats;)
      most = most * 3 / 4;
  }

  std::array<Sum, fields.size() * plan::maxExchanges> sums;
  size_t count = 0;
};

} // namespace

Exchanger::Exchanger(plan::DType dtype, bool hasStages, bool hasGradients) : dtype(dtype) {
  exchange::loadPullKernel(dtype);
  exchange::loadPushKernel(dtype);
  if (hasStages)
    persistent.emplace(dtype);
  if (hasGradients)
    partials.reserve(plan::exchangeFloats * floatBytes);
}

void Exchanger::launch(const DirectCall &call, const Room &room) const {
  const int mostBlocks = room.isShared ? room.sms : room.sms * blocksPerSm;
  if (call.isPushed) {
    if (call.exchanges.front().rows > 0)
      exchange::launchPush(dtype, pushOf(call, !room.isShared), mostBlocks, room.stream);
    return;
  }

  exchange::Pulls pulls{.links = call.links, .startsNext = !room.isShared};
  for (const ExchangeCall &each : call.exchanges)
    pulls.exchanges[pulls.count++] = pulledOf(each, call.links);
  const std::span exchanges = std::span(pulls.exchanges).first(pulls.count);
  const GradientSums sums(exchanges, partials.data<float>());
  const TaskOrder order =
      orderTasks(call.products, call.stages, call.exchanges, call.links.rank, call.adapters);
  int items = 0;
  for (size_t index = 0; index < exchanges.size(); ++index) {
    exchanges[index].endItem = items += exchanges[index].reduceItems + exchanges[index].gatherItems;
    exchanges[index].after = order.exchanges[index];
  }
  if (call.stages.empty())
    exchange::launchPulls(dtype, pulls, std::min(items, mostBlocks), room.stream);
  else
    persistent.value().launch(call, order, pulls, room.sms, room.stream);
  sums.addUp(room.stream);
}

} // namespace tpo::runtime::cuda
