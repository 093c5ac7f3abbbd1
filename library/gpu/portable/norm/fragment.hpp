// A thread's place among a block's rows, and the loads and stores of its fragment of a row.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "formats/traits.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/portable/norm/tile.hpp"
#include "problem/norm.hpp"

namespace quantkernels::gpu::portable::norm {

template <class T, int count>
struct Registers {
  T at[count];
};

/// Calls `step(index)` for each index below `count`, unrolled.
template <int count, class Step>
QK_DEVICE void unrolled(const Step& step) {
  QK_UNROLL
  for (int index = 0; index < count; ++index) step(index);
}

/// Adjacent elements in their storage type: whole 16-byte vectors, or a single element.
template <class T, int size>
struct Adjacent {
  static constexpr int per_piece = 16 / sizeof(T);
  Words<4> pieces[size / per_piece];

  template <bool is_reused>
  QK_DEVICE static Adjacent load(bool is_present, const T* from) {
    Adjacent loaded;
    unrolled<size / per_piece>([&](int piece) {
      loaded.pieces[piece] = load_if<is_reused>(is_present, from + piece * per_piece);
    });
    return loaded;
  }

  QK_DEVICE float operator[](int index) const {
    float values[per_word<T>];
    unpack<T>(pieces[index / per_piece].at[index % per_piece / per_word<T>], values);
    return values[index % per_word<T>];
  }

  QK_DEVICE static void store(T* to, const float* values) {
    unrolled<size / per_piece>([&](int piece) {
      Words<4> words;
      unrolled<4>([&](int word) {
        words.at[word] = pack<T>(values + piece * per_piece + word * per_word<T>);
      });
      store_words(to + piece * per_piece, words);
    });
  }
};

template <class T>
struct Adjacent<T, 1> {
  T element;

  template <bool is_reused>
  QK_DEVICE static Adjacent load(bool is_present, const T* from) {
    return {is_present ? *from : T{}};
  }

  QK_DEVICE NormReal<T> operator[](int) const {
    if constexpr (is_half<T>) {
      return widen(element);
    } else {
      return element;
    }
  }

  template <class Real>
  QK_DEVICE static void store(T* to, const Real* value) {
    if constexpr (is_half<T>) {
      *to = narrow<T>(*value);
    } else {
      *to = static_cast<T>(*value);
    }
  }
};

/// Threads that only pad the block's last wave have a slot past its rows.
template <class Tile>
struct ThreadCoord {
  QK_DEVICE explicit ThreadCoord(const RowLayout& layout) : lanes(Tile::lanes_of(layout)) {
    const auto [quotient, remainder] = layout.row_threads.divide(thread_index());
    slot = quotient;
    rank = remainder;
    __builtin_assume(rank >= 0);  // Makes division a shift.
  }

  /// The vectors from one of the thread's to its next.
  QK_DEVICE int step_lanes() const { return Tile::keeps_to_block ? Tile::block_lanes : lanes; }

  int lanes;
  int slot;  ///< Which of the block's rows it works on
  int rank;  ///< Among that row's threads
};

/// A thread's fragment of one chunk of one row: vectors that lie a step apart. A row's sub-groups
/// take its chunks round-robin. Values outside the tensor load as 0.
template <class Tile>
class RowFragment {
 public:
  using Input = typename Tile::Input;
  using Real = NormReal<Input>;
  using Values = Registers<Real, Tile::values>;
  static constexpr int size = Tile::vector_size;

  struct Fetched {
    Adjacent<Input, size> vectors[Tile::vectors];

    QK_DEVICE Real operator[](int index) const { return vectors[index / size][index % size]; }
  };

  /// `first_row` is that of the block's slot 0.
  QK_DEVICE RowFragment(const RowLayout& layout, const ThreadCoord<Tile>& coord,
                        std::int64_t first_row, int chunk = 0)
      : row(first_row + coord.slot),
        first_((chunk * layout.sub_groups + coord.rank / sub_group_lanes) * Tile::chunk_size +
               coord.rank % sub_group_lanes * size +
               (Tile::keeps_to_block ? skipped_by(coord.rank % sub_group_lanes) : 0)),
        step_(coord.step_lanes() * size),
        left_(coord.slot < layout.rows && row < layout.row_count ? layout.width - first_ : no_row) {
    __builtin_assume(first_ >= 0);
  }

