#include "bench/ranks/MirroredRank.h"

#include "bench/ranks/Region.h"
#include "device/cuda/CudaDevice.h"
#include "plan/Window.h"
#include "tpo/Simulator/Simulator.h"
#include "transport/mirror/MirrorTransport.h"

#include <cmath>

namespace tpo::bench {

using namespace runtime;

namespace {

std::shared_ptr<Group> createGroup(const plan::Plan &region,
                                   const MirroredRank::MakeTransport &makeTransport) {
  // How streams fall onto hardware queues moves a schedule's time by several percent, so the
  // schedules being compared all use the same ones.
  static std::weak_ptr<Device> shared;
  std::shared_ptr<Device> device = shared.lock();
  if (!device)
    shared = device = createCudaDevice(0);
  return std::make_shared<Group>(0, region.tp, device, makeTransport(device, region));
}

class NoLink final : public MirrorTransport {
public:
  using MirrorTransport::MirrorTransport;
  void send(int /*lane*/, std::span<const Message> /*messages*/) override {}
  void collective(int /*lane*/, plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                  std::span<const Message> /*messages*/) override {}
};

} // namespace

MirroredRank::MirroredRank(harness::Backend &backend, std::shared_ptr<const plan::Plan> plan,
                           const MakeTransport &makeTransport)
    : region(std::move(plan)), backend(backend), seeds(*region, 0),
      tensors(backend, *region, seeds, 0), group(createGroup(*region, makeTransport)),
      executable(region, group) {
  refillPeersRows();
}

void MirroredRank::refillPeersRows() {
  fillRandomly(backend, region->dtype, sharedArena().data(), region->sharedBytes);
}

void MirroredRank::prepare(std::vector<int64_t> lengths) {
  batch.lengths = std::move(lengths);
  batch.requireValidFor(*region);
  tensors.prepare(batch);
}

void MirroredRank::launch(int64_t tokens) { launch(tpo_batch_t{sizeof(tpo_batch_t), &tokens, 1}); }

void MirroredRank::launch(const tpo_batch_t &request) {
  const tpo_tensors_t view = tensors.view();
  const std::span<std::byte> saved = tensors.saved();
  Pass pass{request, view, backend.stream(), saved.data(), std::ssize(saved)};
  executable.run(pass);
  if (region->isTraining()) {
    const tpo_gradients_t gradients = tensors.gradients();
    pass.gradients = &gradients;
    executable.run(pass);
  }
}

harness::Slice MirroredRank::output(size_t index) const {
  const size_t results = harness::resultTensorsOf(*region).size();
  return index < results
             ? tensors.download(batch, index)
             : tensors.downloadGradient(harness::trainedParametersOf(*region)[index - results]);
}

void MirroredRank::requireFiniteOutputs() const {
  const std::vector<int> outputs = region->tensorsWith(plan::Tensor::Role::Output);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const harness::Slice slice = output(index);
    std::vector<float> row(slice.columns.back().end());
    // The first row is this rank's own, so it has been through every step.
    slice.readRow(slice.rows.begin, row);
    if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); }))
      throw Error(ErrorKind::Device, "output ", index, " of the timed layer is not finite");
  }
}

std::unique_ptr<MirroredRank> createComputeOnlyRank(harness::Backend &backend,
                                                    std::shared_ptr<const plan::Plan> serial) {
  return std::make_unique<MirroredRank>(
      backend, std::move(serial), [](const auto &device, const plan::Plan &region) {
        return std::make_unique<NoLink>(device, region.tp, region.sharedBytes);
      });
}

Json regionRow(const Cluster &cluster, const MirroredRanks &ranks, int64_t tokens,
               const std::map<std::string, Measurement> &times) {
  Json row = {{"tokens", tokens},
              {"compute_us", times.at("compute").micros},
              {"plain_compute_us", times.at("plain").micros}};
  for (const auto &[strategy, rank] : ranks) {
    const plan::Plan &region = *rank->region;
    Timing predicted;
    for (const plan::Function &function : region.functions) {
      const Timing pass =
          simulateFunction(cluster, region, function, plan::evenShards(tokens, region.tp));
      predicted.micros += pass.micros;
      predicted.computeMicros += pass.computeMicros;
      predicted.hostMicros += pass.hostMicros;
      predicted.transferMicros += pass.transferMicros;
    }
    row["measured_us"][strategy] = times.at(strategy).micros;
    row["predicted_us"][strategy] = predicted.micros;
    row["host_us"][strategy] = times.at(strategy).hostMicros;
    row["predicted_host_us"][strategy] = predicted.hostMicros;
    row["schedule"][strategy] = describeSchedule(region, tokens);
    if (strategy == "serial") {
      row["predicted_compute_us"] = predicted.computeMicros;
      row["transfer_us"] = predicted.transferMicros;
    }
  }
  return row;
}

} // namespace tpo::bench
