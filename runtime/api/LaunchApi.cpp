// The C API's group and executable functions.
#include "api/Devices.h"
#include "api/Handles.h"
#include "api/Sized.h"
#include "transport/StartUp.h"
#include "transport/watchdog/Interrupts.h"

using namespace tpo;
using namespace tpo::runtime;

namespace {

/// What must hold before this rank can even tell the others of a mistake.
void checkOptions(const tpo_group_options_t &options) {
  if (options.size < 1 || options.size > plan::maxRanks)
    throw Error(ErrorKind::InvalidArgument, "a group has 1 to ", plan::maxRanks, " ranks, not ",
                options.size);
  if (options.rank < 0 || options.rank >= options.size)
    throw Error(ErrorKind::InvalidArgument, "there is no rank ", options.rank, " in a group of ",
                options.size);
  if (options.size > 1 && !options.all_gather)
    throw Error(ErrorKind::InvalidArgument, "a group of ", options.size,
                " ranks needs an all_gather callback");
  if (const tpo_group_t *earlier = options.shares_nccl_with;
      earlier && (earlier->group->rank != options.rank || earlier->group->size != options.size))
    throw Error(ErrorKind::InvalidArgument, "shares_nccl_with is rank ", earlier->group->rank,
                " of ", earlier->group->size, ", but the options say rank ", options.rank, " of ",
                options.size, "; pass a group of the same ranks");
}

TrialOptions trialOptionsFor(const tpo_group_options_t &options, const LinkReport &report) {
  const bool isOn = options.trial == TPO_TRIAL_ON;
  const bool isAuto = options.trial == TPO_TRIAL_AUTO;
  return {.comparesResults = isOn || (isAuto && options.device == TPO_DEVICE_CUDA),
          .comparesTimes = isOn || (isAuto && report.hasOwnGpus),
          .requestDigest = report.requestDigest,
          .machineDigest = report.machineDigest};
}

} // namespace

tpo_status_t tpo_device_probe(tpo_device_t device) {
  return guarded([&] { createDevice(device, TPO_CURRENT_GPU); });
}

tpo_status_t tpo_group_create(const tpo_group_options_t *options, tpo_group_t **group) {
  return guarded([&] {
    tpo_group_t *&result = required(group, "group");
    const tpo_group_options_t given = readSized(options, "options");
    checkOptions(given);
    Surroundings surroundings;
    if (const tpo_group_t *earlier = given.shares_nccl_with; earlier && earlier->report.hasNccl) {
      surroundings.earlierCommunicator = earlier->communicator;
      surroundings.earlierChoice = earlier->report.transport;
    }
    auto [device, transport, ncclBeside, report, communicator] = startGroup(
        given, [&] { return createDevice(given.device, given.cuda_ordinal); }, surroundings);
    const TrialOptions trial = trialOptionsFor(given, report);
    result = new tpo_group_t{std::make_shared<Group>(given.rank, given.size, device,
                                                     std::move(transport), given.reserved_sms,
                                                     std::move(ncclBeside)),
                             std::move(report), trial, std::move(communicator)};
  });
}

tpo_status_t tpo_group_get_info(const tpo_group_t *group, tpo_group_info_t *info) {
  return guarded([&] {
    const LinkReport &report = required(group, "group").report;
    writeSized(info, "info",
               {.transport = report.transport,
                .ranks_on_device = report.ranksOnDevice,
                .proof_bytes = report.linkTest.bytes,
                .proof_microseconds = report.linkTest.micros,
                .report = report.text.c_str(),
                .warning = report.warning.c_str(),
                .links = report.links.c_str(),
                .has_nccl = report.hasNccl});
  });
}

tpo_status_t tpo_group_get_status(const tpo_group_t *group) {
  return guarded([&] {
    if (std::optional<Error> failure = required(group, "group").group->failure())
      throw std::move(*failure);
  });
}

tpo_status_t tpo_group_barrier(tpo_group_t *group) {
  return guarded([&] { required(group, "group").group->barrier(); });
}

tpo_status_t tpo_group_set_tag(tpo_group_t *group, uint64_t caller, uint64_t content) {
  return guarded([&] { required(group, "group").group->setTag(caller, content); });
}

tpo_status_t tpo_group_share_launch_checks(tpo_group_t *group, tpo_group_t *leader) {
  return guarded([&] { required(group, "group").group->follow(required(leader, "leader").group); });
}

tpo_status_t tpo_group_synchronize(tpo_group_t *group) {
  return guarded([&] { required(group, "group").group->synchronize(); });
}

tpo_status_t tpo_end_waits_on_sigint(int32_t signals) {
  return guarded([&] { endWaitsOnInterrupt(signals); });
}

void tpo_group_destroy(tpo_group_t *group) { delete group; }

tpo_status_t tpo_executable_create(const tpo_plan_t *plan, tpo_group_t *group,
                                   tpo_executable_t **executable) {
  return guarded([&] {
    tpo_executable_t *&result = required(executable, "executable");
    const tpo_group_t &ranks = required(group, "group");
    result = new tpo_executable_t{{required(plan, "plan").plan, ranks.group, ranks.trial}};
  });
}

tpo_status_t tpo_executable_copy(const tpo_executable_t *source, tpo_group_t *group,
                                 tpo_executable_t **executable) {
  return guarded([&] {
    tpo_executable_t *&result = required(executable, "executable");
    result = new tpo_executable_t{
        {required(source, "source").executable, required(group, "group").group}};
  });
}

tpo_status_t tpo_executable_launch(tpo_executable_t *executable, const tpo_batch_t *batch,
                                   const tpo_tensors_t *tensors, tpo_stream_t stream) {
  return guarded([&] {
    TriedExecutable &tried = required(executable, "executable").executable;
    const tpo_batch_t request = readSized(batch, "batch");
    tried.forBatch(request).launch(request, readSized(tensors, "tensors"), stream);
  });
}

tpo_status_t tpo_executable_prepare_replay(tpo_executable_t *executable, int64_t tokens,
                                           const tpo_batch_t *batch, tpo_stream_t stream) {
  return guarded([&] {
    required(executable, "executable")
        .executable.forTokens(tokens)
        .prepareReplay(tokens, readSized(batch, "batch"), stream);
  });
}

void tpo_executable_destroy(tpo_executable_t *executable) { delete executable; }
