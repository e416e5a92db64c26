// The largest plan that this build accepts. Each limit is far above real use, and together they
// keep all arithmetic on a plan within int64: the largest buffer has 2^7 slots of 2^24 rows of
// 2^24 elements of 4 bytes, which is 2^57 bytes.
#pragma once

#include <cstdint>

namespace tpo::plan::limits {

/// The runs of rows that one launch of a kernel takes.
constexpr int runs = 32;
constexpr int64_t fileBytes = int64_t{64} << 20;
/// The format itself nests 10 deep.
constexpr int nesting = 32;
constexpr int64_t jsonValues = int64_t{1} << 23;
constexpr int64_t nameBytes = 1024;

constexpr int64_t tokens = int64_t{1} << 24;
/// Of one extent, and of all the parts of a shape together.
constexpr int64_t width = int64_t{1} << 24;
/// Of an arena, of all saved tensors together, and of all weights together.
constexpr int64_t memoryBytes = int64_t{1} << 50;

constexpr int64_t parts = 64;
constexpr int64_t functions = 1024;
constexpr int64_t variants = 256;
/// Of one variant.
constexpr int64_t steps = 16384;
constexpr int64_t buffers = 1024;
constexpr int64_t blocks = 256;
constexpr int64_t blockShare = int64_t{1} << 24;
/// Of one fused group: its members, and its spare SMs, which are under half of an H100.
constexpr int groupSize = 16;
constexpr int64_t spareSms = 64;
/// Of one function, and likewise its weights.
constexpr int64_t arguments = 1024;
/// Of the plan's tensors, weights, reference nodes and each pass's calls, each.
constexpr int64_t listLength = 65536;

} // namespace tpo::plan::limits
