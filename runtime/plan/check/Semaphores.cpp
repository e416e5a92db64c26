#include "plan/check/Semaphores.h"

#include "plan/validate/Fault.h"

#include <map>

namespace tpo::plan {

SemaphoreTable::SemaphoreTable(const Variant &variant, int tp)
    : entries(variant.steps.size()), totals(static_cast<size_t>(tp) * maxLanes) {
  std::map<std::pair<int, int>, Entry> raised;
  for (size_t index = 0; index < variant.steps.size(); ++index) {
    const Step &step = variant.steps[index];
    if (const auto *signal = std::get_if<Signal>(&step.operation))
      for (const int distance : signal->peers) {
        const Entry entry{distance, step.lane, ++totals[(distance * maxLanes) + step.lane]};
        entries[index].push_back(entry);
        raised[{signal->flag, distance}] = entry;
      }
  }
  for (size_t index = 0; index < variant.steps.size(); ++index)
    if (const auto *wait = std::get_if<Wait>(&variant.steps[index].operation))
      for (const int distance : wait->peers) {
        // The peer k away sees this rank tp - k away.
        const auto found = raised.find({wait->flag, tp - distance});
        if (found == raised.end())
          throw FaultError({.message = concat("deadlock: it waits for flag ", wait->flag,
                                              " from peer ", distance, ", which no step signals"),
                            .step = static_cast<int>(index)});
        entries[index].push_back({distance, found->second.lane, found->second.ordinal});
      }
}

} // namespace tpo::plan
