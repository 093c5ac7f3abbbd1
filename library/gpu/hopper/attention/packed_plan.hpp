// Chooses how a kernel whose rows are packed shares out its work, by the time that each way takes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "gpu/hopper/attention/fixed_schedule.hpp"
#include "gpu/hopper/attention/packed_schedule.hpp"
#include "planning/attention_cost.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Times are in microseconds, fitted on an H200. The Shape also gives `tile_time(problem)`, and
/// `overhead_time` for starting and ending a partition.
template <class Shape>
class PackedPlan {
  using StreamK = PackedSchedule<Shape>;

 public:
  enum class Choice : std::uint8_t { stream_k, fixed, by_lengths };

  PackedPlan(const AttentionProblem& problem, const DeviceProperties& device, bool may_split)
      : stream_k(problem, device.compute_units),
        slot_rows(std::min(problem.queries * stream_k.group.value(), +Shape::queries)) {
    const Sizes sizes = sizes_of(problem);
    may_split = may_split && !problem.batch_invariant && device.compute_units > 1;
    plan_stream_k(problem, device, sizes, may_split);
    const std::int64_t tiles =
        std::int64_t{problem.batches} * stream_k.row_tiles_of(problem.queries) * problem.kv_heads;
    // Under batch_invariant, the time must not depend on the batch.
    if (tiles <= device.compute_units && !problem.batch_invariant) {
      plan_fixed(problem, device, sizes, static_cast<int>(tiles), may_split);
    }
  }

  QK_HOST_DEVICE int blocks() const {
    return std::max(choice == Choice::fixed ? 0 : stream_k.blocks(), fixed.blocks);
  }
  QK_HOST_DEVICE bool splits() const {
    return (choice != Choice::fixed && stream_k.splits) || fixed.tile_blocks.value() > 1;
  }
  std::int64_t partial_rows() const { return splits() ? 2 * blocks() * slot_rows : 0; }

  /// A sequence's tiles of keys, as far as its length tells.
  QK_HOST_DEVICE int key_tiles_of(int keys) const {
    return std::min(ceil_div(static_cast<unsigned>(keys), unsigned{Shape::keys}), most_key_tiles_);
  }

  /// Given the `key_tiles_of` the longest sequence, and their sum over the batch.
  QK_HOST_DEVICE bool prefers_fixed(int longest, int sum) const {
    const int loop = fixed.tile_blocks.divide(longest + fixed.tile_blocks.value() - 1).quotient;
    return static_cast<float>(loop) <= lead_ + slope_ * static_cast<float>(sum);
  }

  StreamK stream_k;
  FixedSchedule fixed;
  Choice choice = Choice::stream_k;
  int slot_rows;  ///< Of a partition, in the workspace
  float time = 0;

 private:
  static constexpr double overhead_time = Shape::overhead_time;
  static constexpr double dram_efficiency = 0.87;
  static constexpr double search_time = 1.2;
  static constexpr double merge_time = 2.6;
  /// Stream-K's blocks also store two partitions each.
  static constexpr double stream_k_merge_time = merge_time + 2.1;

  /// Of a typical sequence.
  struct Sizes {
    int key_tiles;
    double tile_time;
    double partial_time;  ///< For writing and reading one partition, while all blocks do
    bool is_uneven;
  };

  Sizes sizes_of(const AttentionProblem& problem) const {
    constexpr double element_time = 2.8e-6;
    const TypicalSizes typical = problem.typical();
    const int rows = clamped(typical.queries * stream_k.group.value(), 1, Shape::queries);
    // One consumer alone has the tensor cores to itself.
    const double pace = 2 * rows <= Shape::queries && Shape::queries > 64 ? 0.75 : 1;
    return {stream_k.key_tiles_of(problem, typical.queries, typical.keys),
            pace * Shape::tile_time(problem), element_time * rows * problem.value_size,
            problem.has_lengths() && typical.batches > 1 && !problem.batch_invariant};
  }

