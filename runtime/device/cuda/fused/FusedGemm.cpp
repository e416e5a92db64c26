#include "device/cuda/fused/FusedGemm.h"

#include "plan/Gemm.h"

namespace tpo::runtime::cuda {
namespace {

using fused::tileWidths;

/// For each width, the relative time of one step of a tile's depth; then of an epilogue. Only their
/// ratios matter, and those are the kernel's own. `tpo-bench fused` measures every width.
constexpr std::array<double, tileWidths.size()> stepCosts = {325, 373, 410, 491, 574, 665, 750};
constexpr double tileCost = 900;

using RowTiles = std::array<plan::Range, plan::Gemm::maxGroupSize>;

bool hasInKernelWaits(std::span<const GemmPart> parts) {
  return std::ranges::any_of(parts, [](const GemmPart &part) { return part.wait.address; });
}

RowTiles rowTilesOf(std::span<const GemmPart> parts) {
  RowTiles rows;
  std::ranges::transform(parts, rows.begin(), &GemmPart::rows);
  RowTiles tiles;
  for (size_t index = 0; index < parts.size(); ++index)
    tiles[index] =
        plan::rowTilesOf(std::span(rows).first(parts.size()), index, hasInKernelWaits(parts));
  return tiles;
}

} // namespace

std::unique_ptr<FusedGemm> FusedGemm::create(plan::DType dtype) {
  if (!isHopper())
    return nullptr;
  return std::make_unique<FusedGemm>(dtype);
}

FusedGemm::FusedGemm(plan::DType dtype) : launcher(dtype) {
  for (size_t index = 0; index < kernels.size(); ++index)
    kernels[index] = fused::Launcher::load(dtype == plan::DType::F16 ? fused::f16Kernel(index)
                                                                     : fused::bf16Kernel(index));
}

size_t FusedGemm::chooseWidth(const GemmCall &call, std::span<const GemmPart> parts, int sms) {
  const auto steps = static_cast<double>(ceilDiv(call.input.columns, fused::stepDepth));
  std::array<int64_t, tileWidths.size()> across{};
  std::array<double, tileWidths.size()> costs{};
  for (size_t index = 0; index < costs.size(); ++index) {
    across[index] = ceilDiv(call.output.columns, tileWidths[index]);
    const int64_t waves = ceilDiv(ceilDiv(call.rows, fused::tileRows) * across[index], sms / 2);
    costs[index] = static_cast<double>(waves) * ((steps * stepCosts[index]) + tileCost);
  }
  std::array<int64_t, plan::Gemm::maxGroupSize> counts{};
  std::ranges::transform(rowTilesOf(parts), counts.begin(), &plan::Range::count);
  return plan::chooseTileWidth(costs, across, std::span(counts).first(parts.size()), sms / 2,
                               hasInKernelWaits(parts));
}

uint32_t FusedGemm::launch(const GemmCall &call, std::span<const GemmPart> parts, int sms,
                           size_t widthIndex, cudaStream_t stream,
                           const uint32_t *abortFlag) const {
  const int width = tileWidths[widthIndex];
  const int64_t depth = call.input.columns;
  const int64_t columns = call.output.columns;
  fused::Parameters parameters{.input = launcher.describeInput(call),
                               .weight = launcher.describeWeight(call, columns, width / 2),
                               .output = launcher.describeOutput(call),
                               .bias = call.bias,
                               .columns = static_cast<int>(columns),
                               .columnTiles = static_cast<int>(ceilDiv(columns, width)),
                               .depthSteps = static_cast<int>(ceilDiv(depth, fused::stepDepth)),
                               .segmentCount = static_cast<int>(parts.size()),
                               .abortFlag = abortFlag};
  const RowTiles rowTiles = rowTilesOf(parts);
  for (size_t index = 0; index < parts.size(); ++index) {
    const plan::Range tiles = rowTiles[index];
    parameters.segments[index] = {static_cast<int>(tiles.begin), static_cast<int>(tiles.count),
                                  parts[index].wait.address, parts[index].wait.value,
                                  parts[index].done};
  }

  // No more pairs than the waves need, which leaves whole SMs to the other lanes.
  const int64_t tiles =
      std::max<int64_t>(ceilDiv(call.rows, fused::tileRows) * parameters.columnTiles, 1);
  const int64_t pairs = ceilDiv(tiles, ceilDiv(tiles, sms / 2));
  fused::Launcher::launch(kernels[widthIndex], pairs, &parameters, stream);
  return static_cast<uint32_t>(2 * pairs * fused::mathWarps);
}

} // namespace tpo::runtime::cuda
