// Attention forward on the CPU. The softmax and the sums are fp32, whatever the input type.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/attention/block.hpp"
#include "cpu/attention/dropout.hpp"
#include "cpu/attention/int8_scores.hpp"
#include "cpu/attention/keys.hpp"
#include "cpu/attention/logits.hpp"
#include "cpu/attention/lookahead.hpp"
#include "cpu/attention/schedule.hpp"
#include "cpu/attention/tiles.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

/// What all of a call's tasks share.
struct Call {
  const AttentionProblem& problem;
  Formats formats;
  int tile_keys;
  int block_rows;
};

/// Divides the scales by the first one's significand, and returns that. Where they are all alike,
/// they then add no rounding error to the probabilities.
inline float factor_out(PerKey<float>& scales) {
  if (!std::isnormal(scales[0])) return 1;
  const float significand = std::scalbn(scales[0], -std::ilogb(scales[0]));
  for (float& scale : scales) scale /= significand;
  return significand;
}

/// Computes one task, on one thread.
template <class Tile>
class Worker {
 public:
  Worker(const Call& call, const Task& task, Arena& arena)
      : problem_(call.problem),
        formats_(call.formats),
        task_(task),
        tile_keys_(std::min(call.tile_keys, Tile::max_keys)),
        block_(problem_, call.block_rows, Tile::max_rows, arena),
        tile_(problem_, formats_, task.rows_per_kv_head, arena),
        logits_(problem_, task.sequence) {}

  void attend(const BlockTotals& totals) {
    block_.load(problem_, formats_.q, task_);
    for (int row = 0; row < task_.rows(); ++row) totals[row].clear();
    if (task_.keys.begin == task_.keys.end) return;
    tile_.prepare(block_.queries, task_.rows());

    const Places blank{{problem_.k, problem_.k_scales, formats_.k.bytes},
                       {problem_.v, problem_.v_scales, formats_.v.bytes}};
    std::array<Places, 2> both{blank, blank};
    Places* now = both.data();
    Places* next = now + 1;
    // Tiles start at fixed multiples, so the result does not depend on how the rows are divided.
    find(*now, std::max(task_.keys.begin / tile_keys_ * tile_keys_,
                        problem_.live_keys(task_.sequence).begin));
    block_.clear_accumulators();
    for (; now->keys.count() > 0; std::swap(now, next)) {
      const int end = now->keys.keys().end;
      find(*next, end);
      look_ahead(*next);
      for (int head = 0; head < task_.kv_heads; ++head) attend_to_tile(*now, head);
      if (end % task_.partition_keys == 0 || end == task_.keys.end) {
        block_.add_to(totals);
        block_.clear_accumulators();
      }
    }
  }

 private:
  struct Places {
    TilePlaces keys;
    TilePlaces values;
  };

  void find(Places& places, int first_key) const {
    const Sequence& sequence = task_.sequence;
    const KeyRange keys{first_key, std::min(round_up(first_key + 1, tile_keys_), task_.keys.end)};
    places.keys.find(problem_, sequence, sequence.k_scale_row, keys);
    places.values.find(problem_, sequence, sequence.v_scale_row, keys);
  }

  void look_ahead(const Places& places) {
    next_keys_ = {places.keys, task_.first_kv_head, task_.kv_heads,
                  problem_.head_size * formats_.k.bytes};
    next_values_ = {places.values, task_.first_kv_head, task_.kv_heads,
                    problem_.value_size * formats_.v.bytes};
  }

  /// `head` counts from the task's first KV head.
  void attend_to_tile(const Places& places, int head) {
    const int kv_head = task_.first_kv_head + head;
    tile_.load({places.keys.rows(kv_head), places.values.rows(kv_head), places.keys.count()});
    places.keys.read_scales(kv_head, formats_.k.factor, key_scales_);
    places.values.read_scales(kv_head, formats_.v.factor, value_scales_);
    const float value_factor = Tile::rounds_probabilities ? factor_out(value_scales_) : 1;
    const Rows<float> scores{scores_.data(), Tile::max_keys};
    std::array<float, Tile::max_rows> max{};
    std::array<float, Tile::max_rows> decay{};

    const int row_end = (head + 1) * task_.rows_per_kv_head;
    for (int first = row_end - task_.rows_per_kv_head; first < row_end; first += Tile::max_rows) {
      RowState* const states = block_.states + first;
      const int rows = std::min(Tile::max_rows, row_end - first);
      KeyRange keys = places.keys.keys();
      keys.end = std::min(keys.end, states[rows - 1].logits.unmasked.end);
      if (keys.end <= std::max(keys.begin, states[0].logits.unmasked.begin)) continue;

      const GroupShape group{rows, keys.end - keys.begin};
      tile_.score(group, block_.queries.from(first), scores, next_keys_);
      for (int row = 0; row < rows; ++row) {
        max[row] = logits_.make(states[row].logits, keys, key_scales_.data(), scores[row]);
      }
      for (int row = 0; row < rows; ++row) {
        decay[row] =
            states[row].softmax.update(scores[row], group.keys, max[row], value_scales_.data());
      }
      for (int row = 0; row < rows && problem_.dropout.is_on(); ++row) {
        drop(problem_.dropout, task_.sequence.index, states[row].logits, keys, scores[row]);
      }
      tile_.accumulate(group, scores, {block_.acc.from(first), decay.data(), value_factor},
                       next_values_);
    }
  }