  void plan_stream_k(const AttentionProblem& problem, const DeviceProperties& device,
                     const Sizes& sizes, bool may_split) {
    const TypicalSizes typical = problem.typical();
    const double passes =
        1.0 * typical.batches * stream_k.passes_of(problem, typical.queries, typical.keys).count;
    const int teams = stream_k.most_teams;
    const double pass = overhead_time + sizes.key_tiles * sizes.tile_time;
    const double share = passes * pass / teams;
    // Whole passes of any length leave some team over half of the longest behind.
    const double whole =
        sizes.is_uneven && passes > teams ? share + 0.6 * pass : std::ceil(passes / teams) * pass;
    const double splitting =
        overhead_time + stream_k_merge_time + device.compute_units * sizes.partial_time;
    // Lengths on the device may leave all the work in one pass.
    const bool splits = may_split && teams > 1 &&
                        (share + splitting < whole || (sizes.is_uneven && 0.6 * pass > splitting));
    stream_k.deal(problem, splits);
    time = static_cast<float>(
        search_time + (splits ? splitting : 0) +
        beside_cache_reads(splits ? share : whole, problem, device, dram_efficiency));
  }

  void plan_fixed(const AttentionProblem& problem, const DeviceProperties& device,
                  const Sizes& sizes, int tiles, bool may_split) {
    fixed.tile_over_merge_time = static_cast<float>(sizes.tile_time / (tiles * sizes.partial_time));
    const auto merging = [&](int blocks) {
      return blocks > 1 ? merge_time + blocks * tiles * sizes.partial_time : 0;
    };
    const auto loop = [&](int blocks) {
      return ceil_div(sizes.key_tiles, blocks) * sizes.tile_time;
    };
    int blocks = fixed.partitions_of(sizes.key_tiles, device.compute_units / tiles);
    blocks = ceil_div(sizes.key_tiles, ceil_div(sizes.key_tiles, blocks));
    if (!may_split || loop(1) <= loop(blocks) + merging(blocks)) blocks = 1;
    fixed.tile_blocks = DivisorOf<int>(blocks);
    fixed.sequence_tiles = DivisorOf<int>(tiles / problem.batches);
    fixed.blocks = tiles * blocks;

    // The fixed schedule wins if its longest loop is shorter than Stream-K's share of the loops,
    // plus all else that Stream-K takes beyond it.
    const double units = device.compute_units;
    const double all_else = search_time + stream_k_merge_time + units * sizes.partial_time +
                            tiles * overhead_time / units - merging(blocks);
    const double share = beside_cache_reads(tiles * sizes.key_tiles * sizes.tile_time / units,
                                            problem, device, dram_efficiency);
    const int sum = sizes.key_tiles * problem.batches;
    most_key_tiles_ = sizes.key_tiles;
    lead_ = static_cast<float>(all_else / sizes.tile_time);
    slope_ = static_cast<float>(share / (sum * sizes.tile_time));
    const bool wins_if_even = prefers_fixed(sizes.key_tiles, sum);
    const bool always_wins =
        sizes.is_uneven ? prefers_fixed(sizes.key_tiles, sizes.key_tiles) : wins_if_even;
    choice = !stream_k.splits || always_wins ? Choice::fixed
             : sizes.is_uneven               ? Choice::by_lengths
                                             : Choice::stream_k;
    if (choice == Choice::fixed || wins_if_even) {
      time = static_cast<float>(overhead_time + merging(blocks) +
                                beside_cache_reads(loop(blocks), problem, device, dram_efficiency));
    }
    if (choice == Choice::stream_k) fixed = {};
  }

  unsigned most_key_tiles_ = 0;
  // Stream-K takes as long as `lead_ + slope_ × sum` of the fixed schedule's tiles of keys.
  float lead_ = 0;
  float slope_ = 0;
};

}  // namespace quantkernels::gpu::hopper::attention
