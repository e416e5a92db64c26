#include "harness/Slice.h"

#include "cpu/Elements.h"

namespace tpo::harness {

void Slice::readRow(int64_t token, std::span<float> wholeRow) const {
  const runtime::cpu::Elements elements(dtype);
  const int64_t rowBytes = std::ssize(bytes) / rows.count;
  const std::byte *source = bytes.data() + ((token - rows.begin) * rowBytes);
  for (const plan::Range part : columns) {
    elements.load(source, wholeRow.subspan(part.begin, part.count));
    source += elements.bytes(part.count);
  }
}

HostMatrix assemble(const Output &output) {
  HostMatrix whole{output.back().rows.end(), output.back().columns.back().end(), {}};
  whole.values.resize(whole.rows * whole.columns);
  for (const Slice &slice : output)
    for (int64_t token = slice.rows.begin; token < slice.rows.end(); ++token)
      slice.readRow(token, std::span(whole.values).subspan(token * whole.columns, whole.columns));
  return whole;
}

} // namespace tpo::harness
