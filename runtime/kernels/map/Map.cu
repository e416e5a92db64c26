// Compiles a map when it is prepared, and launches it as the other row kernels are.
#include "device/cuda/Context.h"
#include "device/cuda/Packet.cuh"
#include "device/cuda/jit/Jit.h"
#include "kernels/map/cuda/MapSource.h"

namespace tpo::kernels {

using namespace runtime::cuda;

namespace {

void launchMap(const JitKernel &kernel, int64_t blocks, Queue queue, const MapCall &call) {
  check(launchFunction(kernel.handle, blocks, RowTiling::threads, 0, queue, &call,
                       /*startsEarly=*/kernel.architecture >= 90),
        "launch a map");
}

} // namespace

Launcher Map::prepare(Context &context, const Arguments &shapes) const {
  const std::string source = generateMapSource(shapes, RowTiling::threads);
  std::vector<int> present;
  for (int index = 0; index < std::ssize(operands); ++index)
    if (shapes.has({index}))
      present.push_back(index);

  return [this, &context, present, scalarKernel = loadJitKernel(source, "tpo_map_scalar"),
          wideKernel = loadJitKernel(source, "tpo_map_wide")](const Arguments &args) {
    MapCall call{};
    bool wide = true;
    for (size_t slot = 0; slot < present.size(); ++slot) {
      const Matrix &matrix = args.operands[present[slot]].matrix;
      const bool isVector = operands[present[slot]].isWeight();
      call.operands[slot] = {matrix.data, isVector ? 0 : matrix.pitch};
      wide = wide && (isVector ? isWide(matrix.data) : isWide(matrix));
    }
    const RowTiling tiling(args.rows, args[y[0]].columns / (wide ? wideLanes : 1));
    call.rowCount = args.rowCount;
    call.rows = tiling.rows;
    call.packetsPerRow = tiling.packetsPerRow;
    call.rowsPerBlock = tiling.rowsPerBlock;
    launchMap(wide ? wideKernel : scalarKernel, tiling.blocks(), context.queue, call);
  };
}

} // namespace tpo::kernels
