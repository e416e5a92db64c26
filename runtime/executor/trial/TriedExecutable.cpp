#include "executor/trial/TriedExecutable.h"

#include "plan/Limits.h"
#include "plan/json/PlanJson.h"
#include "plan/serial/SerialPlan.h"
#include "support/Cache.h"
#include "support/Digest.h"

#include <cstring>
#include <mutex>

namespace tpo::runtime {
namespace {

constexpr const char *trialsFolder = "trials";

/// Where rank 0 keeps one plan's verdict. An engine may replace an executable between a forward and
/// its backward, so within a process the verdict stands whatever becomes of the disk or of NCCL.
class VerdictStore {
public:
  VerdictStore(uint64_t subject, const TrialOptions &options)
      : isUsed(options.requestDigest != 0),
        inProcess(Digest().add(subject).add(options.requestDigest).value()),
        onDisk(Digest().add(subject).add(options.machineDigest).value()) {}

  /// Empty if there is none.
  [[nodiscard]] std::string find() const {
    if (!isUsed)
      return "";
    const std::scoped_lock lock(mutex);
    std::string &text = remembered[inProcess];
    if (text.empty())
      text = readFromCache(trialsFolder, onDisk).value_or("");
    return text;
  }

  /// Returns false if a later process will not find it.
  [[nodiscard]] bool keep(const TrialResult &result) const {
    if (!isUsed)
      return true;
    const std::scoped_lock lock(mutex);
    remembered[inProcess] = result.toText();
    return writeToCache(trialsFolder, onDisk, remembered[inProcess]);
  }

private:
  static inline std::mutex mutex;
  static inline std::map<uint64_t, std::string> remembered;

  bool isUsed;
  uint64_t inProcess;
  uint64_t onDisk;
};

std::string textOfRankZero(Group &group, std::string text) {
  text.resize(group.exchange(text.size()).front());
  for (size_t offset = 0; offset < text.size(); offset += sizeof(uint64_t)) {
    const size_t bytes = std::min(sizeof(uint64_t), text.size() - offset);
    uint64_t word = 0;
    std::memcpy(&word, &text[offset], bytes);
    word = group.exchange(word).front();
    std::memcpy(&text[offset], &word, bytes);
  }
  return text;
}

} // namespace

TriedExecutable::TriedExecutable(const std::shared_ptr<const plan::Plan> &plan,
                                 const std::shared_ptr<Group> &group, const TrialOptions &options)
    : plan(plan), planned(plan, group) {
  TrialOptions wanted = options;
  wanted.comparesTimes = options.comparesTimes && !isScheduleFixed(*plan);
  if (group->size == 1 || (!wanted.comparesResults && !wanted.comparesTimes))
    return;
  std::optional<plan::Plan> held = plan::serialPlanOf(*plan);
  if (!held)
    return;
  serialPlan = std::make_shared<const plan::Plan>(std::move(*held));
  const uint64_t subject = Digest().add(plan::toJson(*plan)).value();
  group->runTrial(subject, [&] { decide(group, wanted, subject); });
  reports = {decided.verdictFor(false).report(), decided.verdictFor(true).report()};
  if (std::string graver = decided.verdict.warning(); !graver.empty())
    warning = std::move(graver);
}

TriedExecutable::TriedExecutable(const TriedExecutable &source, const std::shared_ptr<Group> &group)
    : warning(source.warning), plan(source.plan), serialPlan(source.serialPlan),
      planned(plan, group), decided(source.decided), reports(source.reports) {
  if (source.serial)
    serial.emplace(serialPlan, group);
}

void TriedExecutable::decide(const std::shared_ptr<Group> &group, const TrialOptions &options,
                             uint64_t subject) {
  const VerdictStore store(subject, options);
  decided = TrialResult::fromText(textOfRankZero(*group, group->rank == 0 ? store.find() : ""));
  if (decided.verdict.ranges.empty()) {
    const TrialResult result = compareSchedules(*plan, group, options);
    if (group->rank == 0 && !store.keep(result) && options.comparesTimes)
      warning = concat("a trial's verdict cannot be kept in '", cacheFolder(trialsFolder).string(),
                       "', so every start repeats the trial, and may choose otherwise; set ",
                       "TPO_CACHE_DIR to a writable folder");
    // As a later run will read it.
    decided = TrialResult::fromText(result.toText());
  }
  if (decided.everFallsBack())
    serial.emplace(serialPlan, group);
  // To free memory waits for all kernels on the GPU, so no rank that shares it may launch yet.
  std::ignore = group->exchange(0);
}

Executable &TriedExecutable::forTokens(int64_t tokens) {
  return serial && verdict().fallsBackAt(tokens) ? *serial : planned;
}

Executable &TriedExecutable::forBatch(const tpo_batch_t &batch) {
  if (!serial || !batch.sequence_lengths)
    return forTokens(0);
  int64_t tokens = 0;
  for (int64_t index = 0; index < batch.sequence_count; ++index)
    tokens += std::clamp<int64_t>(batch.sequence_lengths[index], 0, plan::limits::tokens);
  return forTokens(tokens);
}

void TriedExecutable::setAttention(tpo_attention_fn callback, void *context, uint32_t features) {
  planned.setAttention(callback, context, features);
  hasEngineAttention = callback != nullptr;
  if (serial)
    serial->setAttention(callback, context, features);
}

void TriedExecutable::setTarget(std::string_view name, const tpo_target_t &target) {
  planned.setTarget(name, target);
  if (serial)
    serial->setTarget(name, target);
}

int64_t TriedExecutable::deviceBytes() const {
  return planned.deviceBytes() + (serial ? serial->deviceBytes() : 0);
}

} // namespace tpo::runtime
