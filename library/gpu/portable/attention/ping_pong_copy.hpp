// The ping-pong's copy. One half of the block copies K and the other V, with the same loads and so
// in the same registers: a thread takes a piece of four neighbouring keys.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/portable/attention/key_copies.hpp"
#include "gpu/portable/attention/parameters.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Shape>
class PingPongCopy {
  using Operand = ProbabilityOperand<Shape>;
  using Bits = std::conditional_t<Shape::key_bytes == 1, std::uint8_t, std::uint16_t>;
  using Piece = Words<Shape::piece_bytes / 4>;
  static constexpr int threads = Shape::threads / 2;
  static constexpr int height = 4;
  static constexpr int width = Shape::piece_bytes / Shape::key_bytes;
  static_assert(Operand::key_at(1) == 1 && Operand::key_at(2) == 2);

 public:
  QK_DEVICE PingPongCopy(Shape::Shared& shared, const Parameters& parameters, bool copies_keys,
                         int first_step)
      : shared_(shared),
        parameters_(parameters),
        copies_keys_(copies_keys),
        in_chunks_(copies_keys ? parameters.k.in_chunks : parameters.v.in_chunks) {
    const TilePlace own = own_place();
    const void* data = copies_keys ? parameters.k.data : parameters.v.data;
    const int columns = copies_keys ? parameters.k.columns : parameters.v.columns;
    corner_ = static_cast<const Bits*>(data) + (own.column < columns ? own.column : 0);
    first_key_ = copies_keys ? own.row : Operand::key_at(own.row);
    look_up(first_step);
    load();
  }

  /// Stores this step's tile, and starts to load the next one's.
  QK_DEVICE void advance(int step) {
    look_up(step + 1);
    store(step);
    load();
  }

 private:
  QK_DEVICE void look_up(int step) {
    const auto& rows = shared_.table.of(step);
    const std::int64_t* offsets = (copies_keys_ ? rows.k_offsets : rows.v_offsets) + first_key_;
    QK_UNROLL for (int i = 0; i < height; ++i) offsets_[i] = offsets[i];
  }

  QK_DEVICE void load() {
    if (!in_chunks_) [[unlikely]]
      return;
    QK_UNROLL for (int i = 0; i < height; ++i) {
      staged_[i] = *reinterpret_cast<const Piece*>(corner_ + offsets_[i]);
    }
  }

  QK_DEVICE void store(int step) const {
    wait_for_staged_loads();
    if (!in_chunks_) [[unlikely]] {
      if (copies_keys_)
        return start_keys<Shape, threads>(shared_, unaligned(parameters_.k), step).finish();
      return start_values<Shape, threads>(shared_, unaligned(parameters_.v), step).finish();
    }
    // V's is the longer path, so it stays in line.
    if (copies_keys_) [[unlikely]]
      return store_keys({shared_.tiles.k, step & 1});
    store_values({shared_.tiles.v, step & 1});
  }

  /// The key and the column. Eight lanes lie side by side, as the tiles' swizzles expect.
  QK_DEVICE static TilePlace own_place() {
    constexpr int down = Shape::keys / height;
    const int index = thread_index() % threads;
    return {index / 8 % down * height, (index / (8 * down) * 8 + index % 8) * width};
  }

  QK_DEVICE static RowSource unaligned(RowSource source) {
    source.in_chunks = false;
    return source;
  }

  QK_DEVICE void store_keys(Stage<typename Shape::KeyTile> tile) const {
    QK_UNROLL for (int i = 0; i < height; ++i)
        store_words(tile.place(own_place(), {i, 0}), staged_[i]);
  }

  QK_DEVICE void store_values(Stage<typename Shape::ValueTile> tile) const {
    const TilePlace own = own_place();
    QK_UNROLL for (int column = 0; column < width; ++column) {
      const auto word = [&](int row) { return staged_[row].at[column / per_word<Bits>]; };
      store_words(tile.place({own.column, own.row}, {column, 0}),
                  column_of<Shape::value_bytes>(column, word(0), word(1), word(2), word(3)));
    }
  }

  Shape::Shared& shared_;
  const Parameters& parameters_;
  bool copies_keys_;
  bool in_chunks_;
  const Bits* corner_;
  int first_key_;
  std::int64_t offsets_[height];
  Piece staged_[height];
};

}  // namespace quantkernels::gpu::portable::attention
