#include "harness/run/Batches.h"

#include "harness/Model.h"
#include "harness/files/TokenIds.h"
#include "support/Error.h"
#include "support/Files.h"

#include <utility>

namespace tpo::run {
namespace {

using harness::Batch;

int64_t vocabularyOf(const plan::Plan &plan) {
  const std::optional<int64_t> vocabulary = harness::tokenLimitsOf(plan).vocabulary;
  if (!vocabulary)
    throw Error(ErrorKind::InvalidArgument, "this plan takes no token ids; give --lengths instead, "
                                            "or compile the whole model");
  return *vocabulary;
}

int64_t cutIfAsked(int64_t length, const Options &options, const plan::Plan &plan) {
  if (!options.truncate)
    return length;
  return std::min(
      {length, plan.maxTokens, harness::tokenLimitsOf(plan).positions.value_or(length)});
}

void requireOneForEachBatch(const char *flag, size_t count, size_t batches) {
  if (count != 0 && count != batches)
    throw Error(ErrorKind::InvalidArgument, flag, " is given ", count, " times, and --token-ids ",
                batches, "; give it once for each batch, or not at all");
}

harness::Tokens listedTokens(const Options &options, const plan::Plan &plan, size_t index) {
  const std::string batch = options.tokenIds.size() > 1 ? concat(" of batch ", index + 1) : "";
  const int64_t vocabulary = vocabularyOf(plan);
  harness::Tokens tokens{
      harness::parseIds(options.tokenIds[index], "--token-ids" + batch, vocabulary)};
  tokens.labels = options.labels.empty()
                      ? tokens.ids
                      : harness::parseLabels(options.labels[index], "--labels" + batch, vocabulary);
  if (tokens.labels.size() != tokens.ids.size())
    throw Error(ErrorKind::InvalidArgument, "--labels", batch, " has ", tokens.labels.size(),
                " labels for ", tokens.ids.size(), " ids; give one label for each id");
  return tokens;
}

Batch listedBatch(const Options &options, const plan::Plan &plan, size_t index) {
  const bool hasIds = !options.tokenIds.empty();
  const harness::Tokens tokens = hasIds ? listedTokens(options, plan, index) : harness::Tokens();
  Batch batch{options.lengths.empty() ? std::vector{std::ssize(tokens.ids)}
                                      : harness::parseCounts(options.lengths[index], "--lengths")};
  if (hasIds && batch.tokens() != std::ssize(tokens.ids))
    throw Error(ErrorKind::InvalidArgument, "--lengths ", options.lengths[index], " adds up to ",
                batch.tokens(), " tokens, but --token-ids gives ", tokens.ids.size(),
                "; make them equal, or leave --lengths out for one sequence");
  int64_t first = 0;
  for (int64_t &length : batch.lengths) {
    const int64_t given = std::exchange(length, cutIfAsked(length, options, plan));
    if (hasIds)
      appendSequence(batch, tokens, {first, length});
    first += given;
  }
  return batch;
}

size_t listedCount(const Options &options) {
  return std::max(options.lengths.size(), options.tokenIds.size());
}

std::vector<Batch> listedBatches(const Options &options, const plan::Plan &plan) {
  if (!options.tokenIds.empty()) {
    requireOneForEachBatch("--lengths", options.lengths.size(), options.tokenIds.size());
    requireOneForEachBatch("--labels", options.labels.size(), options.tokenIds.size());
  }
  std::vector<Batch> batches;
  batches.reserve(listedCount(options));
  for (size_t index = 0; index < listedCount(options); ++index)
    batches.push_back(listedBatch(options, plan, index));
  batches.resize(std::min(std::ssize(batches), options.maxBatches));
  return batches;
}

std::vector<Batch> pack(harness::LengthsFile file, const Options &options, const plan::Plan &plan) {
  const int64_t longest = cutIfAsked(harness::maxCount, options, plan);
  for (harness::LengthsFile::Entry &entry : file.entries)
    entry.length = std::min(entry.length, longest);
  return harness::packLengths(file, plan.maxTokens, options.maxBatches, options.truncate);
}

std::vector<Batch> packedLengths(const Options &options, const plan::Plan &plan) {
  const std::string &path = options.lengthsFile;
  return pack(
      harness::parseLengths(readTextFile(path, harness::maxLengthsFileBytes, "lengths file"), path),
      options, plan);
}

std::vector<Batch> packedIds(const Options &options, const plan::Plan &plan) {
  const std::string &path = options.tokenIdsFile;
  const harness::TokenIdsFile file = harness::parseTokenIdsFile(
      readTextFile(path, harness::maxTokenIdsFileBytes, "token ids file"), path,
      vocabularyOf(plan));
  std::vector<Batch> batches = pack(file.lengths, options, plan);
  auto sequence = file.sequences.begin();
  for (Batch &batch : batches)
    for (const int64_t length : batch.lengths)
      appendSequence(batch, *sequence++, {0, length});
  return batches;
}

} // namespace

std::vector<Batch> batchesOf(const Options &options, const plan::Plan &plan) {
  std::vector<Batch> batches = !options.tokenIdsFile.empty()  ? packedIds(options, plan)
                               : !options.lengthsFile.empty() ? packedLengths(options, plan)
                                                              : listedBatches(options, plan);
  const size_t shardLists = options.shards.size();
  if (shardLists > 1 && shardLists != std::max(batches.size(), listedCount(options)))
    throw Error(ErrorKind::InvalidArgument, "--shards is given ", shardLists,
                " times, but the batch count is ", batches.size(),
                "; give it once, or once for each batch");

  for (size_t index = 0; index < batches.size(); ++index) {
    Batch &batch = batches[index];
    batch.number = static_cast<int64_t>(index);
    if (shardLists > 0)
      batch.shardRows = harness::parseCounts(options.shards[index % shardLists], "--shards");
    try {
      batch.requireValidFor(plan);
    } catch (const Error &error) {
      if (batches.size() == 1)
        throw;
      throw Error(error.kind(), "batch ", index + 1, ": ", error.what());
    }
  }
  return batches;
}

} // namespace tpo::run
