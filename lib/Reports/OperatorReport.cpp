#include "tpo/Reports/OperatorReport.h"

#include "tpo/Reports/Output.h"

namespace tpo {

llvm::json::Object operatorToJson(const advisor::OperatorTimes &times) {
  llvm::json::Object overlapped;
  llvm::json::Object ranges;
  for (const auto &[name, micros, worst] :
       llvm::zip_equal(advisor::methodNames, times.overlappedMicros, times.worstMicros)) {
    if (micros)
      overlapped[name] = *micros;
    if (micros && worst)
      ranges[name] = llvm::json::Array{*micros, *worst};
  }
  return llvm::json::Object{{"gemm_us", times.gemmMicros},
                            {"unoverlapped_us", times.unoverlappedMicros},
                            {"overlapped_us", std::move(overlapped)},
                            {"overlapped_us_range", std::move(ranges)}};
}

void printOperator(llvm::raw_ostream &out, const advisor::OperatorTimes &times) {
  out << "With no overlap it takes " << formatTime(times.unoverlappedMicros)
      << ", of which the GEMM takes " << formatTime(times.gemmMicros) << " (simulated).\n\n";
  const auto gainAt = [&](double micros) {
    return formatGain((times.unoverlappedMicros / micros) - 1);
  };
  Table table({{"overlap", Table::Align::Left}, {"time"}, {"gain"}});
  for (const auto &[name, micros, worst] :
       llvm::zip_equal(advisor::methodNames, times.overlappedMicros, times.worstMicros)) {
    if (!micros)
      table.addRow({name, "not available", ""});
    else if (worst)
      table.addRow({name, formatTime(*micros) + " to " + formatTime(*worst),
                    gainAt(*micros) + " to " + gainAt(*worst)});
    else
      table.addRow({name, formatTime(*micros), gainAt(*micros)});
  }
  table.print(out);
  if (llvm::any_of(times.worstMicros, [](const auto &worst) { return worst.has_value(); }))
    out << "  A range runs from what the library's authors measure to what its users have.\n";
}

} // namespace tpo
