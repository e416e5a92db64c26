#include "tpo/Network/Units.h"

#include "support/Error.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <optional>

namespace tpo::network {
namespace {

/// "2.5 Gbit/s" is 2.5, a power of 3 and the unit "bit/s".
struct Quantity {
  double number = 0;
  int power = 0;
  bool isBinary = false;
  bool hasUpperCasePrefix = false;
  std::string_view unit;

  [[nodiscard]] double value() const { return number * std::pow(isBinary ? 1024 : 1000, power); }
};

std::string lowerCase(std::string_view text) {
  std::string lower(text);
  for (char &letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::optional<Quantity> readQuantity(std::string_view text) {
  text = trim(text);
  Quantity quantity;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), quantity.number);
  if (error != std::errc() || !std::isfinite(quantity.number))
    return std::nullopt;
  std::string_view unit = trim(text.substr(end - text.data()));
  const size_t prefix = std::string_view("kmgt").find(lowerCase(unit.substr(0, 1)));
  if (!unit.empty() && prefix != std::string_view::npos) {
    quantity.power = static_cast<int>(prefix) + 1;
    quantity.hasUpperCasePrefix = std::isupper(unit.front());
    quantity.isBinary = unit.substr(1).starts_with('i');
    unit.remove_prefix(quantity.isBinary ? 2 : 1);
  }
  quantity.unit = unit;
  return quantity;
}

/// How many of the unit make a byte, if its spelling leaves no doubt.
std::optional<int> unitsPerByte(const Quantity &rate) {
  std::string_view unit = rate.unit;
  const bool isAbbreviated = unit.ends_with("ps");
  if (!isAbbreviated && !unit.ends_with("/s") && !unit.ends_with("/sec"))
    return std::nullopt;
  unit.remove_suffix(unit.ends_with("/sec") ? 4 : 2);
  const std::string word = lowerCase(unit);
  // People who write all in lower case mean bits by "gbps", and either by "gb/s".
  if (word == "bit" || word == "bits" ||
      (unit == "b" && (isAbbreviated || rate.hasUpperCasePrefix)))
    return 8;
  if (word == "byte" || word == "bytes" || unit == "B")
    return 1;
  return std::nullopt;
}

template <typename... Pieces>
[[noreturn]] void refuseValue(std::string_view what, std::string_view text,
                              const Pieces &...pieces) {
  throw Error(ErrorKind::InvalidArgument, what, " cannot be '", text, "'", pieces...);
}

} // namespace

double parseRate(std::string_view text, std::string_view what) {
  const std::optional<Quantity> rate = readQuantity(text);
  if (!rate)
    refuseValue(what, text, "; give a number and a unit, such as 2.5Gbit/s or 50GB/s");
  const std::optional<int> perByte = unitsPerByte(*rate);
  if (!perByte)
    refuseValue(what, text, ", which has no unit that tells bits from bytes",
                "; use Gbit/s, Gbps or Gb/s for bits, and GB/s or GiB/s for bytes");
  const double gigabytesPerSecond = rate->value() / *perByte / 1e9;
  if (gigabytesPerSecond < 1e-6 || gigabytesPerSecond > 1e6)
    refuseValue(what, text, "; give a rate from 1 kB/s to 1000 TB/s");
  return gigabytesPerSecond;
}

double parseBytes(std::string_view text, std::string_view what) {
  std::optional<Quantity> size = readQuantity(text);
  const bool isInBytes =
      size && (size->unit.empty() || size->unit == "B" ||
               (size->unit == "b" && size->isBinary && !size->hasUpperCasePrefix));
  if (!isInBytes)
    refuseValue(what, text, "; give a size in bytes, such as 256MiB, 1GB or 4096");
  size->isBinary |= size->unit.empty();
  if (size->value() < 1 || size->value() > 1e15)
    refuseValue(what, text, "; give a size from 1 B to 1000 TB");
  return std::round(size->value());
}

std::string formatFigure(double value) {
  const int decimals = value > 0 ? 2 - static_cast<int>(std::floor(std::log10(value * 1.0005))) : 0;
  return concat(std::fixed, std::setprecision(std::max(decimals, 0)), value);
}

std::string formatRate(double gigabytesPerSecond) {
  return formatFigure(gigabytesPerSecond) + " GB/s (" + formatFigure(gigabytesPerSecond * 8) +
         " Gbit/s)";
}

std::string formatDecimalBytes(double bytes) {
  for (const char *unit : {" B", " kB", " MB", " GB"}) {
    if (bytes < 999.5)
      return formatFigure(bytes) + unit;
    bytes /= 1000;
  }
  return formatFigure(bytes) + " TB";
}

} // namespace tpo::network
