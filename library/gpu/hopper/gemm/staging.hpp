// A consumer's results in shared memory, laid out for TMA to store while the next main loop runs.
#pragma once

#include "gpu/arch/convert.hpp"
#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Panels lie side by side in out, and are one TMA store each. Together they hold the layout's
/// `staged_size` of the free axis.
template <class Shape, class Element>
class Staging {
  static constexpr bool is_upright = Shape::tile.is_upright();

 public:
  /// In the transposed form it has `staged_size` rows.
  using Panel = SharedTile<Element, strip_size, sizeof(Element) == 4 ? 32 : 64>;

  QK_DEVICE Staging(const SharedLayout& layout, void* memory)
      : first_(static_cast<char*>(memory)),
        panel_bytes_(is_upright ? Panel::bytes : layout.staged_size * Panel::row_bytes) {}

  QK_DEVICE Panel& panel(unsigned index) const {
    return *reinterpret_cast<Panel*>(first_ + index * panel_bytes_);
  }

  QK_DEVICE Element& at(unsigned row, unsigned column) const {
    return panel(column / Panel::columns).at(row, column % Panel::columns);
  }

  /// With each `result_of(strip, i, j)` from `begin` to `end` of the free axis.
  template <class ResultOf>
  QK_DEVICE void fill(int begin, int end, int strips, ResultOf result_of) const {
    QK_UNROLL for (int place = 0; place < Shape::tile.free_size(); place += 16) {
      if (place >= end) break;
      if (place < begin) continue;
      QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) {
        float values[8];
        QK_UNROLL for (int index = 0; index < 8; ++index) {
          values[index] = result_of(strip, index / 2 % 2, place / 4 + index / 4 * 2 + index % 2);
        }
        if (strip < strips) write(strip, place, begin, values);
      }
    }
  }

 private:
  /// 16 of the free axis from `place`, of which a thread has eight `values`.
  QK_DEVICE void write(int strip, int place, int begin, const float* values) const {
    const unsigned lane = lane_index();
    const unsigned of_warp = thread_index() % warpgroup_size / warp_size * 16;
    // In the upright form, `begin` is that of a panel.
    const int shift = is_upright ? (place / Panel::columns * Panel::columns - begin) * strip_size
                                 : (place - begin) * Panel::columns;
    if constexpr (storage_bits<Element> == 16) {
      const Words<4> words{pack<Element>(values), pack<Element>(values + 2),
                           pack<Element>(values + 4), pack<Element>(values + 6)};
      const auto& [a, b, c, d] = words.at;
      if constexpr (is_upright) {
        const std::uint32_t first = panel(0).address_of(of_warp + lane % 16, lane / 16 * 8);
        store_matrices(Panel::further(first, place % Panel::columns) + 2 * shift, a, b, c, d);
      } else {
        store_transposed_matrices(
            panel(strip).address_of(lane / 16 * 8 + lane % 8, of_warp + lane % 16 / 8 * 8) +
                2 * shift,
            a, b, c, d);
      }
    } else {
      QK_UNROLL for (int index = 0; index < 8; ++index) {
        const unsigned fixed = strip * strip_size + of_warp + index / 2 % 2 * 8 + lane / 4;
        const unsigned in_eight = lane % 4 * 2 + index % 2;
        const int eight = index / 4 * 8;
        Element* const to =
            shift + (is_upright ? &at(fixed, place % Panel::columns + eight + in_eight)
                                : &at(in_eight, fixed) + eight * Panel::columns);
        if constexpr (storage_bits<Element> == 8) {
          const std::uint32_t word = pack<Element>(values + index / 4 * 4);
          *to = detail::bit_cast<Element>(static_cast<std::uint8_t>(word >> (index % 4 * 8)));
        } else {
          // A vector store would put each accumulator in its MMA result's bank.
          *static_cast<volatile float*>(to) = values[index];
        }
      }
    }
  }

  char* first_;
  int panel_bytes_;
};

}  // namespace quantkernels::gpu::hopper::gemm
