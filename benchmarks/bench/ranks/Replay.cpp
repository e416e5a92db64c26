#include "bench/ranks/Replay.h"

#include "api/Handles.h"
#include "api/Status.h"
#include "device/cuda/CudaDevice.h"
#include "plan/Window.h"
#include "plan/flow/Flow.h"
#include "plan/fusion/Direct.h"
#include "transport/mirror/MirrorTransport.h"

#include <cstring>
#include <future>
#include <numeric>

namespace tpo::bench {

using namespace runtime;

namespace {

/// As a whole tensor.
harness::Slice standingAlone(harness::Slice slice) {
  int64_t columns = 0;
  for (const plan::Range part : slice.columns)
    columns += part.count;
  slice.rows.begin = 0;
  slice.columns = {{0, columns}};
  return slice;
}

double requireSliceClose(const harness::Slice &found, const harness::Slice &expected,
                         plan::DType dtype, const std::string &what) {
  if (expected.bytes.empty())
    return 0;
  const harness::Slice slice = standingAlone(found);
  const harness::Comparison comparison =
      harness::compare({&slice, 1}, harness::assemble({standingAlone(expected)}));
  if (!comparison.passes(dtype))
    throw Error(ErrorKind::Device, what, " is off by ", comparison.relativeError, ", and its row ",
                comparison.worstRow, " by ", comparison.rowError);
  return comparison.relativeError;
}

bool hasDirectKernels(const plan::Plan &plan, int64_t tokens) {
  const plan::Plan &program = programFor(plan, tokens);
  return std::ranges::any_of(program.functions, [&](const plan::Function &function) {
    return isDirect(program, function.variants[function.variantIndexFor(tokens)]);
  });
}

/// cuDNN's attention gradient adds in no set order.
bool isRepeatable(const plan::Plan &plan) {
  return !plan.isTraining() || plan.isDeterministic ||
         std::ranges::all_of(plan.functions, &plan::Function::isRowWise);
}

} // namespace

RankResults runAllRanks(harness::Session &session, const plan::Plan &plan,
                        const std::vector<int64_t> &lengths) {
  RankResults results;
  session.zeroGradients();
  for (harness::Output &output : session.accumulate({lengths})) {
    results.first.push_back(std::move(output.front()));
    std::move(output.begin() + 1, output.end(), std::back_inserter(results.others));
  }
  for (const harness::Parameter &parameter : harness::trainedParametersOf(plan))
    results.first.push_back(session.gradientOn(0, parameter));
  return results;
}

double requireClose(const RankResults &found, const RankResults &expected, plan::DType dtype,
                    const std::string &what) {
  std::vector<std::future<double>> errors;
  const auto start = [&](std::span<const harness::Slice> slices,
                         std::span<const harness::Slice> right, const char *whose) {
    for (size_t index = 0; index < slices.size(); ++index)
      errors.push_back(std::async(std::launch::async, requireSliceClose, std::cref(slices[index]),
                                  std::cref(right[index]), dtype,
                                  concat(what, ": slice ", index, " of ", whose)));
  };
  start(found.first, expected.first, "rank 0");
  start(found.others, expected.others, "the other ranks");
  double worst = 0;
  for (std::future<double> &error : errors)
    worst = std::max(worst, error.get());
  return worst;
}

int64_t collectiveBytesOf(const plan::Plan &plan, int64_t tokens) {
  int64_t columns = 0;
  for (const plan::Tensor &tensor : plan.tensors)
    if (tensor.role == plan::Tensor::Role::Input)
      columns = std::max(columns, tensor.shape.columnsOn(0, plan.tp));
  return (plan.tp - 1) * plan::evenShare(tokens, plan.tp, 0).count * columns * byteSize(plan.dtype);
}

Replay::Replay(harness::Backend &backend, int64_t storeBytes) : backend(backend) {
  const auto device = createCudaDevice(0);
  recording.incoming = {device->allocateHost(storeBytes), storeBytes};
  recording.outgoing = {device->allocateHost(storeBytes), storeBytes};
  outbox = device->allocateHost(storeBytes);
}

void Replay::load(std::shared_ptr<const plan::Plan> plan) {
  rank.reset();
  session.reset();
  const auto createGroup = [this](const tpo_group_options_t *options, tpo_group_t **group) {
    return guarded([&] {
      auto connected = connectGroup(*options, [] { return createCudaDevice(0); });
      *group = new tpo_group_t{
          std::make_shared<Group>(options->rank, options->size, connected.device,
                                  recordMessages(std::move(connected.transport), connected.device,
                                                 options->rank, recording))};
    });
  };
  session = std::make_unique<harness::Session>(
      plan, harness::SessionOptions{.device = TPO_DEVICE_CUDA, .createGroup = createGroup});
  rank = std::make_unique<MirroredRank>(
      backend, std::move(plan), [&](const auto &device, const plan::Plan &own) {
        return std::make_unique<ReplayTransport>(device, own.tp, own.sharedBytes, recording,
                                                 outbox.get());
      });
}

RankResults Replay::replay(const std::vector<int64_t> &lengths, size_t count) {
  std::memset(outbox.get(), nanByte, recording.outgoing.usedBytes);
  backend.fillWithNaN(rank->sharedArena().data(), rank->region->sharedBytes);
  rank->zeroGradients();
  rank->prepare(lengths);
  rank->launch();
  RankResults results;
  for (size_t index = 0; index < count; ++index)
    results.first.push_back(rank->output(index));
  return results;
}

RankResults Replay::verify(const std::vector<int64_t> &lengths, const std::string &what) {
  const plan::Plan &plan = *rank->region;
  recording.clear();
  RankResults recorded = runAllRanks(*session, plan, lengths);
  const RankResults replayed = replay(lengths, recorded.first.size());
  // The recorded run takes an exchange's steps one by one, and so rounds otherwise. No rows go out,
  // since the peers would have fetched them.
  const bool isDirect = hasDirectKernels(plan, std::reduce(lengths.begin(), lengths.end()));
  if (isDirect || !isRepeatable(plan))
    requireClose(replayed, recorded, plan.dtype, what + ", replayed");
  if (!isRepeatable(plan))
    return recorded;
  if (isDirect && replay(lengths, recorded.first.size()) != replayed)
    throw Error(ErrorKind::Device, what, ": two replays differ");
  if (!isDirect && replayed.first != recorded.first)
    throw Error(ErrorKind::Device, what, ": the replay differs from the run of all ranks");
  if (!isDirect &&
      std::memcmp(outbox.get(), recording.outgoing.data.get(), recording.outgoing.usedBytes) != 0)
    throw Error(ErrorKind::Device, what,
                ": the replay sent other rows than the run of all ranks did");
  return recorded;
}

} // namespace tpo::bench
