// Normalising a warpgroup's rows and writing them out.
#pragma once

#include <numbers>

#include "formats/chosen_type.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/hopper/attention/query_rows.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A thread stores this many adjacent columns at once.
inline constexpr int store_width = 4;

/// Under a branch, the assembler would predicate the conversions that make the words. It then takes
/// their registers to be in use all through the kernel.
template <int count>
QK_DEVICE void store_if(bool exists, void* to, const Words<count>& words) {
#define QK_STORE_IF(what, ...)                                           \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global" what \
               "; }" ::"r"(exists ? 1 : 0),                              \
               "l"(to), __VA_ARGS__)
  const auto& at = words.at;
  if constexpr (count == 1) {
    QK_STORE_IF(".u32 [%1], %2", "r"(at[0]));
  } else if constexpr (count == 2) {
    QK_STORE_IF(".v2.u32 [%1], {%2, %3}", "r"(at[0]), "r"(at[1]));
  } else {
    QK_STORE_IF(".v4.u32 [%1], {%2, %3, %4, %5}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
  }
#undef QK_STORE_IF
}

template <class Output>
QK_DEVICE auto words_of(float a, float b, float c, float d) {
  if constexpr (sizeof(Output) == 4) {
    return Words<4>{
        {__float_as_uint(a), __float_as_uint(b), __float_as_uint(c), __float_as_uint(d)}};
  } else if constexpr (is_half<Output>) {
    return Words<2>{{pack<Output>(a, b), pack<Output>(c, d)}};
  } else {
    return Words<1>{{pack<Output>(a, b, c, d)}};
  }
}

/// Between neighbouring lanes: the even one ends with both lows, and the odd one with both highs.
template <class Word>
QK_DEVICE void trade(Word& low, Word& high) {
  const bool is_odd = quad_lane() % 2 == 1;
  const Word other = __shfl_xor_sync(~0U, is_odd ? low : high, 1);
  low = is_odd ? other : low;
  high = is_odd ? high : other;
}

/// Its constructor needs no output, and so can run under the last PV.
template <class Shape>
class Epilogue {
 public:
  using Rows = QueryRows<Shape::is_packed>;

  /// `means` are the logits of K's mean, which was subtracted before quantising. The warpgroup has
  /// the output's columns from `first_column` on.
  QK_DEVICE Epilogue(const Rows& rows, PerRow means, bool is_valid, int first_column = 0)
      : rows_(rows),
        // A soft cap has restored them already.
        means_(rows.problem.softcap == 0 ? means : PerRow{}),
        fault_(is_valid ? 0.0F : NAN),
        // Of every 16 columns a thread stores four, so that a quad fills whole 32-byte sectors.
        column_(first_column +
                4 * (Shape::is_fp8 ? rows.thread % 4 : rows.thread % 4 / 2 + rows.thread % 2 * 2)) {
    const AttentionProblem& problem = rows.problem;
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      if (problem.sinks.is_present) sinks_[row] = log2_e * problem.sinks.at(0, rows(row).head);
      columns_left_[row] = rows.exists(row) ? problem.value_size - column_ : 0;
      offsets_[row] = rows.offset_in(problem.out, row) + column_;
    }
  }

  /// Adds the sink, restores K's mean, and writes the output and LSE.
  template <class Softmax>
  QK_DEVICE void store(Softmax& softmax) const {
    const AttentionProblem& problem = rows_.problem;
    auto& values = softmax.state().output;
    normalize(values, problem.out_scales, per_row([&](int row) {
                const auto [max, sum] = softmax.row(row);
                const float sink = fast_exp2(sinks_[row] - means_[row] - max);
                return fmaf(sink, Softmax::probability_at_max, sum) + fault_;
              }));
    with_built_type<Bf16, Fp16, float, E4M3, std::int8_t>(problem.out_type, [&]<class Output>() {
      QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
        store_row(static_cast<Output*>(problem.out.data) + offsets_[row], values, row);
      }
    });
    if (problem.lse.data != nullptr) {
      store_lse(per_row(
          [&](int row) { return softmax.state().max[row] + fast_log2(softmax.exact_sum(row)); }));
    }
  }

  /// For one of several partitions, whose merge does the rest.
  template <class Softmax>
  QK_DEVICE void store_partial(Softmax& softmax, const SplitKvWorkspace& workspace,
                               const Partials& place) const {
    auto& values = softmax.state().output;
    const PerRow sums = per_row([&](int row) { return softmax.row(row).sum; });
    normalize(values, PerHead{}, sums);
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      const std::int64_t to = place.start_of(place.rank) + (rows_.index(row) - place.first_row);
      store_row(workspace.output(to)->at + column_, values, row);
      const PartialSoftmax partial{{softmax.state().max[row] + means_[row],
                                    sums[row] / Softmax::probability_at_max + fault_},
                                   softmax.exact_sum(row) + fault_};
      if (column_ == 0 && rows_.exists(row)) workspace.softmax(to) = partial;
    }
  }

 private:
  template <int columns>
  QK_DEVICE void normalize(Accumulator<columns>& values, const PerHead& scales,
                           PerRow denominators) const {
    const PerRow factors = per_row([&](int row) { return __fdividef(1.0F, denominators[row]); });
    values.for_each([&](float& value, int row, int) { value *= factors[row]; });
    // A fully masked row's accumulator may hold a NaN from keys that its neighbours see.
    const auto is_zero = [&](int row) { return denominators[row] == 0 || factors[row] == 0; };
    if (in_any_lane(is_zero(0) | is_zero(1) | scales.is_present)) [[unlikely]] {
      const PerRow inverses = per_row(
          [&](int row) { return scales.is_present ? 1.0F / scales.at(0, rows_(row).head) : 1.0F; });
      values.for_each(
          [&](float& value, int row, int) { value = (is_zero(row) ? 0 : value) * inverses[row]; });
    }
  }

  template <class Output, int columns>
  QK_DEVICE void store_row(Output* to, Accumulator<columns>& values, int row) const {
    QK_UNROLL for (int column = 0; column < Shape::value_size; column += 16) {
      const auto at = [&](int index) { return values(row, column / 4 + index); };
      store_four(to + column, column < columns_left_[row], at(0), at(1), at(2), at(3));
    }
  }

  template <class Output>
  QK_DEVICE static void store_four(Output* to, bool exists, float a, float b, float c, float d) {
    if constexpr (Shape::is_fp8) {
      store_if(exists, to,
               words_of<Output>(a, c, b, d));  // The order in which `transpose` left them.
    } else if constexpr (is_half<Output>) {
      Words<2> words = words_of<Output>(a, b, c, d);
      trade(words.at[0], words.at[1]);
      store_if(exists, to, words);
    } else {
      trade(a, c);
      trade(b, d);
      store_if(exists, to, words_of<Output>(a, b, c, d));
    }
  }

  QK_DEVICE void store_lse(PerRow logits) const {
    const HeadTensor& lse = rows_.problem.lse;
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      const float base_2 = log_of_sum(logits[row] + means_[row], sinks_[row]) + fault_;
      if (column_ != 0 || !rows_.exists(row)) continue;
      static_cast<float*>(lse.data)[rows_.offset_in(lse, row)] =
          base_2 * std::numbers::ln2_v<float>;
    }
  }

  Rows rows_;
  PerRow means_;
  float fault_;
  int column_;  ///< The thread's first
  PerRow sinks_{-INFINITY, -INFINITY};
  int columns_left_[thread_rows];
  std::int64_t offsets_[thread_rows];
};

}  // namespace quantkernels::gpu::hopper::attention
