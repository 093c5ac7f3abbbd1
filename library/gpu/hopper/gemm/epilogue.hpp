// What a consumer does with a tile's sums: scales, bias, any activation, and the store.
#pragma once

#include "formats/chosen_type.hpp"
#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/activation.hpp"
#include "gpu/hopper/gemm/out_scales.hpp"
#include "gpu/hopper/gemm/out_writer.hpp"

namespace quantkernels::gpu::hopper::gemm {

QK_DEVICE float to_float(float sum) { return sum; }

/// Volatile, or the compiler would convert every pass's sums ahead of the loop over passes.
QK_DEVICE float to_float(std::int32_t sum) {
  float value = 0;
  asm volatile("cvt.rn.f32.s32 %0, %1;" : "=f"(value) : "r"(sum));
  return value;
}

QK_DEVICE bool is_byte(DType type) {
  return type == DType::e4m3 || type == DType::e5m2 || type == DType::int8;
}

template <class Shape>
class Epilogue {
  using Sum = typename Shape::Sum;
  using Sums = typename Shape::template Strips<Sum>;
  using Results = typename Shape::template Strips<float>;

 public:
  QK_DEVICE Epilogue(const Parameters& parameters, Shared<Shape> shared, int consumer)
      : parameters_(parameters),
        shared_(shared),
        scales_(shared.barriers().epilogue),
        out_(parameters, shared, consumer),
        consumer_(consumer) {}

  /// `sums` begins with those of the work's `rows`.
  QK_DEVICE void run(Sums& sums, const Work& work, IndexRange rows) {
    const GemmProblem& problem = parameters_.problem;
    const OutWindow window = out_.window_of(work, rows);
    const bool has_scales_or_bias = !Shape::has_block_scales || problem.bias_type != DType::none;
    out_.wait_for_staging();
    if (has_scales_or_bias) scales_.wait_until_full();

    if (std::is_integral_v<Sum> && problem.out_type == DType::int32) {
      const Columns columns = own_columns();
      out_.template write<float>(window, [&](int strip, int i, int j) {
        return __uint_as_float(static_cast<unsigned>(sums[strip](i, j)) +
                               __float_as_uint(columns.biases[strip][i]));
      });
    } else if (!Shape::has_block_scales && !(Shape::tile.can_fuse() && parameters_.is_nonlinear)) {
      store(window, linear_results(sums, rows));
    } else {
      auto& results = reinterpret_cast<Results&>(sums);
      if (has_scales_or_bias) {
        const auto result_of = linear_results(sums, rows);
        const int size =
            Shape::tile.is_upright() ? parameters_.schedule.tiling().columns : window.rows;
        for_each_value<Shape>(size, [&](int i, int j) {
          QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) {
            results[strip](i, j) = result_of(strip, i, j);
          }
        });
      }
      finish(results, work.group, window);
    }
    if (has_scales_or_bias) scales_.release();
  }

 private:
  /// A thread's, in the transposed form.
  struct Columns {
    float scales[Shape::strips][thread_rows];
    float biases[Shape::strips][thread_rows];
  };

  QK_DEVICE Columns own_columns() const {
    Columns columns;
    QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        const int column = (consumer_ * Shape::strips + strip) * strip_size + row_of_thread(i);
        columns.scales[strip][i] = Shape::has_block_scales ? 1 : shared_.b_scales()[column];
        columns.biases[strip][i] = shared_.biases()[column];
      }
    }
    return columns;
  }

  /// A function of `(strip, i, j)` that applies the scales and the bias.
  QK_DEVICE auto linear_results(Sums& sums, IndexRange rows) const {
    if constexpr (Shape::tile.is_upright()) {
      return [&sums, biases = shared_.biases()](int strip, int i, int j) {
        return sums[strip](i, j) + along_free_axis(biases, j);
      };
    } else {
      return [&sums, columns = own_columns(), row_scales = shared_.a_scales() + rows.begin](
                 int strip, int i, int j) {
        return scale_and_add(to_float(sums[strip](i, j)),
                             Shape::has_block_scales ? 1 : along_free_axis(row_scales, j),
                             columns.scales[strip][i], columns.biases[strip][i]);
      };
    }
  }

  QK_DEVICE void finish(Results& results, int group, const OutWindow& window) {
    const GemmProblem& problem = parameters_.problem;
    const auto result_of = [&](int strip, int i, int j) { return results[strip](i, j); };
    if constexpr (Shape::tile.can_fuse()) {
      if (problem.activation != Activation::none) activate<Shape>(problem, results, window.rows);
      if (problem.out_scales.data != nullptr) {
        if constexpr (Shape::tile.is_upright()) {
          scale_upright(problem, results[0], group, window);
        } else {
          TransposedScaler<Shape>(problem, shared_, consumer_).apply(results, group, window);
        }
      }
      if (is_byte(problem.out_type)) {
        return with_built_type<E4M3, E5M2, std::int8_t>(
            problem.out_type,
            [&]<class Element>() QK_INLINED { out_.template write<Element>(window, result_of); });
      }
    }
    store(window, result_of);
  }

  template <class ResultOf>
  QK_DEVICE void store(const OutWindow& window, ResultOf result_of) {
    with_built_type<Bf16, Fp16, float>(
        staging_type(parameters_.problem),
        [&]<class Element>() QK_INLINED { out_.template write<Element>(window, result_of); });
  }

  const Parameters& parameters_;
  Shared<Shape> shared_;
  Cursor<1> scales_;
  OutWriter<Shape> out_;
  int consumer_;
};

}  // namespace quantkernels::gpu::hopper::gemm
