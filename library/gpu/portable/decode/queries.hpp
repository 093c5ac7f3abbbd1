// Brings a piece's rows of Q, of any type and alignment, to shared memory.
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

/// A query's heads are neighbouring rows.
QK_DEVICE LogitRow query_of_row(const Schedule& schedule, const Partials& place, int row) {
  const auto [query, member] = schedule.group.divide(place.first_row + row);
  return {query, place.kv_head * schedule.group.value() + member};
}

/// Rows that the piece lacks keep what was there, which affects no other.
template <class Shape>
class QueryReader {
  using Cache = Shape::Cache;

 public:
  QK_DEVICE QueryReader(const Parameters& parameters, const Piece& piece)
      : parameters_(parameters), problem_(parameters.problem), piece_(piece) {}

  QK_DEVICE void read(Shape::Shared& shared) const {
#pragma unroll 1
    for (int first = 0; first < piece_.place.rows; first += Shape::threads / row_lanes) {
      const int row = first + thread_ / row_lanes;
      const LogitRow where =
          query_of_row(parameters_.schedule, piece_.place, std::min(row, piece_.place.rows - 1));
      Runs runs;
      float scale = load(where, runs);
      if (Shape::has_scales && problem_.input_type == DType::bf16) scale = fit_to_fp16(runs);
      if (row >= Shape::rows) continue;
      store(runs, shared.queries().at[row]);
      if (first_column() == 0) shared.row[row] = {where, scale, 0};
    }
    if (problem_.restores_mean()) add_means(shared);
  }

 private:
  static constexpr int run = 8;
  static constexpr int row_lanes = Shape::row_lanes;
  static constexpr int lane_runs = ceil_div(Shape::head_size / run, row_lanes);
  /// A lane's share of a row, in 16 bits.
  using Runs = Words<4>[lane_runs];

  QK_DEVICE int first_column(int i = 0) const {
    return (i * row_lanes + thread_ % row_lanes) * run;
  }

  /// Returns the row's scale.
  QK_DEVICE float load(LogitRow where, Runs& runs) const {
    if constexpr (Shape::has_scales) {
      if (problem_.input_type == problem_.value_type) {
        const Sequence& sequence = piece_.sequence;
        Words<2> bytes[lane_runs];
        load_as<std::uint8_t>(where, bytes);
        const float scale =
            sequence.is_valid ? problem_.q_scale(sequence, where.query, where.head) : 1.0F;
        QK_UNROLL for (int i = 0; i < lane_runs; ++i) {
          QK_UNROLL for (int word = 0; word < 2; ++word) {
            runs[i].at[2 * word] = widen_pair<Cache, Fp16, false>(bytes[i].at[word]);
            runs[i].at[2 * word + 1] = widen_pair<Cache, Fp16, true>(bytes[i].at[word]);
          }
        }
        return scale;
      }
    }
    load_as<std::uint16_t>(where, runs);
    return 1;
  }

  template <class Bits, class Run>
  QK_DEVICE void load_as(LogitRow where, Run (&runs)[lane_runs]) const {
    const Bits* from =
        problem_.query_row<const Bits>(problem_.q, piece_.sequence, where.query, where.head);
    QK_UNROLL for (Run& each : runs) each = {};
    if (parameters_.has_aligned_queries) {
      QK_UNROLL for (int i = 0; i < lane_runs; ++i) {
        if (first_column(i) >= problem_.head_size) continue;
        runs[i] = *reinterpret_cast<const Run*>(from + first_column(i));
      }
      return;
    }
#pragma unroll 1
    for (int j = 0; j < per_word<Bits>; ++j) {
      QK_UNROLL for (int i = 0; i < lane_runs; ++i) {
        QK_UNROLL for (int word = 0; word < run / per_word<Bits>; ++word) {
          const int column = first_column(i) + word * per_word<Bits> + j;
          if (column >= problem_.head_size) continue;
          runs[i].at[word] |= std::uint32_t{from[column]} << 8 * sizeof(Bits) * j;
        }
      }
    }
  }

  /// Scales a row of bf16 by the power of two that takes it to the top of fp16's range, which then
  /// holds 32 binades of it exactly. Returns the inverse.
  QK_DEVICE static float fit_to_fp16(Runs& runs) {
    constexpr std::uint32_t top = 14U << 23U;
    std::uint32_t exponents = 0;
    QK_UNROLL for (const Words<4>& each : runs) {
      QK_UNROLL for (const std::uint32_t word : each.at) {
        exponents = larger_halves(exponents, word & 0x7F807F80U);
      }
    }
    const std::uint32_t binade = larger(exponents & 0xFFFF0000U, exponents << 16U);
    const std::uint32_t unit =
        larger(largest_in_lanes<Shape::wave_size>(binade, row_lanes), top + (1U << 23U)) - top;
    const auto inverse = detail::bit_cast<float>((254U << 23U) - unit);
    QK_UNROLL for (Words<4>& each : runs) {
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

  QK_DEVICE void store(const Runs& runs, Shape::Element* row) const {
    QK_UNROLL for (int i = 0; i < lane_runs; ++i) {
      if (first_column(i) >= Shape::head_size) continue;
      const auto& words = runs[i].at;
      auto* to = row + place_of(first_column(i));
      if constexpr (Shape::widening == 1) {
        store_words(to, runs[i]);
      } else {
        store_words(to, Words<2>{{words[0], words[2]}});
        store_words(to + place_of(2), Words<2>{{words[1], words[3]}});
      }
    }
  }

  QK_DEVICE void add_means(Shape::Shared& shared) const {
    block_barrier();
    const float* mean = problem_.k_mean.address(piece_.sequence.index, piece_.place.kv_head);
#pragma unroll 1
    for (int row = Shape::wave(); row < piece_.place.rows; row += Shape::waves) {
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
  const Piece& piece_;
  int thread_ = unhoisted_thread_index();
};

}  // namespace quantkernels::gpu::portable::decode
