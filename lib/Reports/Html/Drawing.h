// The SVG shapes that the charts share. A `style` is a list of classes in the report's style sheet.
#pragma once

#include "Markup.h"

#include <vector>

namespace tpo::html {

/// Maps values onto pixels.
struct Scale {
  double least = 0;
  double most = 1;
  double firstPixel = 0;
  double lastPixel = 1;

  [[nodiscard]] double operator()(double value) const {
    return firstPixel + ((value - least) / (most - least) * (lastPixel - firstPixel));
  }
  /// Round values in the range, about `count` of them.
  [[nodiscard]] std::vector<double> ticks(int count) const;
};

struct Point {
  double x = 0;
  double y = 0;
};

/// `label` is what a screen reader says of it.
Markup drawing(Point size, const std::string &label, const Markup &shapes);
Markup box(Point corner, Point size, const std::string &style, const std::string &tooltip);
Markup dot(Point center, const std::string &style, const std::string &tooltip);
Markup line(llvm::ArrayRef<Point> points, const std::string &style);
Markup text(Point anchor, const std::string &style, const std::string &words);
/// One entry of a legend, as HTML.
Markup legendEntry(const std::string &style, const std::string &words);

} // namespace tpo::html