  QK_DEVICE bool row_exists() const { return left_ != no_row; }
  QK_DEVICE bool has(int vector) const { return vector * step_ < left_; }
  QK_DEVICE int column(int vector) const { return first_ + vector * step_; }

  template <class T>
  QK_DEVICE T* row_of(const RowTensor& tensor) const {
    if constexpr (Tile::takes_inner_axes) return tensor.row<T>(row);
    return static_cast<T*>(tensor.data) + row * tensor.stride;
  }

  /// Calls `step(index)` for each value that lies inside the tensor.
  template <class Step>
  QK_DEVICE void for_each_present(const Step& step) const {
    unrolled<Tile::vectors>([&](int vector) {
      if (has(vector)) unrolled<size>([&](int index) { step(vector * size + index); });
    });
  }

  /// Only starts the loads: the thread waits when it first uses a value.
  QK_DEVICE Fetched fetch(const RowTensor& tensor) const {
    const Input* const from = row_of<const Input>(tensor) + first_;
    Fetched fetched;
    unrolled<Tile::vectors>([&](int vector) {
      fetched.vectors[vector] =
          Adjacent<Input, size>::template load<false>(has(vector), from + vector * step_);
    });
    return fetched;
  }

  /// Replaces each value by `with(value, the vector's element)`, if the vector is present.
  template <class With>
  QK_DEVICE void combine(Values& values, const ColumnVector& vector, const With& with) const {
    const auto combine_as = [&]<class T>(const T* line) {
      // The branches keep the compiler from starting more loads than there are registers for.
      constexpr int batch = std::min<int>(
          Tile::vectors, (sizeof(T) > sizeof(Input) ? 32 : 64) / sizeof(Adjacent<T, size>));
      unrolled<Tile::vectors / batch>([&](int first) {
        if (batch < Tile::vectors && !has(first * batch)) return;
        unrolled<batch>([&](int index) {
          const int at = first * batch + index;
          const auto loaded =
              Adjacent<T, size>::template load<true>(has(at), line + first_ + at * step_);
          unrolled<size>([&](int i) {
            Real& value = values.at[at * size + i];
            value = with(value, static_cast<Real>(loaded[i]));
          });
        });
      });
    };
    if (!vector.is_present) return;
    if (!std::is_same_v<Input, float> && vector.is_fp32) {
      combine_as(static_cast<const float*>(vector.data));
    } else {
      combine_as(static_cast<const Input*>(vector.data));
    }
  }

  QK_DEVICE void prefetch(const RowTensor& tensor) const {
    if (tensor.is_present) prefetch_line(row_of<const Input>(tensor), sizeof(Input));
  }

  QK_DEVICE void prefetch(const ColumnVector& vector) const {
    if (vector.is_present) prefetch_line(vector.data, vector.is_fp32 ? 4 : sizeof(Input));
  }

  QK_DEVICE void store(const RowTensor& tensor, const Values& values) const {
    if (!tensor.is_present) return;
    Input* const to = row_of<Input>(tensor) + first_;
    unrolled<Tile::vectors>([&](int vector) {
      if (has(vector)) Adjacent<Input, size>::store(to + vector * step_, values.at + vector * size);
    });
  }

  std::int64_t row;

 private:
  static constexpr int no_row = -(1 << 30);

  /// A block's lanes skip the further vectors of the blocks before theirs.
  QK_DEVICE static int skipped_by(int lane) {
    return lane / Tile::block_lanes * (NormProblem::scale_block - Tile::block_lanes * size);
  }

  QK_DEVICE void prefetch_line(const void* line, int element_bytes) const {
    const char* const from = static_cast<const char*>(line) + first_ * element_bytes;
    unrolled<Tile::vectors>([&](int vector) {
      if (has(vector)) prefetch_to_l2(from + vector * step_ * element_bytes);
    });
  }

  int first_;
  int step_;
  int left_;  ///< Columns from the first to the row's end
};

}  // namespace quantkernels::gpu::portable::norm
