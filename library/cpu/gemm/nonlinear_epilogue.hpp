// The activation, the gate and the 8-bit cast, on a tile of a × bᵀ + bias that is still in cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/gemm/schedule.hpp"
#include "cpu/matmul/products.hpp"
#include "cpu/quantize/rows.hpp"
#include "formats/chosen_type.hpp"
#include "formats/scales.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

class NonlinearEpilogue {
 public:
  /// `tile` is of out, and begins a block of its scales.
  NonlinearEpilogue(const GemmProblem& problem, const Tile& tile, TileShape shape, Arena& arena)
      : problem_(problem),
        tile_(tile),
        linear_{arena.take<float>(shape.rows * shape.columns * runs()), shape.columns * runs()},
        values_(arena.take<float>(shape.columns)),
        up_(arena.take<float>(shape.columns)),
        multipliers_(arena.take<float>(shape.columns)) {}

  /// The runs of b's rows that the tile needs.
  int runs() const { return problem_.is_gated() ? 2 : 1; }

  /// Where a run's part of a × bᵀ + bias belongs.
  Rows<float> linear(int run) const { return linear_.from(0, run * tile_.columns); }

  void write() const {
    std::fill_n(values_, round_up(tile_.columns, lanes), 0.0F);
    std::fill_n(up_, round_up(tile_.columns, lanes), 0.0F);
    for (int row = 0; row < tile_.rows; ++row) {
      activate(linear_[row]);
      with_built_type<float, Fp16, Bf16, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, std::int8_t>(
          problem_.out_type, [&]<class Out>() HWY_ATTR { store_row<Out>(tile_.first_row + row); });
    }
  }

 private:
  void activate(const float* linear) const {
    const int columns = tile_.columns;
    if (problem_.gate == GateLayout::interleaved) {
      for (int column = 0; column < columns; ++column) {
        values_[column] = linear[2 * column];
        up_[column] = linear[2 * column + 1];
      }
    } else {
      std::copy_n(linear, columns, values_);
      if (problem_.is_gated()) std::copy_n(linear + columns, columns, up_);
    }
    if (problem_.activation != Activation::clamped_swiglu) {
      return quantize::activate_row(problem_.activation, values_,
                                    problem_.is_gated() ? up_ : nullptr, columns);
    }
    for (int done = 0; done < columns; done += lanes) {
      store(
          Activations<quantize::VectorMath>::clamped_swiglu(load(values_ + done), load(up_ + done)),
          values_ + done);
    }
  }

  template <class Out>
  void store_row(int row) const {
    Out* const out = problem_.out.at<Out>(tile_.group, row, tile_.first_column);
    if constexpr (is_quantized<Out>) {
      const int block = 1 << problem_.out_scales.k_shift;
      for (int first = 0; first < tile_.columns; first += block) {
        multipliers_[first / block] =
            1.0F / scale_of(row, first, std::min(block, tile_.columns - first));
      }
      quantize::encode_row<Out>({.values = values_,
                                 .count = tile_.columns,
                                 .block = block,
                                 .multipliers = multipliers_,
                                 .codes = reinterpret_cast<std::uint8_t*>(out),
                                 .upcoming = nullptr,
                                 .input_bytes = 0},
                                {});
    } else {
      convert(values_, out, tile_.columns);
    }
  }

  /// Reads a block's scale, or computes and writes it.
  float scale_of(int row, int first, int count) const {
    const MatrixScales& scales = problem_.out_scales;
    const int column = tile_.first_column + first;
    if (scales.data == nullptr || problem_.scales_given) return scales.at(tile_.group, row, column);
    float amax = 0;
    quantize::raise_maxima(values_ + first, count, gemm_scale_block, &amax);
    const float scale = ScaleRule{problem_.out_largest, false}.scale_for(magnitude_of(amax));
    *scales.address(tile_.group, row, column / gemm_scale_block) = scale;
    return scale;
  }

  const GemmProblem& problem_;
  const Tile& tile_;
  Rows<float> linear_;
  float* values_;
  float* up_;
  float* multipliers_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
