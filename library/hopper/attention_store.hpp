// Normalising a warpgroup's rows and writing them out.
#pragma once

#include <numbers>

#include "gpu/arch/convert.hpp"
#include "hopper/attention_logits.hpp"
#include "problem/chosen_type.hpp"

namespace quantkernels::hopper {

/// A thread stores this many adjacent columns at once.
inline constexpr int store_width = 4;

template <class Output>
QK_DEVICE void store_columns(Output* to, float a, float b, float c, float d) {
  if constexpr (sizeof(Output) == 4) {
    *reinterpret_cast<float4*>(to) = {a, b, c, d};
  } else if constexpr (sizeof(Output) == 2) {
    *reinterpret_cast<uint2*>(to) = {gpu::pack<Output>(a, b), gpu::pack<Output>(c, d)};
  } else {
    *reinterpret_cast<std::uint32_t*>(to) = gpu::pack<Output>(a, b, c, d);
  }
}

/// Of every 16 columns a thread stores four, so that a quad fills whole 32-byte sectors.
template <class Shape, class Output, int columns>
QK_DEVICE void store_values(const QueryRows& rows, Accumulator<columns>& values) {
  const AttentionProblem& problem = rows.problem;
  const bool is_odd = quad_lane() % 2 == 1;
  const int first_column = Shape::is_fp8 ? 4 * quad_lane() : quad_lane() / 2 * 4 + (is_odd ? 8 : 0);
  QK_UNROLL
  for (int row = 0; row < thread_rows; ++row) {
    const int columns_left = rows.exists(row) ? problem.value_size - first_column : 0;
    Output* out = rows.template row_of<Output>(problem.out, row) + first_column;
    QK_UNROLL
    for (int group = 0; group < Shape::value_size / 16; ++group) {
      const auto item = [&](int index) { return values.at(row, 4 * group + index); };
      const auto store = [&](float a, float b, float c, float d) {
        if (16 * group < columns_left) store_columns(out + 16 * group, a, b, c, d);
      };
      if constexpr (Shape::is_fp8) {
        store(item(0), item(2), item(1), item(3));  // The order in which `transpose` left them.
      } else {
        const float first = gpu::shuffle_xor(is_odd ? item(0) : item(2), 1);
        const float second = gpu::shuffle_xor(is_odd ? item(1) : item(3), 1);
        store(is_odd ? first : item(0), is_odd ? second : item(1), is_odd ? item(2) : first,
              is_odd ? item(3) : second);
      }
    }
  }
}

template <class Shape, int columns>
QK_DEVICE void store_rows(const QueryRows& rows, Accumulator<columns>& values,
                          PerRow denominators) {
  const PerRow factors = per_row([&](int row) { return __fdividef(1.0F, denominators[row]); });
  values.for_each([&](float& value, int row, int) { value *= factors[row]; });
  // Such a row's sums may hold a NaN from the keys of its neighbours.
  const auto is_zero = [&](int row) { return denominators[row] == 0 || factors[row] == 0; };
  if (in_any_lane(is_zero(0) || is_zero(1))) [[unlikely]] {
    values.for_each([&](float& value, int row, int) { value = is_zero(row) ? 0 : value; });
  }
  if (const PerHead& scales = rows.problem.out_scales; scales.is_present) {
    const float inverse = 1.0F / scales.at(0, rows.work.head);
    values.for_each([&](float& value, int, int) { value *= inverse; });
  }
  with_built_type<Bf16, Fp16, float, E4M3, std::int8_t>(
      rows.problem.out_type, [&]<class Output>() { store_values<Shape, Output>(rows, values); });
}

QK_DEVICE void store_lse(const QueryRows& rows, PerRow base_2) {
  // The first two lanes of a quad take one row each.
  const int row = quad_lane();
  if (row < thread_rows && rows.exists(row)) {
    *rows.row_of<float>(rows.problem.lse, row) =
        (row == 0 ? base_2[0] : base_2[1]) * std::numbers::ln2_v<float>;
  }
}

/// Adds the sink, restores K's mean, and writes the output and LSE.
template <class Shape, class Sums>
QK_DEVICE void finish_rows(const QueryRows& rows, Sums& sums, const float* mean_logits) {
  const AttentionProblem& problem = rows.problem;
  // A soft cap has restored the mean already.
  const bool shifts = problem.restores_mean() && problem.softcap == 0;
  const PerRow means = shifts ? rows.read(mean_logits) : PerRow{};
  const float sink =
      problem.sinks.is_present ? log2_e * problem.sinks.at(0, rows.work.head) : -INFINITY;
  const float fault = rows.work.sequence.is_valid ? 0.0F : NAN;

  const PerRow weights = sums.denominators();
  store_rows<Shape>(rows, sums.rows().values, per_row([&](int row) {
                      const float sink_weight =
                          fast_exp2(sink - means[row] - sums.rows().levels[row]);
                      return fmaf(sink_weight, Sums::unit_weight, weights[row]) + fault;
                    }));
  if (problem.lse.data == nullptr) return;
  const PerRow logits = sums.log_sum_exp();
  store_lse(rows,
            per_row([&](int row) { return log_of_sum(logits[row] + means[row], sink) + fault; }));
}

}  // namespace quantkernels::hopper
