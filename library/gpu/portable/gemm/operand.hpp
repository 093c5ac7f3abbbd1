// An operand of the portable GEMM: in global memory as it is given, and one k-block of it in shared
// memory, as the matrix instruction takes it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "formats/built_types.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/widen.hpp"
#include "gpu/portable/gemm/swizzle.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// A byte whose format is chosen at run time, so that several formats share one kernel.
template <class... Formats>
struct AnyOf {
  std::uint8_t bits;
};

/// Calls `use(Format{})` for the format that `type` names.
template <class First, class... Others, class Use>
QK_DEVICE void with_format(AnyOf<First, Others...> /*formats*/, DType type, Use use) {
  if constexpr (is_built<dtype_of<First>>) {
    if (sizeof...(Others) == 0 || type == dtype_of<First>) return use(First{});
  }
  if constexpr (sizeof...(Others) > 0) with_format(AnyOf<Others...>{}, type, use);
}

/// The part of an operand that one block multiplies. Strides count elements.
template <class Input>
struct OperandPanel {
  static constexpr int bits = storage_bits<Input>;
  using Bits =
      std::conditional_t<bits <= 16, std::conditional_t<bits == 8, std::uint8_t, std::uint16_t>,
                         std::conditional_t<bits == 32, std::uint32_t, std::uint64_t>>;

  QK_DEVICE static OperandPanel of(const Matrices& operand, DType type, int group, int first_row,
                                   int rows) {
    return {.corner = operand.at<const Bits>(group, first_row, 0),
            .row_stride = operand.row_stride,
            .k_stride = bits == 8 ? 1 : operand.column_stride,
            .rows = rows,
            .type = type};
  }

  QK_DEVICE OperandPanel part(int first, int count) const {
    return {corner + first * k_stride, row_stride, k_stride, rows, count, type};
  }

  const Bits* corner;
  std::int64_t row_stride;
  std::int64_t k_stride;
  int rows;
  int k = 0;
  DType type;
};

/// Rows that run along K, in chunks of 16 bytes. They are swizzled, unless `padding` chunks follow
/// each, which costs memory but makes every place a constant offset from another.
template <class InputType, class Element, int row_count, int tile_k, int padding = 0>
class OperandTile {
 public:
  using Input = InputType;
  static constexpr int rows = row_count;
  static constexpr int k = tile_k;
  static constexpr int row_chunks = k * sizeof(Element) / 16;
  static constexpr bool widens = sizeof(Input) < sizeof(Element);
  static constexpr bool is_halved =
      std::is_same_v<Input, E4M3> && std::is_same_v<Element, E4M3Fnuz>;

  /// The elements in 16 bytes of the input, and how many of those a row takes.
  static constexpr int input_chunk = 16 / sizeof(Input);
  static constexpr int row_input_chunks = k / input_chunk;

  /// `first_row` is a multiple of 16, and costs nothing if it is a constant.
  QK_DEVICE const WholeChunk& at(int first_row, int row, int chunk) const {
    return (chunks_ + index(row, chunk))[first_row * pitch];
  }
  QK_DEVICE WholeChunk& at(int row, int chunk) {
    if constexpr (padding > 0) return chunks_[index(row, chunk)];
    return (chunks_ + index(row % 16U, chunk))[row / 16U * 16 * pitch];
  }

  /// Converts and writes one of a row's chunks of the input.
  QK_DEVICE void store(int row, int chunk, WholeChunk inputs, DType type) {
    const auto word = [&](int index) { return word_of(inputs, index); };
    if constexpr (widens) {
      with_format(Input{}, type, [&]<class Format>(Format) {
        at(row, 2 * chunk) = widened<Format>(word(0), word(1));
        at(row, 2 * chunk + 1) = widened<Format>(word(2), word(3));
      });
    } else if constexpr (is_halved) {
      const auto halved = [&](int index) { return e4m3_halved_as_fnuz(word(index)); };
      at(row, chunk) = WholeChunk{halved(0), halved(1), halved(2), halved(3)};
    } else {
      at(row, chunk) = inputs;
    }
  }

 private:
  static constexpr int pitch = row_chunks + padding;

  QK_DEVICE static unsigned index(unsigned row, unsigned chunk) {
    if constexpr (padding == 0) chunk = swizzled_chunk<row_chunks>(row, chunk);
    return row * pitch + chunk;
  }

  template <class Format>
  QK_DEVICE static WholeChunk widened(std::uint32_t low, std::uint32_t high) {
    return WholeChunk{
        widen_pair<Format, Element, false>(low), widen_pair<Format, Element, true>(low),
        widen_pair<Format, Element, false>(high), widen_pair<Format, Element, true>(high)};
  }

  WholeChunk chunks_[rows * pitch];
};

}  // namespace quantkernels::gpu::portable::gemm
