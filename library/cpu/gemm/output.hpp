// The epilogue: per-tensor and per-channel scales, the bias, out's old value, and one rounding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/gemm/schedule.hpp"
#include "cpu/matmul/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "formats/chosen_type.hpp"
#include "problem/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

template <class Sum>
class Epilogue {
 public:
  Epilogue(const GemmProblem& problem, const Tile& tile, int most_columns, Arena& arena)
      : problem_(problem),
        tile_(tile),
        bias_(arena.take<Sum>(most_columns)),
        fp32_bias_(arena.take<float>(most_columns)),
        b_scales_(arena.take<float>(most_columns)) {}

  void write(Rows<Sum> sums) const {
    if constexpr (!std::is_same_v<Sum, float>) {
      if (problem_.out_type == dtype_of<Sum>) return write_unrounded(sums);
    }
    if constexpr (!std::is_same_v<Sum, double>) {
      with_built_type<float, Fp16, Bf16>(problem_.out_type, [&]<class Out>() HWY_ATTR {
        write_rounded(sums, Rows<Out>{out_row<Out>(0), problem_.out.row_stride});
      });
    }
  }

  template <class Out>
  void write_rounded(Rows<Sum> sums, Rows<Out> to) const {
    const DType bias_type = problem_.bias_type == DType::none ? DType::fp32 : problem_.bias_type;
    with_built_type<float, Fp16, Bf16>(bias_type,
                                       [&]<class Bias>() HWY_ATTR { read_bias<Bias>(fp32_bias_); });
    const bool is_scaled = problem_.k > 0 && !scales_vary_along_k(problem_.scale_mode);
    const int columns = tile_.columns;
    const bool accumulate = problem_.accumulate;
    const float tensor_scale = problem_.k > 0 ? problem_.b_tensor_scales.at(tile_.group, 0) : 1.0F;
    std::fill_n(b_scales_, round_up(columns, lanes), tensor_scale);
    for (int column = 0; is_scaled && column < columns; ++column) {
      b_scales_[column] *= problem_.b_scales.at(tile_.group, tile_.first_column + column);
    }

    for (int row = 0; row < tile_.rows; ++row) {
      const Floats a_scale =
          floats(is_scaled ? problem_.a_scales.at(tile_.group, tile_.first_row + row) : 1.0F);
      const auto values_at = [&](int column) HWY_ATTR {
        return hn::MulAdd(convert_lanes<float>(load_vector(sums[row] + column)),
                          hn::Mul(a_scale, load(b_scales_ + column)), load(fp32_bias_ + column));
      };
      Out* const out = to[row];
      int column = 0;
      for (; column + lanes <= columns; column += lanes) {
        const Floats values = values_at(column);
        store(accumulate ? hn::Add(values, load(out + column)) : values, out + column);
      }
      if (const int rest = columns - column; rest > 0) {
        Floats values = values_at(column);
        if (accumulate) values = hn::Add(values, load_first(out + column, rest));
        store_first(values, out + column, rest);
      }
    }
  }

 private:
  template <class Out>
  Out* out_row(int row) const {
    return problem_.out.at<Out>(tile_.group, tile_.first_row + row, tile_.first_column);
  }

  template <class From, class To>
  void read_bias(To* to) const {
    std::fill_n(to, round_up(tile_.columns, lanes), To{});
    for (int column = 0; problem_.bias_type != DType::none && column < tile_.columns; ++column) {
      to[column] =
          static_cast<To>(*problem_.bias.at<From>(tile_.group, 0, tile_.first_column + column));
    }
  }

  /// fp64, or int32, which wraps.
  void write_unrounded(Rows<Sum> sums) const {
    using Wrapping = std::conditional_t<std::is_integral_v<Sum>, std::uint32_t, Sum>;
    read_bias<Sum>(bias_);
    const int columns = tile_.columns;
    const bool accumulate = problem_.accumulate;
    for (int row = 0; row < tile_.rows; ++row) {
      Sum* const out = out_row<Sum>(row);
      for (int column = 0; column < columns; ++column) {
        const Wrapping value = static_cast<Wrapping>(sums[row][column]) + bias_[column];
        out[column] = static_cast<Sum>(accumulate ? value + out[column] : value);
      }
    }
  }

  const GemmProblem& problem_;
  const Tile& tile_;
  Sum* bias_;
  float* fp32_bias_;
  float* b_scales_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
