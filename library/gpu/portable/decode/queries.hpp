// Brings a partition's rows of Q, of any type and alignment, to shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/arch/widen.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/decode/partitions.hpp"

namespace quantkernels::gpu::portable::decode {

/// A query's heads in the GQA group are neighbouring rows.
QK_DEVICE LogitRow query_of_row(const Schedule& schedule, const Partials& place, int row) {
  const auto [query, member] = schedule.group.divide(place.first_row + row);
  return {query, place.kv_head * schedule.group.value() + member};
}

/// Rows beyond the partition's keep stale data, which affects no other row.
template <class Shape>
class QueryReader {
  using Cache = Shape::Cache;

 public:
  QK_DEVICE QueryReader(const Parameters& parameters, const Partition& partition)
      : parameters_(parameters), problem_(parameters.problem), partition_(partition) {}

  QK_DEVICE void read(Shape::Shared& shared) const {
#pragma unroll 1
    for (int first = 0; first < partition_.place.rows; first += Shape::threads / row_lanes) {
      const int row = first + thread_ / row_lanes;
      const LogitRow where = query_of_row(parameters_.schedule, partition_.place,
                                          std::min(row, partition_.place.rows - 1));
      Vectors vectors;
      float scale = load(where, vectors);
      if (Shape::has_scales && problem_.input_type == DType::bf16) scale = fit_to_fp16(vectors);
      if (row >= Shape::rows) continue;
      store(vectors, shared.queries().at[row]);
      if (first_column() == 0) shared.row[row] = {where, scale, 0};
    }
    if (problem_.restores_mean()) add_means(shared);
  }

 private:
  static constexpr int vector_size = 8;
  static constexpr int row_lanes = Shape::row_lanes;
  static constexpr int lane_vectors = ceil_div(Shape::head_size / vector_size, row_lanes);
  /// A lane's fragment of a row, in 16 bits.
  using Vectors = Words<4>[lane_vectors];

  QK_DEVICE int first_column(int i = 0) const {
    return (i * row_lanes + thread_ % row_lanes) * vector_size;
  }

  /// Returns the row's scale.
  QK_DEVICE float load(LogitRow where, Vectors& vectors) const {
    if constexpr (Shape::has_scales) {
      if (problem_.input_type == problem_.value_type) {
        const Sequence& sequence = partition_.sequence;
        Words<2> bytes[lane_vectors];
        load_as<std::uint8_t>(where, bytes);
        const float scale =
            sequence.is_valid ? problem_.q_scale(sequence, where.query, where.head) : 1.0F;
        QK_UNROLL for (int i = 0; i < lane_vectors; ++i) {
          QK_UNROLL for (int word = 0; word < 2; ++word) {
            vectors[i].at[2 * word] = widen_pair<Cache, Fp16, false>(bytes[i].at[word]);
            vectors[i].at[2 * word + 1] = widen_pair<Cache, Fp16, true>(bytes[i].at[word]);
          }
        }
        return scale;
      }
    }
    load_as<std::uint16_t>(where, vectors);
    return 1;
  }

  template <class Bits, class Loaded>
  QK_DEVICE void load_as(LogitRow where, Loaded (&vectors)[lane_vectors]) const {
    const Bits* from =
        problem_.query_row<const Bits>(problem_.q, partition_.sequence, where.query, where.head);
    QK_UNROLL for (Loaded& each : vectors) each = {};
    if (parameters_.has_aligned_queries) {
      QK_UNROLL for (int i = 0; i < lane_vectors; ++i) {
        if (first_column(i) >= problem_.head_size) continue;
        vectors[i] = *reinterpret_cast<const Loaded*>(from + first_column(i));
      }
      return;
    }
#pragma unroll 1
    for (int j = 0; j < per_word<Bits>; ++j) {
      QK_UNROLL for (int i = 0; i < lane_vectors; ++i) {
        QK_UNROLL for (int word = 0; word < vector_size / per_word<Bits>; ++word) {
          const int column = first_column(i) + word * per_word<Bits> + j;
          if (column >= problem_.head_size) continue;
          vectors[i].at[word] |= std::uint32_t{from[column]} << 8 * sizeof(Bits) * j;
        }
      }
    }
  }

  /// Scales a row of bf16 by the power of two that takes it to the top of fp16's range, which then
  /// holds 32 binades of it exactly. Returns the inverse.
  QK_DEVICE static float fit_to_fp16(Vectors& vectors) {
    constexpr std::uint32_t top = 14U << 23U;
    std::uint32_t exponents = 0;
    QK_UNROLL for (const Words<4>& each : vectors) {
      QK_UNROLL for (const std::uint32_t word : each.at) {
        exponents = larger_halves(exponents, word & 0x7F807F80U);
      }
    }
    const std::uint32_t binade = larger(exponents & 0xFFFF0000U, exponents << 16U);
    const std::uint32_t unit =
        larger(largest_in_lanes<Shape::wave_size>(binade, row_lanes), top + (1U << 23U)) - top;
    const auto inverse = detail::bit_cast<float>((254U << 23U) - unit);
    QK_UNROLL for (Words<4>& each : vectors) {
      QK_UNROLL for (std::uint32_t& word : each.at) {
        float pair[2];
        unpack<Bf16>(word, pair);
        word = pack<Fp16>(pair[0] * inverse, pair[1] * inverse);
      }
    }
    return detail::bit_cast<float>(unit);
  }

  /// Of each four bytes of a key, the first two go to one instruction and the others to the next.
  QK_DEVICE static unsigned place_of(unsigned column) {
    if constexpr (Shape::widening == 1) return column;
    const unsigned within = column % Shape::load_columns;
    return column - within + within / 2 % 2 * Shape::Instruction::k + within / 4 * 2 + within % 2;
  }

  QK_DEVICE void store(const Vectors& vectors, Shape::Element* row) const {
    QK_UNROLL for (int i = 0; i < lane_vectors; ++i) {
      if (first_column(i) >= Shape::head_size) continue;
      const auto& words = vectors[i].at;
      auto* to = row + place_of(first_column(i));
      if constexpr (Shape::widening == 1) {
        store_words(to, vectors[i]);
      } else {
        store_words(to, Words<2>{{words[0], words[2]}});
        store_words(to + place_of(2), Words<2>{{words[1], words[3]}});
      }
    }
  }

  QK_DEVICE void add_means(Shape::Shared& shared) const {
    block_barrier();
    const float* mean =
        problem_.k_mean.address(partition_.sequence.index, partition_.place.kv_head);
#pragma unroll 1
    for (int row = Shape::wave(); row < partition_.place.rows; row += Shape::waves) {
      float sum = 0;
#pragma unroll 1
      for (int column = Shape::lane(); column < problem_.head_size; column += Shape::wave_size) {
        sum += widen(shared.queries().at[row][place_of(column)]) * mean[column];
      }
      QK_UNROLL for (int mask = 1; mask < Shape::wave_size; mask *= 2) {
        sum += shuffle_xor(sum, mask);
      }
      if (Shape::lane() == 0) shared.row[row].mean_product = sum;
    }
  }

  const Parameters& parameters_;
  const AttentionProblem& problem_;
  const Partition& partition_;
  int thread_ = unhoisted_thread_index();
};

}  // namespace quantkernels::gpu::portable::decode
