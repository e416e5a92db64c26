#include "executor/steps/DirectRunner.h"

#include "transport/PeerMemory.h"

#include <cstring>

namespace tpo::runtime {

using namespace plan;

void DirectRunner::run(const Binding &binding, const DirectKernel &kernel,
                       PreparedLaunches &launches) {
  bound = &binding;
  if (!group.device->isAsynchronous()) {
    for (const Exchange &exchange : kernel.exchanges)
      runOnHost(callOf(exchange, launches),
                exchange.launch == Exchange::none ? nullptr : &launches[exchange.launch].value());
    return;
  }

  for (size_t index = 0; index < kernel.exchanges.size(); ++index) {
    const Exchange &exchange = kernel.exchanges[index];
    exchanges[index] = callOf(exchange, launches);
    exchanges[index].stagesBefore = static_cast<int>(std::ranges::count_if(
        kernel.stages, [&](DirectKernel::Stage stage) { return stage.gemm < exchange.first(); }));
  }
  PeerMemory &peers = *group.transport->peerMemory();
  const DirectCall call{.links = peers.links(),
                        .exchanges = std::span(exchanges).first(kernel.exchanges.size()),
                        .isPushed = isPushed(binding, kernel),
                        .products = std::span(products).first(findStages(kernel)),
                        .adapters = adapters,
                        .stages = std::span(stages).first(kernel.stages.size()),
                        .spareSms = std::max(group.reservedSms, plan::leastSpareSms)};
  if (call.isPushed)
    peers.expectPushes(call.exchanges.front());
  peers.meet();
  kernels.direct(call);
  peers.meet();
}

DirectRunner::Addresses DirectRunner::locate(const Step &step) {
  const int source = std::get<Collective>(step.operation).source;
  const int64_t rowBytes = bound->rowBytes(source);
  const auto offsetOf = [&](int shard) {
    return bound->localBuffer(source).offsetBytes +
           (bound->firstRow(source, {step.rows.block, shard}) * rowBytes);
  };
  const auto shardSentTo = [&](int sender, int receiver) {
    if (step.rows.shard == Rows::allShards)
      return Rows::allShards;
    return step.rows.shard == Rows::receiverShard ? receiver : sender;
  };

  const size_t count = group.size - 1;
  std::array<Pull, maxDirectRanks> pulls;
  for (int distance = 1; distance < group.size; ++distance) {
    const int shard = shardSentTo(distance, 0);
    pulls[distance - 1] = {bound->peerRank(distance), offsetOf(shard),
                           bound->rowCount({step.rows.block, shard}) * rowBytes,
                           offsetOf(shardSentTo(0, distance))};
  }
  Addresses byDistance{};
  group.transport->peerMemory()->locate(std::span(pulls).first(count),
                                        std::span(byDistance).first(count));
  Addresses byRank{};
  byRank[group.rank] = group.transport->sharedArena().data() + offsetOf(shardSentTo(0, 0));
  for (size_t index = 0; index < count; ++index)
    byRank[pulls[index].peer] = byDistance[index];
  return byRank;
}

ExchangeCall DirectRunner::callOf(const Exchange &exchange, PreparedLaunches &launches) {
  const std::vector<Step> &steps = bound->variant.steps;
  const Rows block{steps[exchange.first()].rows.block};
  const auto blockOf = [&](int step) {
    const int buffer = std::get<Collective>(steps[step].operation).source;
    return operands.matrixAt({buffer}, bound->firstRow(buffer, block));
  };
  ExchangeCall call{.rows = bound->rowCount(block),
                    .firstMark = group.markOf(exchange.first()),
                    .lastMark = group.markOf(exchange.last())};

  if (exchange.launch != Exchange::none) {
    Arguments &arguments = launches[exchange.launch].value().arguments;
    operands.locate(steps[exchange.launch], arguments);
    call.launch = &arguments;
    call.partials[call.partialCount++] = arguments.operands.front().matrix;
  }
  if (exchange.scatter != Exchange::none) {
    call.scattered = blockOf(exchange.scatter);
    call.partialCount = group.size;
    const Addresses addresses = locate(steps[exchange.scatter]);
    for (int rank = 0; rank < group.size; ++rank)
      call.partials[rank] = {const_cast<std::byte *>(addresses[rank]), call.scattered.columns,
                             call.scattered.pitch};
  }
  if (exchange.gather != Exchange::none) {
    call.gathered = blockOf(exchange.gather);
    const Addresses addresses = locate(steps[exchange.gather]);
    int64_t row = 0;
    for (int rank = 0; rank < group.size; ++rank) {
      call.pieces[rank] = {addresses[rank], {row, bound->piece(block.block, rank).tokens.count}};
      row = call.pieces[rank].rows.end();
    }
  }
  if (exchange.copy != Exchange::none) {
    const int buffer = std::get<Launch>(steps[exchange.copy].operation).operands.back().buffer;
    call.kept = operands.matrixAt({buffer}, bound->firstRow(buffer, block));
  }
  return call;
}

// The loads are the GPU kernel's, with a barrier for each of its flags.
void DirectRunner::runOnHost(const ExchangeCall &call, PreparedLaunch *launch) {
  PeerMemory &peers = *group.transport->peerMemory();
  peers.meet();
  if (launch != nullptr && launch->arguments.rows > 0) {
    launch->arguments.partials = std::span(call.partials).first(call.partialCount);
    launch->launcher(launch->arguments);
  }
  peers.meet();
  if (call.gathered.columns == 0)
    return;
  const int64_t rowBytes = call.gathered.pitch * byteSize(bound->plan.dtype);
  for (int rank = 0; rank < group.size; ++rank)
    if (const auto &[source, rows] = call.pieces[rank]; rank != group.rank)
      std::memcpy(static_cast<std::byte *>(call.gathered.data) + (rows.begin * rowBytes), source,
                  rows.count * rowBytes);
  if (call.kept.columns > 0 && call.rows > 0)
    std::memcpy(call.kept.data, call.gathered.data, call.rows * rowBytes);
  peers.meet();
}

size_t DirectRunner::findStages(const DirectKernel &kernel) {
  const std::vector<Step> &steps = bound->variant.steps;
  for (size_t index = 0; index < kernel.stages.size(); ++index) {
    const DirectKernel::Stage stage = kernel.stages[index];
    stages[index] = {.product = stage.product,
                     .rows = operands.stageRows(steps[stage.gemm]),
                     .isTail = stage.isTail};
  }
  int count = 0;
  for (const DirectKernel::Stage stage : kernel.stages)
    if (stage.product == count) {
      adapters[count] = operands.adapterCallOf(steps[stage.gemm].operation);
      products[count++] = operands.productOf(gemmOf(steps[stage.gemm].operation),
                                             stage.activation == FusedGroup::noActivation
                                                 ? nullptr
                                                 : &steps[stage.activation].operation);
    }
  return count;
}

} // namespace tpo::runtime
