// A block's copy of rows of Q, K or V to a tile in shared memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "formats/built_types.hpp"
#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/widen.hpp"
#include "gpu/portable/attention/tiles.hpp"
#include "problem/attention_tensors.hpp"

namespace quantkernels::gpu::portable::attention {

struct RowSource {
  RowSource(const HeadTensor& tensor, int row_size, DType element_type)
      : data(tensor.data),
        columns(row_size),
        type(element_type),
        in_chunks(tensor.has_aligned_vectors(type, columns, 16 / size_of(type))) {}

  const void* data;
  int columns;
  DType type;
  bool in_chunks;  ///< Whether every row is made of aligned chunks of 16 bytes.
};

/// Calls `use(Format{})` for the 8-bit format that `type` names, so one kernel widens them all.
template <class Use>
QK_DEVICE void with_byte_format(DType type, Use use) {
  if constexpr (is_built<DType::int8>) {
    if (type == DType::int8) return use(std::int8_t{});
  }
  if constexpr (is_built<DType::e4m3> && is_native_fp8<E4M3Fnuz>) {
    if (type == DType::e4m3fnuz) return use(E4M3Fnuz{});
  }
  if constexpr (is_built<DType::e4m3>) use(E4M3{});
}

/// Element `column` of four rows, from the word of each that holds it.
template <int bytes>
QK_DEVICE Words<bytes> column_of(int column, std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                 std::uint32_t d) {
  if constexpr (bytes == 1) {
    return {{gather_bytes(column % 4, a, b, c, d)}};
  } else {
    const std::uint32_t halves = column % 2 == 0 ? 0x5410 : 0x7632;
    return {{pick_bytes(a, b, halves), pick_bytes(c, d, halves)}};
  }
}

enum class CopyKind {
  zero_padded,  ///< Columns past the source's are 0.
  as_rows,      ///< They are 0 or repeat others, which takes no test.
  transposed,   ///< Padded like `as_rows`.
};

/// The constructor starts the copy and `finish` ends it, so that work between them hides its
/// latency. The tile must be out of use until the barrier after `finish`. `offset_of(own, step)` is
/// the offset of source row own + step.
template <int stored_bytes, class Tile, int threads, CopyKind kind, class OffsetOf>
class RowCopy {
  using Element = Tile::Element;
  using Bits = std::conditional_t<stored_bytes == 1, std::uint8_t, std::uint16_t>;
  static constexpr bool transposes = kind == CopyKind::transposed;
  static constexpr bool widens = stored_bytes < sizeof(Element);
  static constexpr bool is_async = has_async_copy && !widens && !transposes;
  static constexpr int rows = transposes ? Tile::columns : Tile::rows;
  static constexpr int columns = transposes ? Tile::rows : Tile::columns;

  // In a pass, a thread moves a chunk of `height` rows, and its neighbours the following chunks.
  static constexpr int chunk = 16 / stored_bytes;
  static constexpr int height = transposes ? 4 : 1;
  static constexpr int row_lanes = columns % (8 * chunk) == 0 ? 8 : 4;
  static constexpr int passes =
      ceil_div(round_up(columns / chunk, row_lanes) * rows / height, threads);
  static_assert(columns % chunk == 0 && (rows & (rows - 1)) == 0 && (threads & (threads - 1)) == 0);

 public:
  QK_DEVICE RowCopy(Tile& tile, const RowSource& source, OffsetOf offset_of, int first_column)
      : tile_(&tile), source_(source), offset_of_(offset_of), first_column_(first_column) {
    if (!source.in_chunks) return;
    // An asynchronous copy would hold up any read of shared memory that came between.
    const Bits* from[passes][height];
    for_each_pass([&](int pass, TilePlace own, TilePlace step) QK_INLINED {
      const int column = first_column + own.column + step.column;
      const Bits* corner = data() + (column < source.columns ? column : 0);
      QK_UNROLL for (int i = 0; i < height; ++i) {
        from[pass][i] = corner + offset_of(own.row, step.row + i);
      }
      if constexpr (!is_async) load(pass, own, step, from[pass]);
    });
    if constexpr (is_async) {
      for_each_pass([&](int pass, TilePlace own, TilePlace step)
                        QK_INLINED { load(pass, own, step, from[pass]); });
    }
  }

  QK_DEVICE void finish() const {
    wait_for_staged_loads();
    if (!source_.in_chunks) return copy_elements();
    if constexpr (is_async) {
      wait_for_async_copies();
    } else {
      with_format([&]<class Format>(Format) QK_INLINED {
        for_each_pass([&](int pass, TilePlace own, TilePlace step) QK_INLINED {
          if constexpr (transposes) {
            store_transposed<Format>({own.column, own.row}, {step.column, step.row}, staged_[pass]);
          } else {
            store_chunk<Format>(own, step, staged_[pass][0]);
          }
        });
      });
    }
  }

 private:
  /// In the source's rows and columns. Each bit of the index moves to a bit of its own.
  QK_DEVICE static constexpr TilePlace place_of(int index) {
    constexpr int down = rows / height;
    return {index / row_lanes % down * height,
            (index / (row_lanes * down) * row_lanes + index % row_lanes) * chunk};
  }

