#include "harness/Slice.h"

#include "device/cpu/Elements.h"

namespace tpo::harness {

void Slice::readRow(int64_t token, std::span<float> wholeRow) const {
  const runtime::cpu::Elements elements(dtype);
  const int64_t rowBytes = std::ssize(bytes) / rows.count;
  const std::byte *source = bytes.data() + ((token - rows.begin) * rowBytes);
  for (const plan::Range part : columns) {
    if (dtype == plan::DType::I32)
      std::copy_n(reinterpret_cast<const int32_t *>(source), part.count, &wholeRow[part.begin]);
    else
      elements.load(source, wholeRow.subspan(part.begin, part.count));
    source += elements.bytes(part.count);
  }
}

HostMatrix assemble(const Output &output) {
  HostMatrix whole{output.back().rows.end(), output.back().columns.back().end(), {}};
  whole.values.resize(whole.rows * whole.columns);
  assemble(output, {0, whole.rows}, whole.values);
  return whole;
}

void assemble(const Output &output, plan::Range rows, std::span<float> values) {
  const int64_t columns = output.back().columns.back().end();
  for (const Slice &slice : output)
    for (int64_t row = std::max(rows.begin, slice.rows.begin);
         row < std::min(rows.end(), slice.rows.end()); ++row)
      slice.readRow(row, values.subspan((row - rows.begin) * columns, columns));
}

} // namespace tpo::harness
