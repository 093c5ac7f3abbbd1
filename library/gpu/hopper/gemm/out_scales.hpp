// Dividing a tile's results by an 8-bit out's scales, which are read, or computed and written.
#pragma once

#include "formats/scales.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/hopper/gemm/fragment.hpp"
#include "gpu/hopper/gemm/out_writer.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// In the upright form a row lies within a quad of threads.
template <int columns>
QK_DEVICE void scale_upright(const GemmProblem& problem, Accumulator<columns>& results, int group,
                             const OutWindow& window) {
  constexpr int of_block = gemm_scale_block / 4;
  QK_UNROLL for (int block = 0; block < columns / gemm_scale_block; ++block) {
    const int columns_left = window.columns - block * gemm_scale_block;
    if (columns_left <= 0) break;
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      float amax = 0;
      QK_UNROLL for (int j = 0; j < of_block; ++j) {
        if (results.column_offset(j) >= columns_left - results.first_column()) continue;
        amax = max_or_nan(amax, fabsf(results(i, block * of_block + j)));
      }
      QK_UNROLL for (const int lane : {1, 2}) amax =
          max_or_nan(amax, __shfl_xor_sync(~0U, amax, lane));
      float scale = ScaleRule{problem.out_largest, false}.scale_for(magnitude_of(amax));
      if (row_of_thread(i) < window.rows) {
        float& stored = *problem.out_scales.address(group, window.first_row + row_of_thread(i),
                                                    window.first_column / gemm_scale_block + block);
        if (problem.scales_given) {
          scale = stored;
        } else if (quad_lane() == 0) {
          stored = scale;
        }
      }
      const float multiplier = 1.0F / scale;
      QK_UNROLL for (int j = 0; j < of_block; ++j) results(i, block * of_block + j) *= multiplier;
    }
  }
}

/// In the transposed form a row lies across the warps. A block of scales is one consumer's columns,
/// or with a gate both consumers'.
template <class Shape>
class TransposedScaler {
  using Results = typename Shape::template Strips<float>;
  static constexpr int partial_maxima = 2 * warpgroup_warps;

  struct Scratch {
    float maxima[partial_maxima][Shape::tile.free_size() + 8];  // Padded against bank conflicts
    float multipliers[Shape::tile.free_size()];
  };
  static_assert(sizeof(Scratch) <= scaling_scratch_bytes);

 public:
  QK_DEVICE TransposedScaler(const GemmProblem& problem, Shared<Shape> shared, int consumer)
      : problem_(problem),
        own_(*static_cast<Scratch*>(shared.staging(consumer))),
        other_(*static_cast<Scratch*>(shared.staging(1 - consumer))) {}

  QK_DEVICE void apply(Results& results, int group, const OutWindow& window) const {
    if (!problem_.scales_given) {
      write_maxima(results, window);
      sync_consumers<2>();
    }
#pragma unroll 1
    for (int row = thread_index() % warpgroup_size; row < window.rows; row += warpgroup_size) {
      if (window.columns > 0) own_.multipliers[row] = 1.0F / scale_of(group, window, row);
    }
    sync_consumers<2>();
    for_each_value<Shape>(window.rows, [&](int i, int j) {
      QK_UNROLL for (auto& strip : results) strip(i, j) *= along_free_axis(own_.multipliers, j);
    });
    sync_warpgroup();
  }

 private:
  QK_DEVICE void write_maxima(Results& results, const OutWindow& window) const {
    const unsigned lane = lane_index();
    // Each exchange leaves a lane half of its rows, with the maxima of twice the columns.
    const auto exchange = [&](float low, float high, unsigned bit) {
      const bool keeps_high = (lane & bit) != 0;
      return max_or_nan(keeps_high ? high : low,
                        __shfl_xor_sync(~0U, keeps_high ? low : high, bit));
    };
    float* const to = own_.maxima[thread_index() % warpgroup_size / warp_size * 2 + lane / 4 % 2] +
                      lane / 16 * 8 + lane % 4 * 2 + lane / 8 % 2;
    for_each_16<Shape>(window.rows, [&](int first) {
      float amax[4]{};
      QK_UNROLL for (int index = 0; index < Shape::strips * thread_rows; ++index) {
        const int strip = index / thread_rows;
        const int i = index % thread_rows;
        if (strip * strip_size + row_of_thread(i) >= window.columns) continue;
        QK_UNROLL for (int j = 0; j < 4; ++j) {
          amax[j] = max_or_nan(amax[j], fabsf(results[strip](i, first + j)));
        }
      }
      to[4 * first] = exchange(exchange(amax[0], amax[2], 16), exchange(amax[1], amax[3], 16), 8);
    });
  }

  QK_DEVICE float scale_of(int group, const OutWindow& window, int row) const {
    float& stored = *problem_.out_scales.address(group, window.first_row + row,
                                                 window.first_column / gemm_scale_block);
    if (problem_.scales_given) return stored;
    const Scratch& rest = problem_.is_gated() ? other_ : own_;
    float amax = 0;
    QK_UNROLL for (int part = 0; part < partial_maxima; ++part) {
      amax = max_or_nan(amax, max_or_nan(own_.maxima[part][row], rest.maxima[part][row]));
    }
    const float scale = ScaleRule{problem_.out_largest, false}.scale_for(magnitude_of(amax));
    if (window.first_column % gemm_scale_block == 0) stored = scale;
    return scale;
  }

  const GemmProblem& problem_;
  Scratch& own_;
  const Scratch& other_;
};

}  // namespace quantkernels::gpu::hopper::gemm
