// Brings a partition's rows of Q, of any type and alignment, to shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/arch/widen.hpp"
#include "gpu/common/fit_to_fp16.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/decode/partitions.hpp"

namespace quantkernels::gpu::portable::decode {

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
      const Partials& place = partition_.place;
      const LogitRow where = packed_row(parameters_.schedule.group, place.kv_head,
                                        place.first_row + std::min(row, place.rows - 1));
      Vectors vectors;
      float scale = load(where, vectors);
      if (Shape::has_scales && problem_.input_type == DType::bf16) {
        scale = fit_to_fp16<Shape::wave_size>(vectors, row_lanes);
      }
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
