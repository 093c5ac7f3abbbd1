// Stream-K over a batch whose lengths only the device knows. Each sequence is some passes through
// its keys. All the passes are laid end to end and cut into equal shares.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integers.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline planning {

/// A sequence's work.
struct Passes {
  int count;
  int steps;  ///< Of each; fewer than 2^30.

  QK_HOST_DEVICE std::int64_t size() const { return std::int64_t{count} * steps; }
};

/// The part of one pass that lies in a share.
struct PassPart {
  int sequence;
  int pass;
  int steps;   ///< Of the whole pass
  int before;  ///< Those in earlier shares
  int after;
  int rank;  ///< Among the shares that the pass lies in
  int shares;
};

/// Goes through one share. `passes_of(sequence)` gives a sequence's Passes.
class StreamKShare {
  using Count = std::int64_t;

 public:
  StreamKShare() = default;
  /// The share has `size` steps, and begins `skipped` steps into `sequence`.
  QK_HOST_DEVICE StreamKShare(Count size, int sequence, Count skipped)
      : size_(size), position_(-skipped), sequence_(sequence) {}

  /// False when there are no more. A cut within `slack` steps of a pass's end moves there, which
  /// spares a partition.
  template <class PassesOf>
  QK_HOST_DEVICE bool next(PassPart& part, int sequences, int slack, PassesOf passes_of) {
    while (sequence_ < sequences && position_ < size_) {
      const Passes passes = passes_of(sequence_);
      if (passes.count > 1 && -position_ >= passes.steps) {
        pass_ = static_cast<int>(-position_ / passes.steps);
        position_ += Count{pass_} * passes.steps;
      }
      part.sequence = sequence_;
      part.pass = pass_;
      part.steps = passes.steps;
      const Count start = position_;
      if (passes.count > 0) position_ += passes.steps;
      if (++pass_ >= passes.count) {
        pass_ = 0;
        ++sequence_;
      }
      if (passes.count > 0 && cut(part, start, std::min(slack, passes.steps / 2))) return true;
    }
    return false;
  }

 private:
  /// Whether any of the pass that begins at `start` is this share's.
  QK_HOST_DEVICE bool cut(PassPart& part, Count start, int slack) const {
    const auto snapped = [&](Count step) {
      return step <= slack ? 0 : step >= part.steps - slack ? part.steps : static_cast<int>(step);
    };
    // A share that is longer than any pass acts like one of that length.
    const int length = static_cast<int>(std::min<Count>(size_, 1 << 30));
    const auto shares_in = [&](int steps) {
      return steps == 0 ? 0 : steps - slack <= length ? 1 : ceil_div(steps - slack, length);
    };
    part.before = snapped(-start);
    part.after = part.steps - snapped(size_ - start);
    part.rank = shares_in(part.before);
    part.shares = part.rank + 1 + shares_in(part.after);
    return part.before + part.after < part.steps;
  }

  Count size_ = 0;
  Count position_ = 0;  ///< Where the next pass starts, counted from the start of the share.
  int sequence_ = 0;    ///< Its sequence
  int pass_ = 0;
};

}  // namespace quantkernels::inline planning
