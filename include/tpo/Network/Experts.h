// Dispatch and combine for a mixture of experts, forwarded as DeepEP does: a token crosses the
// network once for each other node that wants it, to the GPU with its sender's index, which passes
// it to each other GPU that wants it. Combine takes the same links backwards.
#pragma once

#include "tpo/Network/Model.h"

namespace tpo::network {

constexpr bool isForExperts(Op op) { return op == Op::Dispatch || op == Op::Combine; }

/// Throws `Error` unless the experts can be laid out on the group and chosen as `routing` says.
void validateRouting(const Routing &routing, const Group &group);

/// The bytes that leave a GPU.
Traffic expertTraffic(const Transfer &transfer);

/// The bytes that DeepEP divides by time. It counts a copy for every node and for every rank that a
/// token reaches, the one where it already is included.
Traffic deepEpTraffic(const Transfer &transfer);

/// One token in FP8, with an f32 scale for each 128 values.
constexpr int64_t fp8TokenBytes(int64_t hidden) { return hidden + (4 * ((hidden + 127) / 128)); }

} // namespace tpo::network
