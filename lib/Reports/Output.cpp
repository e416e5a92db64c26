#include "tpo/Reports/Output.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace tpo {

void Table::print(llvm::raw_ostream &out) const {
  std::vector<std::string> titles;
  std::vector<size_t> widths;
  for (const auto &[index, column] : llvm::enumerate(columns)) {
    titles.push_back(column.title);
    size_t &width = widths.emplace_back(column.title.size());
    for (const std::vector<std::string> &row : rows)
      width = std::max(width, row[index].size());
  }

  const auto printRow = [&](const std::vector<std::string> &cells) {
    std::string line;
    llvm::raw_string_ostream stream(line);
    for (const auto &[cell, column, width] : llvm::zip_equal(cells, columns, widths))
      stream << "  "
             << (column.align == Align::Left ? llvm::left_justify(cell, width)
                                             : llvm::right_justify(cell, width));
    out << llvm::StringRef(line).rtrim() << "\n";
  };
  printRow(titles);
  llvm::for_each(rows, printRow);
}

std::string formatCount(int64_t count) { return llvm::formatv("{0:N}", count); }

std::string formatTime(double micros) {
  return micros < 1e4 ? llvm::formatv("{0:F0} us", micros).str()
                      : llvm::formatv("{0:F2} ms", micros / 1e3).str();
}

std::string formatLongTime(double micros) {
  return micros < 1e6 ? formatTime(micros) : llvm::formatv("{0:F2} s", micros / 1e6).str();
}

std::string formatShare(double fraction) {
  const std::string text = llvm::formatv("{0:P1}", fraction);
  return text == "-0.0%" ? "0.0%" : text;
}

std::string formatGain(double fraction) {
  const std::string text = formatShare(fraction);
  return fraction > 0 && text != "0.0%" ? "+" + text : text;
}

std::string formatBytes(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? llvm::formatv("{0:F1} MiB", mebibytes).str()
                          : llvm::formatv("{0:F2} GiB", mebibytes / 1024).str();
}

std::string formatBlocks(llvm::ArrayRef<int64_t> blocks) {
  return llvm::formatv("{0:$[:]}", llvm::make_range(blocks.begin(), blocks.end()));
}

llvm::json::Value jsonText(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

void printJsonObject(llvm::raw_ostream &out, llvm::json::Object object) {
  out << llvm::formatv("{0:2}\n", llvm::json::Value(std::move(object)));
}

} // namespace tpo
