#include "Stopwatch.h"

#include <chrono>
#include <cmath>
#include <random>

namespace tpo::timing {
namespace {

using runtime::cuda::check;

/// Few enough that the driver's queue never fills and stalls the host.
constexpr int maxRepeats = 32;

} // namespace

void Stopwatch::add(std::string name, std::function<void()> enqueue, int calls) {
  trials.push_back({std::move(name), std::move(enqueue), calls});
}

Measurement Stopwatch::sample(const std::function<void()> &enqueue, int repeats) {
  if (lead)
    lead();
  else if (repeats > 1)
    enqueue();
  check(cudaEventRecord(begin.get(), stream), "record an event");
  const auto hostBegin = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < repeats; ++repeat)
    enqueue();
  const std::chrono::duration<double, std::micro> host =
      std::chrono::steady_clock::now() - hostBegin;
  check(cudaEventRecord(end.get(), stream), "record an event");
  check(cudaEventSynchronize(end.get()), "finish the timed work");
  float millis = 0;
  check(cudaEventElapsedTime(&millis, begin.get(), end.get()), "read the time");
  return {millis * 1e3 / repeats, host.count() / repeats};
}

std::map<std::string, Measurement> Stopwatch::run(int rounds,
                                                  const std::function<void()> &beforeRound) {
  for (Trial &trial : trials) {
    sample(trial.enqueue, 1);
    trial.repeats = static_cast<int>(
        std::min<double>(std::ceil(sampleMicros / sample(trial.enqueue, 1).micros), maxRepeats));
  }
  // The order changes with each round, since a trial inherits the heat of the one before it.
  std::vector<Trial *> order;
  order.reserve(trials.size());
  for (Trial &trial : trials)
    order.push_back(&trial);
  std::mt19937 random(rounds);
  for (int round = 0; round < rounds; ++round) {
    if (beforeRound)
      beforeRound();
    std::ranges::shuffle(order, random);
    for (Trial *trial : order) {
      const Measurement taken = sample(trial->enqueue, trial->repeats);
      trial->micros.push_back(taken.micros / trial->calls);
      trial->hostMicros.push_back(taken.hostMicros / trial->calls);
    }
  }
  std::map<std::string, Measurement> medians;
  for (const Trial &trial : trials)
    medians[trial.name] = {median(trial.micros), median(trial.hostMicros)};
  return medians;
}

} // namespace tpo::timing
