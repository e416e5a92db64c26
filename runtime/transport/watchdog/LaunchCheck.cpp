// Ranks that launch different work would wait for each other's signals for ever, or, worse, find
// them. So they compare their claims on the host before any of them enqueues a step.
#include "transport/watchdog/Watchdog.h"

namespace tpo::runtime {
namespace {

const char *describe(Claim::Kind kind) {
  constexpr std::array names = {"a forward",      "a backward", "a graph capture",
                                "a graph replay", "a barrier",  "a new executable's trial"};
  return names.at(static_cast<size_t>(kind));
}

std::string describeDifference(const Claim &odd, const Claim &usual, int usualRank) {
  if (odd.kind != usual.kind)
    return concat("began ", describe(odd.kind), ", but rank ", usualRank, " ", describe(usual.kind),
                  "; every rank must make the same calls in the same order");
  if (odd.planDigest != usual.planDigest)
    return concat("launched another plan than rank ", usualRank,
                  "; every rank must launch the same plans in the same order");
  if (odd.batchDigest != usual.batchDigest || odd.tokens != usual.tokens)
    return concat("passed another batch (", odd.tokens, " tokens) than rank ", usualRank, " (",
                  usual.tokens, " tokens); every rank must pass the same lengths and shards");
  if (odd.caller != usual.caller)
    return concat("called another module than rank ", usualRank,
                  "; every rank must call the same modules in the same order");
  return concat("passed other tokens, labels or loss normalizer than rank ", usualRank,
                ", or skipped a call; every rank must pass the same batches in the same order");
}

/// Blames a rank that departs from the commonest claim, so that all ranks name the same one.
std::string describeMismatch(const Roster &roster, uint64_t launch) {
  std::vector<Claim> claims;
  claims.reserve(roster.size());
  for (int member = 0; member < roster.size(); ++member)
    claims.push_back(roster.controlBlockOf(member).notice.claimOf(launch));
  const auto usual = std::ranges::max_element(
      claims, {}, [&](const Claim &claim) { return std::ranges::count(claims, claim); });
  const auto odd =
      std::ranges::find_if(claims, [&](const Claim &claim) { return claim != *usual; });
  return concat("rank ", odd - claims.begin(), " ",
                describeDifference(*odd, *usual, static_cast<int>(usual - claims.begin())));
}

/// Every rank's claim for the next launch goes to `visit`.
uint64_t exchangeClaims(Watchdog &watchdog, const Claim &claim, const char *what,
                        const auto &visit) {
  Roster &roster = watchdog.roster();
  Notice &own = roster.own().notice;
  const uint64_t launch = own.launches + 1;
  own.claimOf(launch) = claim;
  own.launches = launch;
  roster.publish();
  for (int peer = 0; peer < roster.size(); ++peer) {
    Notice &notice = roster.controlBlockOf(peer).notice;
    watchdog.await(peer, what, [&] { return notice.launches >= launch; });
    visit(notice.claimOf(launch));
  }
  return launch;
}

} // namespace

void checkLaunch(Watchdog &watchdog, const Claim &claim) {
  const bool isBarrier = claim.kind == Claim::Kind::Barrier;
  const auto place = [&] {
    const uint64_t launch = watchdog.roster().own().notice.launches - watchdog.ownLaunches;
    return isBarrier ? "at a barrier: " : concat("launch ", launch, ", before step 0: ");
  };
  bool isAgreed = true;
  uint64_t launch = 0;
  try {
    launch = exchangeClaims(watchdog, claim, isBarrier ? "the same barrier" : "the same launch",
                            [&](const Claim &theirs) { isAgreed = isAgreed && theirs == claim; });
  } catch (const PeerError &error) {
    throw Error(error.kind(), place(), error.what());
  }
  if (!isAgreed)
    throw Error(ErrorKind::Mismatch, place(), describeMismatch(watchdog.roster(), launch));
}

std::vector<uint64_t> exchangeWords(Watchdog &watchdog, uint64_t word) {
  std::vector<uint64_t> words;
  exchangeClaims(watchdog, {.kind = Claim::Kind::Trial, .content = word}, "its part of a trial",
                 [&](const Claim &theirs) {
                   if (theirs.kind != Claim::Kind::Trial)
                     throw Error(ErrorKind::Mismatch, "rank ", words.size(), " began ",
                                 describe(theirs.kind), " during a trial");
                   words.push_back(theirs.content);
                 });
  return words;
}

} // namespace tpo::runtime
