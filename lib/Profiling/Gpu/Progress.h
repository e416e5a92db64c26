#pragma once

#include <string>

namespace tpo::profile {

/// Shows the current stage on standard error: as a bar on a terminal, and as a line elsewhere.
class Progress {
public:
  Progress(std::string title, int steps);
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;
  /// Wipes the bar, so that the report or an error starts on a clean line.
  ~Progress();

  void advance();

private:
  void draw() const;

  std::string stage;
  int steps;
  int done = 0;
  bool isTerminal;
};

} // namespace tpo::profile
