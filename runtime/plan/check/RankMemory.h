#pragma once

#include "plan/Binding.h"
#include "plan/check/Ordering.h"

#include <map>
#include <memory_resource>

namespace tpo::plan::check {

/// A step's use of one non-empty piece of one buffer.
struct Access {
  static constexpr int notInbox = -1;

  Event event;
  View view;
  Piece piece;
  int64_t firstRow = 0;
  /// In an inbox, the rank whose partial sum the rows are.
  int sender = notInbox;
};

/// A shadow of one rank's memory during one call: what each byte holds, and who last touched it.
/// Accesses must come in step order, with a step's reads before its writes. All throw `Violation`.
class RankMemory {
public:
  RankMemory(const Binding &binding, const Ordering &ordering);

  /// The rows must be there, intact, and written by a step that precedes the reader.
  void read(const Access &access);
  /// The rows must be new, and every earlier use of their bytes must precede the writer.
  void write(const Access &access);
  /// All parts of a result's piece must have been written by the end of the call.
  void requireProduced(int result, const Piece &piece) const;

private:
  /// Bit i stands for part i.
  using Parts = uint64_t;
  static constexpr int notRead = -1;

  /// Bytes that one piece of one buffer was the last to be written to.
  ///
  /// Parts interleave within a row, but need no events of their own: their writers must be
  /// ordered. Peers never read, so the latest reader on each lane says it all.
  struct Span {
    int64_t endByte = 0;
    Access writer;
    Parts parts = 0;
    std::array<int, maxLanes> readers{};
  };
  /// By first byte. No two overlap.
  using Spans = std::pmr::map<int64_t, Span>;

  struct Placement {
    int64_t firstByte = 0;
    int64_t rowBytes = 0;
    Parts parts = 0;
    bool isReadOnly = false;
    /// Each arena is one address space, and so is each argument.
    Spans *spans = nullptr;
    /// Where its pieces start in `produced`.
    size_t firstProduct = 0;
  };

  [[nodiscard]] Range bytesOf(const Access &access) const;
  [[nodiscard]] Parts partsOf(View view) const;
  [[nodiscard]] size_t productIndex(int buffer, const Piece &piece, int sender) const;
  static Spans::iterator firstOverlap(Spans &spans, Range bytes);
  static bool holdsExactly(const Spans::value_type &span, Range bytes, const Access &access);
  void requireUnused(const Span &span, const Access &access) const;
  [[noreturn]] void explainBadRead(const Access &access);
  [[nodiscard]] std::string describe(const Access &access, const char *verb) const;
  [[nodiscard]] std::string describe(Event event) const;

  const Binding &binding;
  const Ordering &ordering;
  std::pmr::monotonic_buffer_resource pool;
  std::pmr::vector<Spans> addressSpaces;
  std::vector<Placement> placements;
  /// The parts of each piece that have been written, even if overwritten since.
  std::vector<Parts> produced;
};

} // namespace tpo::plan::check
