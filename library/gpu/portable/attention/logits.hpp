// Turns a wave's QK scores into logits.
#pragma once

#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/attention/parameters.hpp"

namespace quantkernels::gpu::portable::attention {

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
                      int first_key, const TileScales& key_scales) const {
    Logits logits;
    QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
        logits(i, j) = static_cast<float>(scores(i, j)) * factor(i, key_scales);
      }
    }
    modify(logits, shared, parameters, first_key, key_scales);
    if (is_masked(first_key, shared.tile.unmasked_keys))
      mask(logits, shared, parameters, first_key);
    return logits;
  }

  /// What all of a row's scores in the tile are multiplied by.
  QK_DEVICE float factor(int i, const TileScales& key_scales) const {
    const float first = Shape::has_scales ? key_scales.first : 1.0F;
    return row_scales_[i] * (Shape::has_scales && key_scales.vary ? 1.0F : first);
  }

  QK_DEVICE static void modify(Logits& logits, Shared& shared, const Parameters& parameters,
                               int first_key, const TileScales& key_scales) {
    const AttentionProblem& problem = parameters.problem;
    if (Shape::has_scales && key_scales.vary) {
      const float* own = key_scales.of_keys + Logits::first_column();
      for_each_logit(logits, [&](float& logit, int, int column) { logit *= own[column]; });
    }
    if (!Shape::is_plain && parameters.changes_logits) {
      const TileRows rows{shared.tile};
      if (problem.restores_mean()) {
        for_each_logit(
            logits, [&](float& logit, int i, int) { logit += shared.mean_logits[rows.place(i)]; });
      }
      LogitTransform(problem, shared.tile.sequence, first_key, rows)
          .template modify<Modifiers::any>(logits, shared.softcap);
    }
  }

  QK_DEVICE static bool is_masked(int first_key, KeyRange unmasked) {
    return first_key < unmasked.begin || first_key + Shape::keys > unmasked.end;
  }

  QK_DEVICE static void mask(Logits& logits, Shared& shared, const Parameters& parameters,
                             int first_key) {
    LogitTransform(parameters.problem, shared.tile.sequence, first_key, TileRows{shared.tile})
        .mask(logits);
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

}  // namespace quantkernels::gpu::portable::attention
