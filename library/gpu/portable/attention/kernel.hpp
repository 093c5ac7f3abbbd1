// The portable attention kernel. A block takes one tile of packed rows, and a wave some of them.
#pragma once

#include <cstdint>

#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/attention/block.hpp"
#include "gpu/portable/attention/copy.hpp"
#include "gpu/portable/attention/keys.hpp"
#include "gpu/portable/attention/mma.hpp"
#include "gpu/portable/attention/output.hpp"
#include "gpu/portable/attention/results.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

struct Parameters : BlockParameters {
  Parameters(const BlockParameters& block, DType key_type, int tile_keys)
      : BlockParameters(block),
        q(problem.q, problem.head_size, problem.input_type),
        k(problem.k, problem.head_size, key_type),
        v(problem.v, problem.value_size, problem.value_type),
        k_scales_vary(varies_within_tile(problem, problem.k_scales, tile_keys)),
        v_scales_vary(varies_within_tile(problem, problem.v_scales, tile_keys)),
        changes_logits(problem.has_score_modifiers() || problem.restores_mean()) {}

  RowSource q, k, v;
  bool k_scales_vary;  ///< Within a tile
  bool v_scales_vary;
  bool changes_logits;
};

/// Turns a wave's QK scores into logits.
template <class Shape>
class WaveLogits {
  using Logits = Shape::Logits;
  using Shared = Shape::Shared;

 public:
  /// The whole block calls this. A barrier must follow before the first tile.
  QK_DEVICE WaveLogits(Shared& shared, const AttentionProblem& problem, const QueryTile& tile) {
    QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
      const auto [query, head] = tile.row(Shape::first_row_of_wave() + Logits::row(i));
      row_scales_[i] = (Shape::has_scales ? problem.q_scale(tile.sequence, query, head) : 1) *
                       (problem.softmax_scale * log2_e);
    }
    if (thread_index() == 0) shared.softcap = problem.softcap;
    if (problem.restores_mean()) find_mean_logits(shared, problem, tile);
  }

  template <class Scores>
  QK_DEVICE Logits of(const Scores& scores, Shared& shared, const Parameters& parameters,
                      int first_key, const float* key_scales) const {
    const AttentionProblem& problem = parameters.problem;
    const bool scales_vary = Shape::has_scales && parameters.k_scales_vary;
    const float first_scale = Shape::has_scales ? key_scales[0] : 1.0F;
    const float key_scale = scales_vary ? 1.0F : first_scale;
    Logits logits;
    QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
        logits(i, j) = static_cast<float>(scores(i, j)) * (row_scales_[i] * key_scale);
      }
    }
    if (scales_vary) {
      const float* own = key_scales + Logits::first_column();
      for_each_logit(logits, [&](float& logit, int, int column) { logit *= own[column]; });
    }

    const QueryTile& tile = shared.tile;
    if (parameters.changes_logits) {
      const TileRows rows{tile};
      if (problem.restores_mean()) {
        for_each_logit(
            logits, [&](float& logit, int i, int) { logit += shared.mean_logits[rows.place(i)]; });
      }
      LogitTransform(problem, tile.sequence, first_key, rows)
          .template modify<Modifiers::any>(logits, shared.softcap);
    }
    const KeyRange unmasked = tile.unmasked_keys;
    if (first_key < unmasked.begin || first_key + Shape::keys > unmasked.end) {
      LogitTransform(problem, tile.sequence, first_key, TileRows{tile}).mask(logits);
    }
    return logits;
  }

 private:
  /// A lane's rows, worked out in the branch that needs them.
  struct TileRows {
    QK_DEVICE int place(int i) const {
      constexpr int wave_size = Shape::LogitInstruction::wave_size;
      return thread / wave_size * Shape::wave_queries + Logits::row(i, thread % wave_size);
    }
    QK_DEVICE LogitRow operator()(int i) const { return tile.row(place(i)); }

    const QueryTile& tile;
    int thread = unhoisted_thread_index();
  };

  QK_DEVICE static void find_mean_logits(Shared& shared, const AttentionProblem& problem,
                                         const QueryTile& tile) {
#pragma unroll 1
    for (int row = thread_index(); row < Shape::queries; row += Shape::threads) {
      const LogitRow where = tile.row(row);
      const auto find = [&]<class Input>(Input) {
        shared.mean_logits[row] =
            problem.mean_logit<Input>(tile.sequence, where.query, where.head) * log2_e;
      };
      if (!Shape::may_widen_queries || problem.input_type == DType::fp16) {
        find(typename Shape::KeyElement{});
      } else if constexpr (Shape::may_widen_queries) {
        with_byte_format(problem.input_type, find);
      }
    }
  }

  float row_scales_[Logits::lane_rows];
};

struct KeyOffsets {
  QK_DEVICE std::int64_t operator()(int own, int more) const { return offsets[own + more]; }
  const std::int64_t* offsets;
};

