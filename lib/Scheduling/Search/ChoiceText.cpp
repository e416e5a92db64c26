#include "ChoiceText.h"

#include "llvm/Support/FormatVariadic.h"

namespace tpo {
namespace {

std::string inMicros(double micros) {
  return micros < 10 ? llvm::formatv("{0:F1} us", micros) : llvm::formatv("{0:F0} us", micros);
}

bool isPlainSerial(const Choice &choice) {
  return choice.strategy == plan::strategies::serial && choice.isOneShot != true;
}

} // namespace

std::string describeCut(const std::string &strategy, llvm::ArrayRef<int64_t> blocks) {
  if (blocks.size() == 1)
    return strategy;
  return llvm::formatv("{0} in blocks of {1:$[:]}", strategy,
                       llvm::make_range(blocks.begin(), blocks.end()));
}

std::string describeEffect(const Choice &choice) {
  const std::string exposed = inMicros(choice.serialMicros - choice.computeMicros);
  const double saved = choice.serialMicros - choice.chosenMicros;
  if (isPlainSerial(choice))
    return "leaves " + exposed + " of communication exposed";
  if (saved < 0)
    return "costs " + inMicros(-saved) + " more than no overlap";
  if (choice.strategy == plan::strategies::direct && saved == 0)
    return "runs as serial does: kernels move rows only among up to 8 ranks on NVLink";
  if (choice.strategy == plan::strategies::direct && choice.blocks.size() == 1)
    return "kernels that move the rows save " + inMicros(saved) + " of the " + exposed +
           " that collectives take";
  if (choice.isOneShot == true && choice.blocks.size() == 1)
    return "one shot saves " + inMicros(saved) + " of the " + exposed + " that RS + AG take";
  // With one block, only a backward region has other work for its transfers to hide under.
  if (choice.strategy == plan::strategies::pipelined && choice.blocks.size() == 1 &&
      !choice.hasWeightGradients)
    return "peer copies save " + inMicros(saved) + " of the " + exposed + " that collectives take";
  if (const double spared = choice.computeMicros - choice.chosenMicros; spared > 0)
    return "hides all " + exposed + " of communication, and computes " + inMicros(spared) +
           " faster";
  return "hides " + inMicros(saved) + " of " + exposed + " of communication";
}

std::string describeFreeChoice(const Choice &choice) {
  if (!isPlainSerial(choice))
    return describeEffect(choice);
  return "splitting the work costs about as much as the " +
         inMicros(choice.serialMicros - choice.computeMicros) + " it could hide, or more";
}

std::string describe(const Choice &choice) {
  std::string strategy = describeCut(choice.strategy, choice.blocks);
  if (choice.isOneShot)
    strategy += *choice.isOneShot ? " with one-shot AR" : " with AR as RS + AG";
  std::string times = inMicros(choice.chosenMicros);
  if (!isPlainSerial(choice))
    times += ", against " + inMicros(choice.serialMicros) + " serial";
  return llvm::formatv("{0}: {1} from {2} to {3} tokens: {4} (simulated at {3} tokens: {5})",
                       choice.label, strategy, choice.fromTokens, choice.upToTokens, choice.reason,
                       times);
}

std::string describe(const Alternative &alternative) {
  return llvm::formatv("{0}: {1}{2:P1} of the serial time",
                       describeCut(alternative.strategy, alternative.blocks),
                       alternative.isBound ? "at least " : "", alternative.shareOfSerial);
}

} // namespace tpo
