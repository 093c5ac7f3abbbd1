// Attention forward on the CPU, in fp32 whatever the input type.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/attention_block.hpp"
#include "cpu/attention_schedule.hpp"
#include "cpu/attention_softmax.hpp"
#include "cpu/attention_tiles.hpp"
#include "cpu/lookahead.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"
#include "problem/attention.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

/// Computes pieces of one problem, on one thread.
template <class Input, class Tile>
class AttentionWorker {
 public:
  AttentionWorker(const AttentionProblem& problem, const AttentionSchedule& schedule, int tile_keys,
                  Arena& arena)
      : problem_(problem),
        schedule_(schedule),
        tile_keys_(std::min(tile_keys, Tile::max_keys)),
        block_(problem, schedule.block_rows(), arena),
        tile_(problem, schedule.block_rows_per_kv_head(), arena) {}

  void attend(const AttentionPiece& piece, const BlockTotals& totals) {
    block_.load<Input>(problem_, schedule_, piece);
    for (int row = 0; row < piece.rows(); ++row) totals[row].clear();
    for (int span = piece.first_key; span < piece.key_end; span += span_keys) {
      block_.clear_sums();
      const int span_end = std::min(span + span_keys, piece.key_end);
      for (int key = span; key < span_end; key += tile_keys_) {
        look_ahead(piece, key + tile_keys_);
        for (int head = 0; head < piece.kv_heads; ++head) attend_to_tile(piece, head, key);
      }
      block_.add_sums_to(totals);
    }
  }

 private:
  /// Sums move from fp32 to fp64 after this many keys.
  static constexpr int span_keys = 4096;

  void look_ahead(const AttentionPiece& piece, int key) {
    const int count = std::min(tile_keys_, piece.key_end - key);
    const auto over = [&](const HeadTensor& tensor, int size) HWY_ATTR {
      if (count <= 0) return Lookahead();
      return Lookahead(tensor, tensor.row<Input>(piece.batch, key, piece.first_kv_head),
                       {.tokens = count, .heads = piece.kv_heads, .elements = size});
    };
    next_keys_ = over(problem_.k, problem_.head_size);
    next_values_ = over(problem_.v, problem_.value_size);
  }

  /// `head` counts from the piece's first key head.
  void attend_to_tile(const AttentionPiece& piece, int head, int key) {
    const int kv_head = piece.first_kv_head + head;
    tile_.load(TileSource<Input>{
        .keys = {problem_.k.row<Input>(piece.batch, key, kv_head), problem_.k.token_stride},
        .values = {problem_.v.row<Input>(piece.batch, key, kv_head), problem_.v.token_stride},
        .count = std::min(tile_keys_, piece.key_end - key)});
    const float key_scale = problem_.k_scales.at(piece.batch, key, kv_head);
    const float value_scale = problem_.v_scales.at(piece.batch, key, kv_head);
    const auto keys_seen = [&](const RowState& row)
                               HWY_ATTR { return std::min(tile_keys_, row.key_end - key); };
    const Rows<float> scores{scores_.data(), Tile::max_keys};
    std::array<float, Tile::max_rows> largest{};
    std::array<float, Tile::max_rows> decay{};

    const int row_end = (head + 1) * piece.rows_per_kv_head;
    for (int first = row_end - piece.rows_per_kv_head; first < row_end; first += Tile::max_rows) {
      RowState* const states = block_.states + first;
      const int rows = std::min(Tile::max_rows, row_end - first);
      const GroupShape group{rows, keys_seen(states[rows - 1])};
      if (group.keys <= 0) continue;

      tile_.score(group, block_.queries.from(first), scores, next_keys_);
      for (int row = 0; row < rows; ++row) {
        const auto scale = static_cast<float>(states[row].scale * key_scale);
        largest[row] = make_logits(scores[row], group.keys, keys_seen(states[row]), scale);
      }
      for (int row = 0; row < rows; ++row) {
        decay[row] = states[row].softmax.update(scores[row], group.keys, largest[row]);
      }
      tile_.accumulate(group, scores, {block_.sums.from(first), decay.data(), value_scale},
                       next_values_);
    }
  }

