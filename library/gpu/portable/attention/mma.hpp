// A wave's two MMAs: QK and PV.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/pack_probabilities.hpp"
#include "gpu/portable/attention/copy.hpp"
#include "gpu/portable/attention/schedule.hpp"
#include "gpu/portable/attention/tiles.hpp"

namespace quantkernels::gpu::portable::attention {

/// Q, as QK's A operand. It is held in registers if they have room, and reaches them through shared
/// memory some columns at a time. Otherwise it stays in shared memory.
template <class Shape>
class WaveQueries {
  using Instruction = Shape::LogitInstruction;
  using Scores = WaveTile<Instruction, Shape::wave_queries, Shape::keys>;
  using Shared = Shape::Shared;
  static constexpr int slices = Shape::depth / slice_k<Instruction>;

 public:
  /// The whole block calls this, and it ends with a barrier.
  QK_DEVICE WaveQueries(Shared& shared, const AttentionProblem& problem, const RowSource& source,
                        const QueryTile& tile) {
    const auto offset_of = [&](int own, int step) {
      const auto [query, head] = tile.row(own + step);
      return problem.q.batch_stride * tile.sequence.index + problem.q.head_stride * head +
             problem.q.token_stride * (tile.sequence.query_offset + query);
    };
    if constexpr (Shape::holds_queries) {
      constexpr int width = Shape::PassingQueries::columns;
      constexpr int arriving = width / slice_k<Instruction>;
#pragma unroll 1
      for (int column = 0; column < Shape::depth; column += width) {
        copy(shared.passing_queries, source, offset_of, column);
        block_barrier();
        // Only constants can index registers, so the slices move up as others arrive.
        QK_UNROLL for (int down = 0; down < Scores::down; ++down) {
          QK_UNROLL for (int slice = 0; slice < slices; ++slice) {
            if (slice + arriving < slices) {
              held_[down][slice] = held_[down][slice + arriving];
            } else {
              held_[down][slice] = read(shared.passing_queries, down, slice + arriving - slices);
            }
          }
        }
        block_barrier();
      }
    } else {
      copy(shared.tiles.q, source, offset_of, 0);
      block_barrier();
    }
  }

  template <class KeySlices>
  QK_DEVICE Scores times(Shared& shared, KeySlices keys) const {
    constexpr int unrolled = Shape::has_bulky_operands && !Shape::holds_queries ? 1 : slices;
    Scores scores;
#pragma unroll unrolled
    for (int slice = 0; slice < slices; ++slice) {
      Slice own[Scores::down];
      QK_UNROLL for (int down = 0; down < Scores::down; ++down) {
        if constexpr (Shape::holds_queries) {
          own[down] = held_[down][slice];
        } else {
          own[down] = read(shared.tiles.q, down, slice);
        }
      }
      QK_UNROLL for (int across = 0; across < Scores::across; ++across) {
        const auto key = keys(slice, across);
        QK_UNROLL for (int part = 0; part < slice_parts<Instruction>; ++part) {
          QK_UNROLL for (int down = 0; down < Scores::down; ++down) {
            Instruction::mma(scores.parts[down][across], own[down].part(part), key.part(part));
          }
        }
      }
    }
    return scores;
  }

 private:
  using Slice = SliceOf<Instruction, typename Instruction::A>;

  template <class Tile>
  QK_DEVICE static Slice read(Tile& tile, int down, int slice) {
    return read_slice<Instruction, typename Instruction::A>(
        tile, Shape::first_row_of_wave(), {down * Instruction::m, slice * slice_k<Instruction>});
  }

  template <int stored_bytes = sizeof(typename Instruction::Element), class Tile, class OffsetOf>
  QK_DEVICE static void copy(Tile& tile, const RowSource& source, OffsetOf offset_of, int column) {
    if constexpr (stored_bytes == 2 && Shape::may_widen_queries) {
      if (source.type != DType::fp16) return copy<1>(tile, source, offset_of, column);
    }
    start_copy<stored_bytes, Shape::threads, CopyKind::zero_padded>(tile, source, offset_of, column)
        .finish();
  }

