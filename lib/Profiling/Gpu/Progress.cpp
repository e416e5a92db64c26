#include "Progress.h"

#include <iostream>
#include <unistd.h>

namespace tpo::profile {

Progress::Progress(std::string title, int steps)
    : stage(std::move(title)), steps(steps), isTerminal(isatty(STDERR_FILENO) != 0) {
  if (isTerminal)
    draw();
  else
    std::cerr << stage << '\n';
}

Progress::~Progress() {
  if (isTerminal)
    std::cerr << "\r\033[K";
}

void Progress::advance() {
  done = std::min(done + 1, steps);
  if (isTerminal)
    draw();
}

void Progress::draw() const {
  constexpr int width = 30;
  const int filled = width * done / steps;
  std::cerr << "\r[" << std::string(filled, '#') << std::string(width - filled, ' ') << "] "
            << stage;
}

} // namespace tpo::profile
