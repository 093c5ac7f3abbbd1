// Split-K within a cluster. The blocks that hold sums of one tile divide its rows. Each sends the
// others theirs through shared memory, and adds up its own in the order of K.
#pragma once

#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// An inbox holds, for each split and each 8 rows, the four sums of every thread and strip.
template <class Shape>
class SplitExchange {
  using Sum = typename Shape::Sum;
  using Sums = typename Shape::template Strips<Sum>;
  using Four = Vector<Sum, 4>;
  static constexpr int strip_bytes = Shape::consumers * warpgroup_size * sizeof(Four);
  static constexpr int row_bytes = Shape::tile.columns * sizeof(Sum);

 public:
  QK_DEVICE SplitExchange(const Parameters& parameters, Shared<Shape> shared)
      : barriers_(shared.barriers()),
        peers_{rank_in_cluster() & (parameters.schedule.cluster().plane() - 1),
               parameters.schedule.cluster().splits, parameters.schedule.cluster().plane()},
        split_(parameters.schedule.cluster().split_of(rank_in_cluster())),
        share_(parameters.schedule.rows_per_split()),
        inbox_(shared.inbox() + (thread_index() - warpgroup_size) * sizeof(Four)),
        takes_stages_(parameters.layout.inbox == 0) {}

  /// Leaves the totals of this block's rows at the front of `sums`.
  QK_DEVICE void reduce(Sums& sums, int rows, IndexRange own) {
    if (thread_index() == warpgroup_size) {
      barriers_.inbox_full.arrive_expecting(peers_.count * round_up(own.size(), 8) * row_bytes);
    }
    if (takes_stages_) {
      barriers_.inboxes_free.arrive_as_warp(peers_);
      barriers_.inboxes_free.wait(0);
    }
    scatter(sums, rows);
    barriers_.inbox_full.wait(0);
    gather(sums, own.size());
  }

 private:
  /// The sum in a vector's `word`. Vectors lie in aligned registers, so this order decides their
  /// banks: an MMA's own must stay, and promoted sums must differ from their MMA's.
  QK_DEVICE static Sum& sum_in(Sums& sums, int strip, int row, int word) {
    const int swap = Shape::tile.sums_in_place() ? 0 : 1;
    return sums[strip].values[row / 2 + (word ^ swap)];
  }

  QK_DEVICE void scatter(Sums& sums, int rows) const {
    int peer = 0;
    int place = 0;
    QK_UNROLL for (int row = 0; row < Shape::tile.free_size(); row += 8) {
      if (row >= rows) break;
      const int rank = peers_.rank_of(peer);
      const std::uint32_t to = twin_of(inbox_ + (split_ * share_ + place) * row_bytes, rank);
      QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) {
        Four part;
        QK_UNROLL for (int i = 0; i < 4; ++i) part.at[i] = sum_in(sums, strip, row, i);
        send(to + strip * strip_bytes, detail::bit_cast<Words<4>>(part),
             twin_of(barriers_.inbox_full.address(), rank));
      }
      place += 8;
      if (place == share_) place = 0, ++peer;
    }
  }

  QK_DEVICE void gather(Sums& sums, int rows) const {
    constexpr int most_rows = round_up(Shape::tile.free_size() / 2, 8);
    QK_UNROLL for (auto& strip : sums) strip = {};
#pragma unroll 1
    for (int split = 0; split < peers_.count; ++split) {
      const std::uint32_t from = inbox_ + split * share_ * row_bytes;
      QK_UNROLL for (int row = 0; row < most_rows; row += 8) {
        if (row >= rows) break;
        QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) {
          const auto part =
              detail::bit_cast<Four>(load_shared(from + row * row_bytes + strip * strip_bytes));
          QK_UNROLL for (int i = 0; i < 4; ++i) sum_in(sums, strip, row, i) += part.at[i];
        }
      }
    }
  }

  Barriers<Shape>& barriers_;
  Peers peers_;
  int split_;
  int share_;
  std::uint32_t inbox_;  ///< The thread's first place.
  bool takes_stages_;
};

}  // namespace quantkernels::gpu::hopper::gemm