template <class Shape>
QK_DEVICE auto start_keys(typename Shape::Shared& shared, const RowSource& source, int step) {
  return start_copy<Shape::key_bytes, Shape::threads, CopyKind::as_rows>(
      shared.keys_of(step), source, KeyOffsets{shared.table.of(step).k_offsets});
}

template <class Shape>
QK_DEVICE auto start_values(typename Shape::Shared& shared, const RowSource& source, int step) {
  constexpr CopyKind kind = Shape::transposes_values ? CopyKind::transposed : CopyKind::as_rows;
  const std::int64_t* offsets = shared.table.of(step).v_offsets;
  return start_copy<Shape::value_bytes, Shape::threads, kind>(
      shared.values_of(step), source, [=](int own, int more) {
        return offsets[ProbabilityOperand<Shape>::key_at(own) +
                       ProbabilityOperand<Shape>::key_at(more)];
      });
}

/// The main loop, over the tiles of keys that are not fully masked. There must be one.
template <class Shape>
QK_DEVICE void attend(Softmax<Shape>& softmax, Output<Shape>& output,
                      typename Shape::Shared& shared, const Parameters& parameters,
                      const QueryTile& tile) {
  const AttentionProblem& problem = parameters.problem;
  int step = static_cast<unsigned>(tile.keys.begin) / Shape::keys;
  KeyWalk<Shape::keys, Shape::has_scales, Shape::threads> walk(problem, tile, step);
#pragma unroll 1
  for (int ahead = 0; ahead < 2; ++ahead) {
    walk.advance(shared.table, problem, shared.tile, step + ahead);
  }
  const WaveLogits<Shape> logits(shared, problem, tile);
  const WaveQueries<Shape> queries(shared, problem, parameters.q, tile);

  // With one stage, V loads while K is in use, and the next K while V is. With two, V too is a
  // tile ahead, and one barrier is enough.
  constexpr int values_ahead = Shape::stages - 1;
  auto keys = start_keys<Shape>(shared, parameters.k, step);
  if constexpr (values_ahead > 0) start_values<Shape>(shared, parameters.v, step).finish();

  do {
    keys.finish();
    block_barrier();
    walk.advance(shared.table, problem, shared.tile, step + 2);
    const auto values = start_values<Shape>(shared, parameters.v, step + values_ahead);
    const auto scores = queries.times(shared, shared.keys_of(step));
    // clang would move gfx11's MMAs past the copy's branches, away from their operands' reads.
    if constexpr (!Shape::has_bulky_operands) values.finish();
    const auto& scales = shared.table.of(step);
    auto tile_logits = logits.of(scores, shared, parameters, step * Shape::keys, scales.k_scales);
    if constexpr (Shape::has_bulky_operands) values.finish();

    if constexpr (values_ahead == 0) block_barrier();
    keys = start_keys<Shape>(shared, parameters.k, step + 1);
    output.add(softmax.update(tile_logits, {scales.v_scales, parameters.v_scales_vary}),
               shared.values_of(step), problem.value_size);
  } while (++step * Shape::keys < shared.tile.keys.end);
  if constexpr (has_async_copy) wait_for_async_copies();
}

template <class Shape, class Tile>
QK_DEVICE void store_rows(const Tile& acc, typename Shape::Shared& shared,
                          const BlockParameters& parameters, const QueryTile& tile) {
  constexpr int width = Shape::OutputTile::columns;
#pragma unroll 1
  for (int first = 0; first < parameters.problem.value_size; first += width) {
    block_barrier();
    QK_UNROLL for (int column = 0; column < Shape::value_size; column += width) {
      if (column == first) acc.store(shared.output, Shape::first_row_of_wave(), column);
    }
    block_barrier();
    store_columns<Shape::threads>(parameters, tile, shared.output, first);
  }
}

template <class Shape>
QK_DEVICE void compute_tile(const Parameters& parameters, const QueryTile& tile) {
  auto& shared = shared_memory<typename Shape::Shared>();
  static_assert(OnlineSoftmax<Softmax<Shape>>);
  Softmax<Shape> softmax(parameters.problem);
  Output<Shape> output;
  if (!share_tile<Shape::threads>(shared, parameters, tile)) {
    softmax.set_nan();
  } else if (tile.keys.begin < tile.keys.end) {
    attend<Shape>(softmax, output, shared, parameters, tile);
  }
  const QueryTile reread = shared.tile;
  store_rows<Shape>(output.finish(softmax, parameters, reread), shared, parameters, reread);
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::least_occupancy)
    attention_kernel(const Parameters parameters) {
  run_block<Shape::queries, Shape::keys, Shape::LogitInstruction::wave_size>(
      parameters, [&](const QueryTile& tile) QK_INLINED { compute_tile<Shape>(parameters, tile); });
}

}  // namespace quantkernels::gpu::portable::attention
