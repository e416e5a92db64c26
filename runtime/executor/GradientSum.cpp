#include "executor/GradientSum.h"
#include "support/Arithmetic.h"

namespace tpo::runtime {

using namespace plan;

namespace {

/// What a device takes in one batch.
constexpr size_t copiesPerBatch = maxRanks;

} // namespace

GradientSum::GradientSum(const Plan &plan, Group &group, Kernels &kernels)
    : plan(plan), group(group), kernels(kernels), partsByHolders(summedPartsOn(plan, group.rank)) {
  copies.reserve(copiesPerBatch);
  messages.reserve(group.size);
  addends.reserve(group.size);
}

void GradientSum::keepOneCopy(float *const *gradients) {
  kernels.useLane(computeLane, /*isBesideGroup=*/false);
  for (const SummedParts &parts : partsByHolders)
    if (group.rank % parts.holders != 0)
      for (const GradientSlice &slice : parts.slices)
        kernels.zero(gradients[slice.weight] + slice.floats.begin, slice.floats.count * floatBytes);
}

void GradientSum::sum(float *const *gradients, std::span<std::byte> scratch) {
  kernels.useLane(computeLane, /*isBesideGroup=*/false);
  auto *packed = reinterpret_cast<float *>(scratch.data());
  for (const SummedParts &parts : partsByHolders) {
    const int64_t room = std::min(std::ssize(scratch), plan.sharedBytes / (parts.holders - 1));
    const int64_t slotBytes = room - (room % bufferAlignmentBytes);
    for (Range chunk; chunk.end() < parts.floats;) {
      chunk = {chunk.end(), std::min(slotBytes / floatBytes, parts.floats - chunk.end())};
      move(Direction::Pack, parts, chunk, gradients, packed);
      exchange(parts.holders, packed, chunk.count, slotBytes);
      move(Direction::Unpack, parts, chunk, gradients, packed);
    }
  }
}

void GradientSum::move(Direction direction, const SummedParts &parts, Range chunk,
                       float *const *gradients, float *packed) {
  const auto flush = [&] {
    group.device->copy(computeLane, copies);
    copies.clear();
  };
  copies.clear();
  Range place;
  for (const GradientSlice &slice : parts.slices) {
    place = {place.end(), slice.floats.count};
    const int64_t begin = std::max(place.begin, chunk.begin);
    const int64_t bytes = (std::min(place.end(), chunk.end()) - begin) * floatBytes;
    if (bytes <= 0)
      continue;
    float *inGradient = gradients[slice.weight] + slice.floats.begin + (begin - place.begin);
    float *inChunk = packed + (begin - chunk.begin);
    if (copies.size() == copiesPerBatch)
      flush();
    copies.push_back(direction == Direction::Pack ? ByteCopy{inChunk, inGradient, bytes}
                                                  : ByteCopy{inGradient, inChunk, bytes});
  }
  flush();
}

void GradientSum::exchange(int holders, float *packed, int64_t floats, int64_t slotBytes) {
  // A holder has one slot for each of the others, as in an inbox.
  const auto slotOffset = [&](int sender, int receiver) {
    return (((sender - receiver + holders) % holders) - 1) * slotBytes;
  };
  const int rank = group.rank;
  messages.clear();
  for (int distance = 1; distance < group.size; ++distance) {
    Message &message = messages.emplace_back(Message{(rank + distance) % group.size});
    if (message.receiver / holders == rank / holders) {
      message.source = reinterpret_cast<const std::byte *>(packed);
      message.offsetBytes = slotOffset(rank, message.receiver);
      message.bytes = floats * floatBytes;
    }
    if (const int sender = (rank + group.size - distance) % group.size;
        sender / holders == rank / holders) {
      message.arrivalOffsetBytes = slotOffset(sender, rank);
      message.arrivalBytes = floats * floatBytes;
    }
  }
  group.serialTransport().collective(computeLane, CollectiveKind::AllReduce, floats * floatBytes,
                                     messages);

  const std::byte *slots = group.transport->sharedArena().data();
  const int first = rank - (rank % holders);
  addends.clear();
  for (int holder = first; holder < first + holders; ++holder)
    addends.push_back(holder == rank
                          ? packed
                          : reinterpret_cast<const float *>(slots + slotOffset(holder, rank)));
  kernels.sumFloats(addends, packed, floats);
}

} // namespace tpo::runtime
