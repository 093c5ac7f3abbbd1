// quantize_heads for heads wider than a panel. 128 tokens of those do not fit a block's registers,
// so it takes a few at a time, and reads them twice if they share a scale.
#pragma once

#include <cstdint>

#include "gpu/common/pdl.hpp"
#include "gpu/portable/heads/head_pass.hpp"

namespace quantkernels::gpu::portable::heads {

inline constexpr int wide_rows_at_once = 8;
inline constexpr int wide_threads = wide_rows_at_once * panel_lanes;

/// A thread's part of a unit: one vector of each panel, in every few tokens.
template <class Config>
class WideUnit {
 public:
  QK_DEVICE WideUnit(const HeadsParameters& parameters, std::int64_t unit)
      : problem_(parameters.problem),
        lanes_(parameters.lanes),
        tile_index_(parameters.heads.divide(unit).quotient),
        tile_(problem_.tile(tile_index_)),
        head_(static_cast<int>(parameters.heads.divide(unit).remainder)) {}

  QK_DEVICE void sum(float* sums) const {
    Row own{};
    for_each_token([&](int token) {
      const Row row = rotated(token);
      QK_UNROLL for (int panel = 0; panel < panels; ++panel) add(own.at[panel], row.at[panel]);
    });
    QK_UNROLL for (int panel = 0; panel < panels; ++panel) {
      const int first = panel * panel_columns;
      if (first >= problem_.size) break;
      if (panel > 0) block_barrier();
      sum_columns<wide_rows_at_once>(own.at[panel], lanes_, problem_.size - first, sums + first);
    }
  }

  QK_DEVICE MagnitudeBits amax() const {
    MagnitudeBits amax = 0;
    for_each_token([&](int token) { amax = larger(amax, prepared(token).amax()); });
    return largest_in_block<wave_size>(amax, wide_threads);
  }

  /// `amax` is the tile's, if its scale is to be computed.
  QK_DEVICE void write(MagnitudeBits amax) const {
    const bool is_per_token = problem_.reach == ScaleReach::token;
    float multiplier = 0;
    if (!is_per_token && (problem_.output.computes_scales || tile_.tokens > 0)) {
      multiplier = multiplier_of(tile_.first, amax, thread_index() == 0);
    }
    for_each_token([&](int token) {
      const Row row = prepared(token);
      if (is_per_token) amax = largest_in_lanes<wave_size>(row.amax(), panel_lanes);
      if (token >= end()) return;
      if (is_per_token) multiplier = multiplier_of(token, amax, lanes_.column() == 0);
      auto* to = problem_.output.values.row<typename Config::Codes>(tile_.sequence, token, head_);
      for_each_panel(token, [&](int panel, int column, int count) {
        store_vector(to + column, row.at[panel], count, multiplier);
      });
    });
  }

 private:
  static constexpr int wave_size = Config::Target::wave_size;
  static constexpr int panels = ceil_div(QuantizeHeadsProblem::max_size, panel_columns);

  /// What lies past the tile's tokens or the head's columns is 0.
  struct Row {
    QK_DEVICE MagnitudeBits amax() const {
      MagnitudeBits amax = 0;
      QK_UNROLL for (const RowVector<>& vector : at) amax = larger(amax, amax_of(vector));
      return amax;
    }

    RowVector<> at[panels];
  };

  QK_DEVICE int end() const { return tile_.first + tile_.tokens; }

  QK_DEVICE float multiplier_of(int token, MagnitudeBits amax, bool records) const {
    return problem_.multiplier(tile_index_, tile_, token, head_, amax, records);
  }

  /// The block stays together, so a token may lie past the end.
  template <class Visit>
  QK_DEVICE void for_each_token(Visit visit) const {
#pragma unroll 1
    for (int first = tile_.first; first < end(); first += wide_rows_at_once) {
      visit(first + lanes_.row());
    }
  }

  /// Calls `visit(panel, column, columns from there on)` for the thread's vectors that exist.
  template <class Visit>
  QK_DEVICE void for_each_panel(int token, Visit visit) const {
    QK_UNROLL for (int panel = 0; panel < panels; ++panel) {
      const int column = panel * panel_columns + lanes_.column();
      if (token < end() && column < problem_.size) visit(panel, column, problem_.size - column);
    }
  }

  QK_DEVICE Row rotated(int token) const {
    using Input = typename Config::Input;
    const Input* from = problem_.input.row<const Input>(tile_.sequence, token, head_);
    StoredVector<Input> stored[panels]{};
    for_each_panel(token, [&](int panel, int column, int count) {
      stored[panel] = StoredVector<Input>::read(from + column, 0, count);
    });
    Row row;
    QK_UNROLL for (int panel = 0; panel < panels; ++panel) row.at[panel] = stored[panel].widened();
    rotate<panels>(row.at, problem_.hadamard, lanes_.column());
    return row;
  }

  QK_DEVICE Row prepared(int token) const {
    Row row = rotated(token);
    for_each_panel(token, [&](int panel, int column, int count) {
      if (problem_.mean.is_present) {
        subtract(row.at[panel],
                 load_vector(problem_.mean.address(tile_.sequence, head_) + column, 0, count));
      }
      if (problem_.factors.is_present()) {
        multiply(row.at[panel], load_vector(problem_.factors.row(head_) + column, 0, count));
      }
    });
    return row;
  }

  const QuantizeHeadsProblem& problem_;
  RowLanes lanes_;
  std::int64_t tile_index_;
  TokenTile tile_;
  int head_;
};

template <class Config>
__global__ void __launch_bounds__(wide_threads)
    pass_over_wide_heads(const HeadsParameters parameters) {
  const QuantizeHeadsProblem& problem = parameters.problem;
  const std::int64_t index = parameters.first_block + block_index();
  pdl_wait_and_release();
  const WideUnit<Config> unit(parameters, index);
  if (parameters.pass == HeadPass::sum_columns) {
    return unit.sum(static_cast<float*>(parameters.scratch) + index * problem.size);
  }
  const bool only_finds = parameters.pass == HeadPass::find_amax;
  const bool computes_shared = problem.output.computes_scales && problem.reach != ScaleReach::token;
  const MagnitudeBits amax = only_finds || computes_shared ? unit.amax() : 0;
  if (!only_finds) return unit.write(amax);
  if (thread_index() == 0) static_cast<MagnitudeBits*>(parameters.scratch)[index] = amax;
}

}  // namespace quantkernels::gpu::portable::heads
