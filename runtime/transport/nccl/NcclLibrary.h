#pragma once

#include <array>
#include <climits>
#include <string>

namespace tpo::runtime {

/// The part of NCCL 2's interface that is used. It is found at run time, so that only those who
/// need NCCL need to have it, and so that a process never holds two copies.
struct NcclLibrary {
  using Result = int;
  using Handle = void *;
  using Stream = void *;
  using UniqueId = std::array<char, 128>;

  static constexpr Result systemError = 2;
  static constexpr Result inProgress = 7;
  // Of ncclDataType_t and ncclRedOp_t.
  static constexpr int int8 = 0;
  static constexpr int int32 = 2;
  static constexpr int float16 = 6;
  static constexpr int float32 = 7;
  static constexpr int bfloat16 = 9;
  static constexpr int sum = 0;

  /// ncclConfig_t as release 2.18 has it. Later ones give their own fields their defaults.
  struct Config {
    static constexpr int unset = INT_MIN;

    size_t size = sizeof(Config);
    unsigned magic = 0xCAFEBEEF;
    unsigned version = 21800;
    int isBlocking = unset;
    int clusterSize = unset;
    int leastBlocks = unset;
    int mostBlocks = unset;
    const char *network = nullptr;
    int sharesWithSplits = unset;
  };

  /// The process's copy. Throws `Error` if there is none, or it is too old.
  static const NcclLibrary &get();

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string describe(Result result) const;
  /// Throws `Error` for any result but success.
  void check(Result result, const char *action) const;

  int version = 0;
  const char *(*getErrorString)(Result) = nullptr;
  const char *(*getLastError)(Handle) = nullptr;
  Result (*getAsyncError)(Handle, Result *) = nullptr;
  Result (*getUniqueId)(UniqueId *) = nullptr;
  Result (*initRank)(Handle *, int size, UniqueId, int rank, Config *) = nullptr;
  Result (*split)(Handle, int color, int key, Handle *, Config *) = nullptr;
  Result (*count)(Handle, int *) = nullptr;
  Result (*userRank)(Handle, int *) = nullptr;
  Result (*groupStart)() = nullptr;
  Result (*groupEnd)() = nullptr;
  Result (*send)(const void *, size_t, int type, int peer, Handle, Stream) = nullptr;
  Result (*receive)(void *, size_t, int type, int peer, Handle, Stream) = nullptr;
  Result (*allGather)(const void *, void *, size_t, int type, Handle, Stream) = nullptr;
  Result (*broadcast)(const void *, void *, size_t, int type, int root, Handle, Stream) = nullptr;
  Result (*reduceScatter)(const void *, void *, size_t, int type, int op, Handle, Stream) = nullptr;
  Result (*reduce)(const void *, void *, size_t, int type, int op, int root, Handle,
                   Stream) = nullptr;
  Result (*allReduce)(const void *, void *, size_t, int type, int op, Handle, Stream) = nullptr;
  Result (*abort)(Handle) = nullptr;
  Result (*destroy)(Handle) = nullptr;
  /// Null in older releases.
  Result (*revoke)(Handle, int flags) = nullptr;
};

} // namespace tpo::runtime
