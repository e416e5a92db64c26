#include "Admission.h"

#include "support/Cache.h"
#include "support/Files.h"
#include "transport/nccl/Sockets.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

#include <fcntl.h>

namespace tpo::selftest {
namespace {

using Nonce = std::array<uint64_t, 2>;
using Signature = std::array<uint8_t, 32>;

struct Answer {
  Nonce challenge{};
  int64_t rank = 0;
  Signature signature{};
};

Nonce drawNonce() { return {randomToken(), randomToken()}; }

/// The signer's rank keeps one side's signature from passing for the other's.
Signature sign(const std::string &key, const Nonce &challenge, int64_t signer) {
  const Signature inner = llvm::SHA256::hash(
      llvm::arrayRefFromStringRef(concat(challenge[0], " ", challenge[1], " ", signer, " ", key)));
  return llvm::SHA256::hash(llvm::arrayRefFromStringRef(key + llvm::toHex(inner)));
}

/// Of two jobs that start together, the first to link its draft wins.
void createSecret(const std::filesystem::path &path) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  const std::string draft = concat(path.string(), ".", randomToken());
  const std::string secret = concat(std::hex, randomToken(), randomToken(), randomToken());
  if (const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      file && write(file.get(), secret.data(), secret.size()) == std::ssize(secret) &&
      fsync(file.get()) == 0)
    std::filesystem::create_hard_link(draft, path, ignored);
  std::filesystem::remove(draft, ignored);
}

} // namespace

std::string findSecret(bool mayCreate) {
  if (const char *given = std::getenv("TPO_SELFTEST_SECRET"); given != nullptr && *given != '\0')
    return given;
  const std::filesystem::path path = cacheFolder("selftest-secret");
  std::error_code absent;
  if (mayCreate && !path.empty() && !std::filesystem::exists(path, absent))
    createSecret(path);
  if (!std::filesystem::exists(path, absent))
    throw Error(ErrorKind::InvalidArgument, "there is no secret at '", path.string(),
                "'; share the home folder between the hosts, or give every rank the same "
                "TPO_SELFTEST_SECRET");
  std::string secret = readTextFile(path, 4096, "secret");
  if (llvm::StringRef(secret).trim().empty())
    throw Error(ErrorKind::InvalidArgument, "the secret at '", path.string(),
                "' is empty; delete that file");
  return secret;
}

std::optional<int> admitGuest(const Descriptor &socket, const std::string &key) {
  const Nonce challenge = drawNonce();
  Answer answer;
  if (!runtime::sendAll(socket, &challenge, sizeof(challenge)) ||
      !runtime::receiveAll(socket, &answer, sizeof(answer)) || answer.rank < 1 ||
      answer.rank >= plan::maxRanks || answer.signature != sign(key, challenge, answer.rank))
    return std::nullopt;
  const Signature own = sign(key, answer.challenge, 0);
  return runtime::sendAll(socket, &own, sizeof(own)) ? std::optional<int>(answer.rank)
                                                     : std::nullopt;
}

bool proveRank(const Descriptor &socket, const std::string &key, int rank) {
  Nonce challenge{};
  if (!runtime::receiveAll(socket, &challenge, sizeof(challenge)))
    return false;
  const Answer answer{drawNonce(), rank, sign(key, challenge, rank)};
  Signature theirs{};
  return runtime::sendAll(socket, &answer, sizeof(answer)) &&
         runtime::receiveAll(socket, &theirs, sizeof(theirs)) &&
         theirs == sign(key, answer.challenge, 0);
}

} // namespace tpo::selftest
