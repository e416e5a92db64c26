#include "device/cpu/Context.h"
#include "kernels/copy/Copy.h"

#include <cstring>

namespace tpo::kernels {

Launcher Copy::prepare(cpu::Context & /*context*/, const Arguments &shapes) const {
  return [this, elements = cpu::Elements(shapes.at(input).element)](const Arguments &args) {
    cpu::forEachRow(args.runs, [&](const RowRun &row) {
      std::memmove(elements.at(args[output], row.outputRow), elements.at(args[input], row.inputRow),
                   elements.bytes(args[input].columns));
    });
  };
}

} // namespace tpo::kernels
