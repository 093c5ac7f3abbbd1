// Attention's epilogue for one row: its sink, its LSE, and its output in the problem's type.
#pragma once

#include <cstdint>
#include <numbers>

#include "base/integers.hpp"
#include "formats/built_types.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/exponential.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/common/online_softmax.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::inline common {

struct RowEnd {
  float factor;  ///< Turns the row's PV into its output; 0 if it saw no key.
  float lse;
};

/// If the row's sum is NaN, so are the results.
QK_DEVICE RowEnd end_row(const AttentionProblem& problem, int head, SoftmaxRow row) {
  const float sink = problem.sinks.is_present ? problem.sinks.at(0, head) * log2_e : minus_infinity;
  const float max = __builtin_fmaxf(row.max, sink);
  const float kept = fast_exp2(row.max - max);
  const float total = __builtin_fmaf(row.sum, kept, fast_exp2(sink - max));
  return {row.sum == 0.0F ? 0.0F : kept / total,
          (max + fast_log2(total)) * std::numbers::ln2_v<float>};
}

/// Adjacent columns of a row of the output, which one thread writes.
struct OutputVector {
  static constexpr int size = 8;

  QK_DEVICE static OutputVector read(const float* from) {
    OutputVector vector;
    QK_UNROLL for (int i = 0; i < size; ++i) vector.at[i] = from[i];
    return vector;
  }

  float at[size];
};

template <class Out>
QK_DEVICE void pack_as(DType type, const OutputVector& vector, std::uint32_t* words) {
  if constexpr (is_built<dtype_of<Out>>) {
    if (type != dtype_of<Out>) return;
    QK_UNROLL for (int word = 0; word < OutputVector::size / per_word<Out>; ++word) {
      words[word] = pack<Out>(&vector.at[word * per_word<Out>]);
    }
  }
}

/// Writes the first `count` elements as the one of `Types` that `type` names, each as wide as Bits.
template <class Bits, class... Types>
QK_DEVICE void store_as(DType type, const OutputVector& vector, Bits* to, int count) {
  constexpr int word_count = OutputVector::size / per_word<Bits>;
  constexpr int part_words = word_count < 4 ? word_count : 4;
  std::uint32_t words[word_count]{};
  (pack_as<Types>(type, vector, words), ...);
  if (count >= OutputVector::size && is_aligned(to, sizeof(Words<part_words>))) {
    QK_UNROLL for (int first = 0; first < word_count; first += part_words) {
      Words<part_words> part;
      QK_UNROLL for (int i = 0; i < part_words; ++i) part.at[i] = words[first + i];
      store_words(to + first * per_word<Bits>, part);
    }
    return;
  }
  QK_UNROLL for (int i = 0; i < OutputVector::size; ++i) {
    const std::uint32_t bits = words[i / per_word<Bits>] >> (i * 8 * sizeof(Bits) % 32);
    if (i < count) to[i] = static_cast<Bits>(bits);
  }
}

/// Writes the part of a vector that lies within the row, which must exist.
QK_DEVICE void store_output(const AttentionProblem& problem, const Sequence& sequence, LogitRow row,
                            int column, OutputVector vector) {
  const DType type = problem.out_type;
  const int count = problem.value_size - column;
  const auto place = [&]<class Bits>(Bits) {
    return AttentionProblem::query_row<Bits>(problem.out, sequence, row.query, row.head) + column;
  };
  if (type == DType::fp16 || type == DType::bf16) {
    store_as<std::uint16_t, Fp16, Bf16>(type, vector, place(std::uint16_t{}), count);
  } else if (type == DType::fp32) {
    store_as<std::uint32_t, float>(type, vector, place(std::uint32_t{}), count);
  } else {
    const float inverse =
        problem.out_scales.is_present ? 1.0F / problem.out_scales.at(0, row.head) : 1.0F;
    QK_UNROLL for (float& value : vector.at) value *= inverse;
    store_as<std::uint8_t, E4M3, E4M3Fnuz, std::int8_t>(type, vector, place(std::uint8_t{}), count);
  }
}

}  // namespace quantkernels::gpu::inline common