  template <class Visit>
  QK_DEVICE static void for_each_pass(Visit visit) {
    const TilePlace own = place_of(unhoisted_thread_index() % threads);
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
      const TilePlace step = place_of(pass * threads);
      const bool is_whole = step.column + place_of(threads - 1).column < columns;
      if (is_whole || step.column + own.column < columns) visit(pass, own, step);
    }
  }

  QK_DEVICE const Bits* data() const { return static_cast<const Bits*>(source_.data); }

  QK_DEVICE void load(int pass, TilePlace own, TilePlace step, const Bits* const (&from)[height]) {
    const bool is_read =
        kind != CopyKind::zero_padded || first_column_ + own.column + step.column < source_.columns;
    if constexpr (is_async) {
      copy_16_bytes_async(tile_->place(own, step), from[0], is_read);
    } else {
      QK_UNROLL for (int i = 0; i < height; ++i) {
        staged_[pass][i] = WholeChunk{};
        if (is_read) staged_[pass][i] = *reinterpret_cast<const WholeChunk*>(from[i]);
      }
    }
  }

  template <class Use>
  QK_DEVICE void with_format(Use use) const {
    if constexpr (widens) {
      with_byte_format(source_.type, use);
    } else {
      use(Element{});
    }
  }

  /// Writes four elements, of which `low` holds all if they are bytes.
  template <class Format>
  QK_DEVICE static void store_four(Element* to, std::uint32_t low, std::uint32_t high = 0) {
    if constexpr (widens) {
      store_words(to, Words<2>{{widen_pair<Format, Element, false>(low),
                                widen_pair<Format, Element, true>(low)}});
    } else if constexpr (stored_bytes == 1) {
      store_words(to, Words<1>{{low}});
    } else {
      store_words(to, Words<2>{{low, high}});
    }
  }

  template <class Format>
  QK_DEVICE void store_chunk(TilePlace own, TilePlace step, const WholeChunk& staged) const {
    if constexpr (widens) {
      QK_UNROLL for (int half = 0; half < 2; ++half) {
        const std::uint32_t low = word_of(staged, 2 * half);
        const std::uint32_t high = word_of(staged, 2 * half + 1);
        *reinterpret_cast<WholeChunk*>(tile_->place(own, {step.row, step.column + 8 * half})) =
            WholeChunk{
                widen_pair<Format, Element, false>(low), widen_pair<Format, Element, true>(low),
                widen_pair<Format, Element, false>(high), widen_pair<Format, Element, true>(high)};
      }
    } else {
      *reinterpret_cast<WholeChunk*>(tile_->place(own, step)) = staged;
    }
  }

  /// Each column of four rows' chunks goes to a row of the tile.
  template <class Format>
  QK_DEVICE void store_transposed(TilePlace own, TilePlace step,
                                  const WholeChunk (&staged)[height]) const {
    QK_UNROLL for (int column = 0; column < chunk; ++column) {
      const auto word = [&](int row) { return word_of(staged[row], column / per_word<Bits>); };
      Element* to = tile_->place(own, {step.row + column, step.column});
      const auto four = column_of<stored_bytes>(column, word(0), word(1), word(2), word(3));
      store_four<Format>(to, four.at[0], four.at[stored_bytes - 1]);
    }
  }

  /// For rows of any size and alignment.
  QK_DEVICE void copy_elements() const {
#pragma unroll 1
    for (int four = unhoisted_thread_index() % threads; four < rows * columns / 4;
         four += threads) {
      const TilePlace first = transposes ? TilePlace{four / columns * 4, four % columns}
                                         : TilePlace{four * 4 / columns, four * 4 % columns};
      std::uint32_t words[2]{};
      QK_UNROLL for (int i = 0; i < 4; ++i) {
        const int column = first_column_ + first.column + (transposes ? 0 : i);
        const Bits* row = data() + offset_of_(first.row, transposes ? i : 0);
        const std::uint32_t bits = row[column < source_.columns ? column : 0];
        words[i / per_word<Bits>] |= (column < source_.columns ? bits : 0U)
                                     << (i * 8 * stored_bytes % 32);
      }
      Element* to = tile_->place(transposes ? TilePlace{first.column, first.row} : first, {});
      with_format([&]<class Format>(Format)
                      QK_INLINED { store_four<Format>(to, words[0], words[1]); });
    }
  }

  Tile* tile_;
  RowSource source_;
  OffsetOf offset_of_;
  int first_column_;
  WholeChunk staged_[passes][height];
};

template <int stored_bytes, int threads, CopyKind kind, class Tile, class OffsetOf>
QK_DEVICE auto start_copy(Tile& tile, const RowSource& source, OffsetOf offset_of,
                          int first_column = 0) {
  return RowCopy<stored_bytes, Tile, threads, kind, OffsetOf>(tile, source, offset_of,
                                                              first_column);
}

}  // namespace quantkernels::gpu::portable::attention