  HWY_ALIGN std::array<float, std::size_t{Tile::max_rows} * Tile::max_keys> scores_{};
  HWY_ALIGN PerKey<float> key_scales_{};
  HWY_ALIGN PerKey<float> value_scales_{};
  const AttentionProblem& problem_;
  const Formats& formats_;
  const Task& task_;
  int tile_keys_;
  RowBlock block_;
  Tile tile_;
  LogitMaker logits_;
  Lookahead next_keys_;
  Lookahead next_values_;
};

template <class Tile>
void run_attention(const Call& call, const Schedule& schedule, int threads) {
  const AttentionProblem& problem = call.problem;
  Arena worker_size;
  Arena partials_size;
  BlockTotals(problem, call.block_rows, worker_size);
  const Worker<Tile> measured(call, schedule.task(0), worker_size);
  BlockTotals(problem, schedule.partial_rows(), partials_size);
  const Scratch for_workers(worker_count(schedule.tasks(), threads), worker_size.used());
  const Scratch for_partials(1, partials_size.used());
  Arena partials_arena = for_partials.arena(0);
  const BlockTotals partials(problem, schedule.partial_rows(), partials_arena);

  parallel_for(schedule.tasks(), threads, [&](std::int64_t index, int worker) HWY_ATTR {
    const Task task = schedule.task(index);
    Arena arena = for_workers.arena(worker);
    const BlockTotals totals = task.parts > 1 ? partials.from(task.first_partial_row)
                                              : BlockTotals(problem, call.block_rows, arena);
    if (DirectTile::suits(problem, task)) {
      Worker<DirectTile>(call, task, arena).attend(totals);
    } else {
      Worker<Tile>(call, task, arena).attend(totals);
    }
    if (task.parts == 1) write_results(problem, task, totals);
  });

  const auto& blocks = schedule.split_blocks();
  parallel_for(std::ssize(blocks), threads, [&](std::int64_t block, int /*worker*/) HWY_ATTR {
    const Task task = schedule.task(blocks[block]);
    const BlockTotals totals = partials.from(task.first_partial_row);
    for (std::int64_t part = 1; part < task.parts; ++part) {
      const BlockTotals later = totals.from(part * task.partial_stride);
      for (int row = 0; row < task.rows(); ++row) totals[row].add(later[row]);
    }
    write_results(problem, task, totals);
  });
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();

// Dispatch may ask any instance for its verdict, so this part keeps to the baseline instructions.
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

template <class Input>
using Fp32Tile = PackedTile<Fp32Products, std::conditional_t<std::is_same_v<Input, std::int8_t>,
                                                             Int8ScoreProducts, Fp32Products>>;

/// Config gives `Input`, `Value`, and the most `queries` and `keys` in a tile. A query counts once
/// for each head of its GQA group. Scales are read at run time, so the modes share code.
template <class Config, class Tile = Fp32Tile<typename Config::Input>>
struct Attention {
  static_assert(Config::queries % rows_per_group == 0);
  static_assert(max_tile_keys % Config::keys == 0);

  using Problem = AttentionProblem;

  static Refusal check(const Problem& /*problem*/, const DeviceProperties& /*device*/) {
    return {};
  }

  static void run(const Problem& problem, const Launch& launch) {
    const Schedule schedule(problem, Config::queries, launch.threads);
    if (schedule.tasks() == 0) return;
    const Formats formats{format_of<typename Config::Input>, format_of<KeyTypeOf<Config>>,
                          format_of<typename Config::Value>};
    run_attention<Tile>({problem, formats, Config::keys, schedule.block_rows()}, schedule,
                        launch.threads);
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
