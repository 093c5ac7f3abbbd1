// A consumer's MMAs for one k-block, in each form and for one `size` of the free axis. Each class
// has `parts` MMAs, and says how to start one, get its scales, and promote its result.
// Shared memory is slow under wgmma's load, so scales are `fetch`ed some time before `combine`.
#pragma once

#include <numeric>

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// A part is a strip of b's rows, times all of a's.
template <class Shape, int size>
class TransposedProducts {
  static constexpr Accumulation accumulation = Shape::tile.accumulation;

 public:
  static constexpr int parts = Shape::strips;
  using Product = Accumulator<size, SumOf<typename Shape::A>>;
  using Sums = typename Shape::template Strips<typename Shape::Sum>;

  struct Scales {
    float of_row[round_up(size, 16) / 4];
    float of_column[thread_rows];
  };
  static constexpr int scale_registers = Shape::has_block_scales ? size / 4 : 0;
  static constexpr bool fetches_ahead = false;

  QK_DEVICE TransposedProducts(const GemmProblem& problem, Shared<Shape> shared, int consumer)
      : shared_(shared), first_strip_(consumer * parts), is_gated_(problem.is_gated()) {}

  QK_DEVICE void start(Product& product, int stage, int part) const {
    mma_async(product, k_major(shared_.b(stage), (first_strip_ + part) * strip_size),
              k_major(shared_.a(stage)), accumulation == Accumulation::in_place);
  }

  /// `scales` holds those of the part before, if there is one.
  QK_DEVICE void fetch(Scales& scales, int stage, int part) const {
    if constexpr (Shape::has_block_scales) {
      if (has_own_row_scales(part)) read_rows(scales, stage);
      const float* of_b = shared_.b_scales(stage);
      if constexpr (accumulation == Accumulation::block_scaled) {
        if (has_own_row_scales(part)) scales.of_column[0] = of_b[first_strip_ + part];
      } else {
        QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
          scales.of_column[i] = of_b[(first_strip_ + part) * strip_size + row_of_thread(i)];
        }
      }
    }
  }

  QK_DEVICE void combine(Scales& scales, int part) const {
    if constexpr (accumulation == Accumulation::block_scaled) {
      if (!has_own_row_scales(part)) return;
      QK_UNROLL for (int j = 0; j < Product::lane_columns; ++j) scales.of_row[j] *=
          scales.of_column[0];
    }
  }

  /// Going row by row keeps a row's scale in the operand cache: the register banks cannot serve
  /// three operands a cycle.
  QK_DEVICE static void promote(Sums& sums, Product& product, const Scales& scales, int part) {
    QK_UNROLL for (int j = 0; j < Product::lane_columns; ++j) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        auto value = static_cast<float>(product(i, j));
        if constexpr (accumulation == Accumulation::fully_scaled) value *= scales.of_column[i];
        float& sum = sums[part](i, j);
        sum = fmaf(value, Shape::has_block_scales ? scales.of_row[j] : 1, sum);
      }
    }
  }

 private:
  /// Two strips share a block of b's scales, unless they are gates and up values.
  QK_DEVICE bool has_own_row_scales(int part) const {
    return part == 0 || (accumulation == Accumulation::block_scaled && is_gated_);
  }

  QK_DEVICE void read_rows(Scales& scales, int stage) const {
    const auto* fours =
        reinterpret_cast<const Vector<float, 4>*>(shared_.a_scales(stage)) + quad_lane();
    QK_UNROLL for (int j = 0; j < Product::lane_columns; j += 4) {
      const Vector<float, 4> four = fours[j];
      QK_UNROLL for (int i = 0; i < 4; ++i) scales.of_row[j + i] = four.at[i];
    }
  }

  Shared<Shape> shared_;
  int first_strip_;
  bool is_gated_;
};

/// A part is the consumer's strip of a's rows, times all of b's, or half if registers are short.
template <class Shape, int size>
class UprightProducts {
 public:
  static constexpr int parts = size > 192 ? 2 : 1;
  static constexpr int part_size = size / parts;
  using Product = Accumulator<part_size, SumOf<typename Shape::A>>;
  using Sums = typename Shape::template Strips<float>;

  /// b's scales change only between such runs of columns: tiles begin at multiples of `size`, and
  /// strips of gates and of up values alternate.
  static constexpr int run = std::gcd(size, strip_size);

  struct Scales {
    float of_row[thread_rows];
    float of_b[size / run];
    float of_run[size / run][thread_rows];
  };
  static constexpr int scale_registers = size / run * thread_rows;
  /// `fetch` leaves alone what `promote` reads, so it may come a k-block early. With two parts that
  /// is 3% slower.
  static constexpr bool fetches_ahead = parts == 1;

  QK_DEVICE UprightProducts(const GemmProblem& /*problem*/, Shared<Shape> shared, int consumer)
      : shared_(shared),
        first_row_(consumer * strip_size),
        own_row_(pinned(first_row_ + row_of_thread(0))) {}

  QK_DEVICE void start(Product& product, int stage, int part) const {
    mma_async(product, k_major(shared_.a(stage), first_row_),
              k_major(shared_.b(stage), part * part_size));
  }

  QK_DEVICE void fetch(Scales& scales, int stage, int part) const {
    if (part > 0) return;
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) scales.of_row[i] =
        shared_.a_scales(stage)[own_row_ + 8 * i];
    QK_UNROLL for (int column = 0; column < size; column += run) {
      scales.of_b[column / run] = shared_.b_scales(stage)[column / Shape::tile.scale_columns()];
    }
  }

  QK_DEVICE static void combine(Scales& scales, int part) {
    if (part > 0) return;
    QK_UNROLL for (int index = 0; index < size / run; ++index) {
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) scales.of_run[index][i] =
          scales.of_row[i] * scales.of_b[index];
    }
  }

  QK_DEVICE static void promote(Sums& sums, Product& product, const Scales& scales, int part) {
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Product::lane_columns; ++j) {
        const int place = part * Product::lane_columns + j;
        float& sum = sums[0](i, place);
        sum = fmaf(static_cast<float>(product(i, j)), scales.of_run[4 * place / run][i], sum);
      }
    }
  }

 private:
  Shared<Shape> shared_;
  int first_row_;
  int own_row_;
};

}  // namespace quantkernels::gpu::hopper::gemm