  Slice held_[Scores::down][Shape::holds_queries ? slices : 1]{};
};

/// A tile's probabilities P, rounded, as PV's A operand.
template <class Shape>
class ProbabilityOperand {
  using Instruction = Shape::ValueInstruction;
  using Element = Instruction::Element;
  using A = Instruction::A;
  using B = Instruction::B;
  using Source = WaveTile<Instruction, Shape::wave_queries, Shape::keys>;
  using AccLayout = Source::Layout;
  static constexpr int steps = Shape::keys / Instruction::k;
  /// Whether a lane holds as much of P as an A operand as it does as an accumulator. Then P stays
  /// in its lanes, and V's keys are permuted to match.
  static constexpr bool needs_no_shuffle =
      A::Layout::columns * Instruction::n == AccLayout::columns * Instruction::k;

 public:
  /// One MMA's width of a warp tile.
  using MmaColumn = WaveTile<Instruction, Shape::wave_queries, Instruction::n>;

  /// The key that belongs at a place along PV's K axis. This permutes the bits of `place`.
  QK_DEVICE static constexpr int key_at(int place) {
    if constexpr (!needs_no_shuffle || !Shape::transposes_values) {
      return place;
    } else {
      constexpr int depth = slice_k<Instruction>;
      constexpr int run = A::Layout::adjacent * slice_parts<Instruction>;
      constexpr int sharers = Instruction::k / A::Layout::columns;
      constexpr int lanes_apart = AccLayout::row(1, 0) == AccLayout::row(0, 0) ? 1 : 16;
      const int own = place % depth / (run * sharers) * run + place % run;
      return place / depth * depth + own / AccLayout::columns * Instruction::n +
             AccLayout::column(place / run % sharers * lanes_apart, own % AccLayout::columns);
    }
  }

  QK_DEVICE explicit ProbabilityOperand(const Source& probs) {
    QK_UNROLL for (int down = 0; down < Source::down; ++down) {
      QK_UNROLL for (int step = 0; step < steps; ++step) {
        if constexpr (needs_no_shuffle) {
          parts_[down][step] = round<A>(probs, down, step);
        } else {
          parts_[down][step] =
              Instruction::as_operand(round<Fragment<Element, AccLayout>>(probs, down, step));
        }
      }
    }
  }

  /// P times V's columns from `column` on.
  template <class ValueSlices>
  QK_DEVICE MmaColumn times(ValueSlices values, int column) const {
    MmaColumn product;
    QK_UNROLL for (int step = 0; step < steps; step += slice_parts<Instruction>) {
      const auto slice = values(column / Instruction::n, step / slice_parts<Instruction>);
      QK_UNROLL for (int part = 0; part < slice.parts; ++part) {
        accumulate(product, step + part, slice.part(part));
      }
    }
    return product;
  }

  /// P times a matrix of ones: every column holds the rows' sums.
  QK_DEVICE MmaColumn row_sums() const {
    const std::uint32_t one = Element::from(1.0F).bits;
    B ones;
    QK_UNROLL for (auto& row : ones.words) {
      QK_UNROLL for (auto& word : row) word = one * (is_fp8<Element> ? 0x01010101U : 0x10001U);
    }
    MmaColumn sums;
    QK_UNROLL for (int step = 0; step < steps; ++step) accumulate(sums, step, ones);
    return sums;
  }

 private:
  template <class Rounded>
  QK_DEVICE static Rounded round(const Source& probs, int down, int step) {
    Rounded rounded;
    QK_UNROLL for (int i = 0; i < AccLayout::rows; ++i) {
      QK_UNROLL for (int word = 0; word < Rounded::row_words; ++word) {
        const int first = step * Rounded::Layout::columns + word * per_word<Element>;
        const auto at = [&](int j) { return probs(down * AccLayout::rows + i, first + j); };
        if constexpr (is_fp8<Element>) {
          rounded.words[i][word] = pack_probabilities<Element>(at(0), at(1), at(2), at(3));
        } else {
          rounded.words[i][word] = pack_probabilities<Element>(at(0), at(1));
        }
      }
    }
    return rounded;
  }

  QK_DEVICE void accumulate(MmaColumn& product, int step, const B& right) const {
    QK_UNROLL for (int down = 0; down < Source::down; ++down) {
      Instruction::mma(product.parts[down][0], parts_[down][step], right);
    }
  }

  A parts_[Source::down][steps];
};

}  // namespace quantkernels::gpu::portable::attention
