// Normalising a warpgroup's rows and writing them out.
#pragma once

#include <numbers>

#include "gpu/arch/convert.hpp"
#include "hopper/attention_schedule.hpp"
#include "hopper/attention_softmax.hpp"
#include "problem/built_types.hpp"

namespace quantkernels::hopper {

/// A thread stores this many adjacent columns at once.
inline constexpr int store_width = 4;

template <class Output>
QK_DEVICE void store_columns(Output* to, float a, float b, float c, float d) {
  if constexpr (sizeof(Output) == 4) {
    *reinterpret_cast<float4*>(to) = {a, b, c, d};
  } else {
    *reinterpret_cast<uint2*>(to) = {gpu::pack<Output>(a, b), gpu::pack<Output>(c, d)};
  }
}

/// Of every 16 columns a thread stores four, so that a quad fills whole 32-byte sectors.
template <class Shape, class Output>
QK_DEVICE void store_values(const AttentionProblem& problem, const AttentionWork& work,
                            Accumulator<Shape::head_size>& values) {
  const bool is_odd = quad_lane() % 2 == 1;
  const int first_column = Shape::is_fp8 ? 4 * quad_lane() : quad_lane() / 2 * 4 + (is_odd ? 8 : 0);
  QK_UNROLL
  for (int row = 0; row < thread_rows; ++row) {
    const int query = work.first_query + row_of_thread(row);
    const int columns_left = query < problem.queries ? problem.value_size - first_column : 0;
    Output* out = problem.out.row<Output>(work.batch, query, work.head) + first_column;
    QK_UNROLL
    for (int group = 0; group < Shape::head_size / 16; ++group) {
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

template <class Shape>
QK_DEVICE void store_rows(const AttentionProblem& problem, const AttentionWork& work,
                          Accumulator<Shape::head_size>& values, PerRow denominators) {
  const PerRow factors = per_row([&](int row) { return __fdividef(1.0F, denominators[row]); });
  values.for_each([&](float& value, int row, int) { value *= factors[row]; });
  const auto saw_no_key = [&](int row) { return denominators[row] == 0; };
  if (in_any_lane(saw_no_key(0) || saw_no_key(1))) [[unlikely]] {
    values.for_each([&](float& value, int row, int) { value = saw_no_key(row) ? 0 : value; });
  }

  if (problem.out_type == DType::fp32) store_values<Shape, float>(problem, work, values);
  if constexpr (is_built<DType::fp16>) {
    if (problem.out_type == DType::fp16) store_values<Shape, Fp16>(problem, work, values);
  }
  if constexpr (is_built<DType::bf16>) {
    if (problem.out_type == DType::bf16) store_values<Shape, Bf16>(problem, work, values);
  }
}

QK_DEVICE void store_lse(const AttentionProblem& problem, const AttentionWork& work,
                         PerRow base_2) {
  // The first two lanes of a quad take one row each.
  const int row = quad_lane();
  const int query = work.first_query + row_of_thread(row);
  if (row < thread_rows && query < problem.queries) {
    *problem.lse.row<float>(work.batch, query, work.head) =
        (row == 0 ? base_2[0] : base_2[1]) * std::numbers::ln2_v<float>;
  }
}

}  // namespace quantkernels::hopper
