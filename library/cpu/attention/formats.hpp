// The steps of attention that depend on how q, k and v are stored. The rest is compiled once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/integers.hpp"
#include "cpu/attention/keys.hpp"
#include "cpu/attention/lookahead.hpp"
#include "cpu/matmul/products.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

/// The columns of one product: as many as leave registers for its operands.
inline constexpr int panel_vectors = vector_registers / 8;
inline constexpr int panel_width = panel_vectors * lanes;
inline constexpr int pair_width = 2 * lanes;
/// The most rows that are multiplied with K or V in place, without packing.
inline constexpr int direct_rows = 4;

/// The part of a tile's products that one pass through the registers computes.
struct GroupShape {
  int rows;
  int keys;
};

/// Rows of the PV accumulator, each padded to whole panels.
struct PvAccumulator {
  Rows<float> rows;
  const float* decay;
  float factor = 1;  ///< For the new sums

  HWY_INLINE PvAccumulator from(int row) const { return {rows.from(row), decay + row, factor}; }

  template <std::size_t count, std::size_t vectors>
  HWY_INLINE void add(const VectorGrid<count, vectors>& sums, int column) const {
    QK_UNROLL for (std::size_t row = 0; row < count; ++row) {
      const Floats kept = floats(decay[row]);
      float* const start = rows[row] + column;
      QK_UNROLL for (std::size_t vector = 0; vector < vectors; ++vector) {
        float* const sum = start + vector * lanes;
        store(hn::MulAdd(load(sum), kept, hn::Mul(sums[row][vector], floats(factor))), sum);
      }
    }
  }
};

/// The results must still be multiplied by `pair_factor`.
template <class T>
struct StoredAs {
  /// Converts rows of `size` elements, and pads them with zeros to whole pairs.
  static void widen(ScatteredRows from, int count, int size, Rows<float> to) {
    const auto store_pair = [](const T* elements, float* floats) HWY_ATTR {
      const std::array<Floats, 2> pair = load_pair(elements);
      store(pair[0], floats);
      store(pair[1], floats + lanes);
    };
    for (int key = 0; key < count; ++key) {
      const T* const row = from.row<T>(key);
      int column = 0;
      for (; column + pair_width <= size; column += pair_width) {
        store_pair(row + column, to[key] + column);
      }
      if (column == size) continue;
      std::array<T, pair_width> rest{};
      std::memcpy(rest.data(), row + column, (size - column) * sizeof(T));
      store_pair(rest.data(), to[key] + column);
    }
  }

  /// Here and below, `size` is a multiple of `pair_width`.
  static void score(GroupShape group, Rows<float> queries, ScatteredRows keys, int size,
                    Rows<float> scores, Lookahead& ahead) {
    with_constant<direct_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int first = 0; first < group.keys; first += 4) {
        ahead.fetch(4);
        std::array<const T*, 4> four{};
        QK_UNROLL for (int key = 0; key < 4; ++key) {
          four[key] = keys.row<T>(std::min(first + key, group.keys - 1));
        }
        dot_products<rows>(queries, four, size, scores.from(0, first));
      }
    });
  }

  static void accumulate(GroupShape group, Rows<float> probs, ScatteredRows values, int size,
                         PvAccumulator output, Lookahead& ahead) {
    const int fetches_per_pair = ceil_div(group.keys * pair_width, size);
    with_constant<direct_rows>(group.rows, [&](auto rows) HWY_ATTR {
      int column = 0;
      const auto while_they_fit = [&](auto vectors) HWY_ATTR {
        for (; column + vectors * lanes <= size; column += vectors * lanes) {
          ahead.fetch(fetches_per_pair * vectors / 2);
          const Columns columns{values.moved(column * std::int64_t{sizeof(T)})};
          output.add(multiply<rows, vectors>(probs, columns, group.keys), column);
        }
      };
      // Eight accumulators or more hide the latency of a multiply-add.
      constexpr int wide = rows == 1 ? 8 : rows == 2 ? 4 : panel_vectors;
      while_they_fit(std::integral_constant<int, wide>());
      if constexpr (wide > 2) while_they_fit(std::integral_constant<int, 2>());
    });
  }

 private:
  struct Columns {
    ScatteredRows rows;
    HWY_INLINE const T* operator[](std::int64_t key) const { return rows.row<T>(key); }
  };
};

/// `StoredAs<T>`, with the type erased.
struct StoredFormat {
  int bytes;
  float factor;  ///< The type's `pair_factor`.
  decltype(&StoredAs<float>::widen) widen;
  decltype(&StoredAs<float>::score) score;
  decltype(&StoredAs<float>::accumulate) accumulate;
};

template <class T>
inline constexpr StoredFormat format_of{sizeof(T), pair_factor<T>, StoredAs<T>::widen,
                                        StoredAs<T>::score, StoredAs<T>::accumulate};

struct Formats {
  StoredFormat q;
  StoredFormat k;
  StoredFormat v;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
