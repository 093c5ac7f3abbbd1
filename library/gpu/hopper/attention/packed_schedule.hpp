// Stream-K for tiles whose rows are packed.
//
// A few neighbouring blocks form a team, which takes one share. In each pass its blocks go through
// the same keys side by side, for different tiles of rows or KV heads. So they either share their
// reads in L2, or read adjacent bytes of DRAM.
#pragma once

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/divisor.hpp"
#include "planning/stream_k.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A tile of rows.
struct PackedTile {
  int kv_head;
  int first_row;
};

/// The schedule counts time in steps, of which so many make a microsecond on an H100.
inline constexpr int steps_per_microsecond = 64;

/// Beside the tile's `queries` and `keys`, the Shape gives `tile_steps`, the time for a tile of
/// keys.
template <class Shape>
class PackedSchedule {
 public:
  /// For starting and ending a partition, less what the next one's loads hide.
  static constexpr int overhead_steps = 3 * steps_per_microsecond;
  /// A share is worth at least one tile of keys.
  static constexpr int least_share = overhead_steps + Shape::tile_steps;

  PackedSchedule(const AttentionProblem& problem, int multiprocessors)
      : group(problem.heads / problem.kv_heads),
        team(team_size(problem, multiprocessors)),
        most_teams(std::max(multiprocessors / team.value(), 1)) {}

  /// Settles the number of teams.
  void deal(const AttentionProblem& problem, bool splits_keys) {
    const Passes most = passes_of(problem, problem.queries, problem.busiest_keys());
    const std::int64_t passes = std::int64_t{problem.batches} * most.count;
    splits = splits_keys;
    teams = splits ? aligned_teams(passes, most.steps, most_teams)
                   : static_cast<int>(std::min<std::int64_t>(most_teams, passes));
  }

  QK_HOST_DEVICE int blocks() const { return teams * team.value(); }
  // For StreamKShare.
  QK_HOST_DEVICE int least_size() const { return splits ? least_share : 1; }
  QK_HOST_DEVICE int slack() const { return splits ? overhead_steps : INT_MAX; }

  QK_HOST_DEVICE int row_tiles_of(int queries) const {
    return ceil_div(static_cast<unsigned>(queries * group.value()), unsigned{Shape::queries});
  }

  /// Under a mask the tiles differ in length, and the middle one stands for all.
  QK_HOST_DEVICE int key_tiles_of(const AttentionProblem& problem, int queries, int keys) const {
    const Sequence sequence = problem.sequence_like(queries, keys);
    const int span = std::min(queries, group.divide(Shape::queries - 1).quotient + 1);
    const int first = (queries - span) / 2;
    const KeyRange visible = problem.visible_keys(sequence, first, first + span - 1);
    const auto count = static_cast<unsigned>(visible.end - visible.begin);
    return std::max<int>(ceil_div(count, unsigned{Shape::keys}), 1);
  }

  QK_HOST_DEVICE Passes passes_of(const AttentionProblem& problem, int queries, int keys) const {
    return {team.divide(row_tiles_of(queries) * problem.kv_heads + team.value() - 1).quotient,
            key_tiles_of(problem, queries, keys) * Shape::tile_steps + overhead_steps};
  }

  /// Where a step lies among a tile's `key_tiles`: at the same fraction as in the pass.
  QK_HOST_DEVICE static int key_tile_at(int step, const PassPart& part, int key_tiles) {
    const float per_step =
        static_cast<float>(key_tiles) / static_cast<float>(part.steps - overhead_steps);
    const float tile = static_cast<float>(std::max(step - overhead_steps, 0)) * per_step;
    return step == part.steps ? key_tiles : std::min(static_cast<int>(rintf(tile)), key_tiles);
  }

  /// Passes take tiles from the two ends in turn, which pairs a causal mask's long and short ones.
  /// A member with nothing to do in the last pass gets a KV head of −1.
  QK_HOST_DEVICE PackedTile tile_of(int queries, int kv_heads, int pass, int member,
                                    int members) const {
    const int row_tiles = row_tiles_of(queries);
    const int tiles = row_tiles * kv_heads;
    if (pass * members + member >= tiles) return {-1, 0};
    const int from_end = pass / 2 * members + member;
    const unsigned tile = pass % 2 == 0 ? from_end : tiles - 1 - from_end;
    return {static_cast<int>(tile / row_tiles),
            static_cast<int>(tile % row_tiles) * Shape::queries};
  }

  DivisorOf<int> group;  ///< The heads of a GQA group
  DivisorOf<int> team;   ///< Its blocks
  int most_teams;
  int teams = 0;
  bool splits = false;

 private:
  /// A few teams fewer may give each whole passes, or an equal part of one, and so less to merge.
  static int aligned_teams(std::int64_t passes, int steps, int most) {
    const auto useful =
        static_cast<int>(std::clamp<std::int64_t>(passes * steps / least_share, 1, most));
    const std::int64_t each = ceil_div(passes, useful);
    if (passes % each != 0) return useful;
    const auto aligned = static_cast<int>(each == 1 ? useful / passes * passes : passes / each);
    const double loss = 1 - 1.0 * aligned / useful;
    const bool is_cheap =
        loss < 0.04 || loss * steps * static_cast<double>(passes) / aligned < overhead_steps;
    return is_cheap ? aligned : useful;
  }

  /// The largest of those that leave the fewest multiprocessors idle.
  int team_size(const AttentionProblem& problem, int multiprocessors) const {
    const bool is_varlen = problem.has_query_lengths() && !problem.batch_invariant;
    const bool is_mixed = problem.most_queries <= max_decode_queries;
    const int row_tiles = std::max(row_tiles_of(is_mixed ? 1 : problem.typical().queries), 1);
    const auto worth = [&](int size) {
      const auto busy = [&](double tiles) { return tiles / (std::ceil(tiles / size) * size); };
      const double usual = busy(1.0 * row_tiles * problem.kv_heads);
      const double longer = is_varlen ? busy((row_tiles + 1.0) * problem.kv_heads) : 1;
      const double without_sharing = size == 1 && row_tiles > 1 ? 0.75 : 1;
      return std::min(usual, longer) * (multiprocessors - multiprocessors % size) * without_sharing;
    };
    int best = 1;
    for (const int size : {2, 3, 4}) best = worth(size) >= 0.98 * worth(best) ? size : best;
    return best;
  }
};

}  // namespace quantkernels::gpu::hopper::attention
