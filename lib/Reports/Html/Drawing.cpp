#include "Drawing.h"

#include "support/Error.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace tpo::html {

std::vector<double> Scale::ticks(int count) const {
  const double rough = (most - least) / count;
  double step = std::pow(10, std::floor(std::log10(rough)));
  for (const double factor : {2.0, 2.5, 2.0})
    if (step < rough)
      step *= factor;
  std::vector<double> values;
  for (auto index = static_cast<int64_t>(std::ceil(least / step));
       static_cast<double>(index) * step <= most; ++index)
    values.push_back(static_cast<double>(index) * step);
  return values;
}

Markup drawing(Point size, const std::string &label, const Markup &shapes) {
  return element(
      "svg",
      {{"viewBox", concat("0 0 ", size.x, ' ', size.y)}, {"role", "img"}, {"aria-label", label}},
      shapes);
}

Markup box(Point corner, Point size, const std::string &style, const std::string &tooltip) {
  return element(
      "rect",
      {{"x", corner.x}, {"y", corner.y}, {"width", size.x}, {"height", size.y}, {"class", style}},
      element("title", {}, tooltip));
}

Markup dot(Point center, const std::string &style, const std::string &tooltip) {
  return element("circle", {{"cx", center.x}, {"cy", center.y}, {"r", 3.5}, {"class", style}},
                 element("title", {}, tooltip));
}

Markup line(llvm::ArrayRef<Point> points, const std::string &style) {
  std::string pairs;
  for (const Point &point : points)
    pairs += llvm::formatv("{0:F1},{1:F1} ", point.x, point.y);
  return element("polyline", {{"points", pairs}, {"class", style}});
}

Markup text(Point anchor, const std::string &style, const std::string &words) {
  return element("text", {{"x", anchor.x}, {"y", anchor.y}, {"class", style}}, words);
}

Markup legendEntry(const std::string &style, const std::string &words) {
  return element("span", {{"class", "key"}}, element("i", {{"class", style}}) + words);
}

} // namespace tpo::html