  HWY_ALIGN std::array<float, std::size_t{Tile::max_rows} * Tile::max_keys> scores_{};
  const AttentionProblem& problem_;
  const AttentionSchedule& schedule_;
  int tile_keys_;
  RowBlock block_;
  Tile tile_;
  Lookahead next_keys_;
  Lookahead next_values_;
};

template <class Input, class Tile>
void run_attention(const AttentionProblem& problem, const AttentionSchedule& schedule,
                   int tile_keys, int threads) {
  using Worker = AttentionWorker<Input, Tile>;
  Arena worker_size;
  Arena totals_size;
  Worker(problem, schedule, tile_keys, worker_size);
  BlockTotals(problem, schedule.block_rows(), totals_size);

  // Where the keys are split, each piece's totals wait for the others'.
  const bool is_split = schedule.splits() > 1;
  const int workers = worker_count(schedule.pieces(), threads);
  const Scratch for_workers(workers, worker_size.used());
  const Scratch for_totals(is_split ? static_cast<int>(schedule.pieces()) : workers,
                           totals_size.used());
  const auto totals_at = [&](std::int64_t index) HWY_ATTR {
    Arena arena = for_totals.arena(static_cast<int>(index));
    return BlockTotals(problem, schedule.block_rows(), arena);
  };

  parallel_for(schedule.pieces(), threads, [&](std::int64_t index, int worker) HWY_ATTR {
    const AttentionPiece piece = schedule.piece(index);
    const BlockTotals totals = totals_at(is_split ? index : worker);
    Arena arena = for_workers.arena(worker);
    Worker(problem, schedule, tile_keys, arena).attend(piece, totals);
    if (!is_split) write_results(problem, schedule, piece, totals);
  });
  if (!is_split) return;

  parallel_for(schedule.blocks(), threads, [&](std::int64_t block, int /*worker*/) HWY_ATTR {
    const AttentionPiece piece = schedule.piece(block);
    const BlockTotals totals = totals_at(block);
    for (int split = 1; split < schedule.splits(); ++split) {
      const BlockTotals part = totals_at(split * schedule.blocks() + block);
      for (int row = 0; row < piece.rows(); ++row) totals[row].add(part[row]);
    }
    write_results(problem, schedule, piece, totals);
  });
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
HWY_AFTER_NAMESPACE();

// Dispatch may ask any instance for its verdict, so this part keeps to the baseline instructions.
namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

/// Config gives `Input`, and the most `queries` and `keys` in a tile. A query counts once for each
/// head of its group. Scales are read at run time, so the modes of one type share their code.
template <class Config>
struct Attention {
  static_assert(Config::queries % rows_per_group == 0);
  static_assert(max_tile_keys % Config::keys == 0);

  using Problem = AttentionProblem;
  using Input = typename Config::Input;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (!problem.is_plain()) return refuse("this instance takes only plain dense batches");
    return {};
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    // A core does about 1.6 vector multiply-adds a cycle, at 3 GHz.
    constexpr double products_per_microsecond = 4800.0 * (QK_HAS_VECTORS ? lanes : 1);
    // Converting a tile costs as much as this many more rows.
    constexpr double conversion = 8.0;
    const double keys_seen = (problem.key_end(0) + problem.key_end(problem.queries - 1)) / 2.0;
    const double rows = 1.0 * problem.batches * problem.heads * problem.queries;
    const double products = rows * (1 + conversion / Config::queries) * (keys_seen + Config::keys) *
                            (problem.head_size + problem.value_size);
    return products / products_per_microsecond / std::max(device.compute_units, 1);
  }

  static void run(const Problem& problem, const Launch& launch) {
    const AttentionSchedule schedule(problem, Config::queries, launch.threads);
    if (DirectTile<Input>::suits(problem, schedule.rows_per_kv_head())) {
      run_attention<Input, DirectTile<Input>>(problem, schedule, Config::keys, launch.threads);
    } else {
      run_attention<Input, PackedTile>(problem, schedule, Config::keys, launch.threads);
    }
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
