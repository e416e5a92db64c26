// How commands print: tables with units for a person, or one JSON object.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"

#include <string>
#include <vector>

namespace tpo {

/// Text in aligned columns.
class Table {
public:
  enum class Align { Left, Right };

  struct Column {
    std::string title;
    Align align = Align::Right;
  };

  explicit Table(std::vector<Column> columns) : columns(std::move(columns)) {}

  void addRow(std::vector<std::string> cells) { rows.push_back(std::move(cells)); }
  void print(llvm::raw_ostream &out) const;

private:
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

/// "16,384"
std::string formatCount(int64_t count);
/// "679 us" or "12.34 ms"
std::string formatTime(double micros);
/// As `formatTime`, and from a second up "19.31 s"
std::string formatLongTime(double micros);
/// "7.1%", and with its sign "+7.1%"
std::string formatShare(double fraction);
std::string formatGain(double fraction);
/// "84.0 MiB" or "7.27 GiB"
std::string formatBytes(int64_t bytes);
/// "1:3:3:1"
std::string formatBlocks(llvm::ArrayRef<int64_t> blocks);

/// Text that a user supplied, such as a path, which need not be UTF-8.
llvm::json::Value jsonText(llvm::StringRef text);
void printJsonObject(llvm::raw_ostream &out, llvm::json::Object object);

} // namespace tpo
