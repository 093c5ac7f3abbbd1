// A warpgroup's asynchronous matrix multiply-accumulate.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/traits.hpp"
#include "gpu/hopper/wgmma/registers.hpp"
#include "gpu/hopper/wgmma/shared_tile.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

/// `k` of a SharedTile, as an operand. Make one with `k_major` or `mn_major`.
template <class Tile, Major operand_major, int k_size>
class SharedOperand {
 public:
  using Element = typename Tile::Element;
  static constexpr Major major = operand_major;
  static constexpr int k = k_size;
  static_assert(major == Major::k || is_half<Element>, "wgmma transposes 16-bit types alone");

  QK_DEVICE SharedOperand(const Tile& tile, unsigned first_row, int first_column)
      : start_(shared_address(&tile) / 16 + first_row * (Tile::row_bytes / 16) +
               (Tile::panel_bytes / 16 << 16U)),
        first_column_(first_column) {}

  /// The descriptor for the instruction that begins there. It counts in units of 16 bytes.
  QK_DEVICE std::uint64_t at(int first_k, int first_mn = 0) const {
    constexpr std::uint64_t swizzle = Tile::row_bytes == 128 ? 1 : 2;
    constexpr std::uint64_t layout = (8 * Tile::row_bytes / 16 | swizzle << 30U) << 32U;
    const int offset = major == Major::k ? Tile::offset_of(first_mn, first_column_ + first_k)
                                         : Tile::offset_of(first_k, first_column_ + first_mn);
    return layout | (start_ + offset / 16);
  }

 private:
  std::uint32_t start_;
  int first_column_;
};

/// The tile's rows are M or N, and `k` of its columns are K; by default all of them.
template <int k = 0, class Tile>
QK_DEVICE auto k_major(const Tile& tile, int first_row = 0, int first_k = 0) {
  return SharedOperand<Tile, Major::k, k == 0 ? Tile::columns : k>(tile, first_row, first_k);
}

/// The tile's rows are K, and its columns M or N.
template <class Tile>
QK_DEVICE auto mn_major(const Tile& tile, int first_column = 0) {
  return SharedOperand<Tile, Major::mn, Tile::rows>(tile, 0, first_column);
}

/// Starts d = a × b, or d += a × b, as one commit group. `a` is a SharedOperand or RegisterOperand.
/// No instruction is wider than 256, nor than 128 in a block of 512 threads.
template <int widest = 256, int n, class Sum, class A, class B>
QK_DEVICE void mma_async(Accumulator<n, Sum>& d, A&& a, const B& b, bool accumulates = false) {
  using Left = std::remove_reference_t<A>;
  constexpr int instruction_k = 32 / sizeof(typename B::Element);
  constexpr int split = n > widest ? 128 : 0;
  const auto issue = [&]<int first, int width>(int k) {
    Wgmma<typename Left::Element, typename B::Element,
          width>::template issue<Left::major, B::major>(d.values + first / 2, a.at(k),
                                                        b.at(k, first), k > 0 || accumulates);
  };
  if constexpr (requires { a.pin(); }) {
    a.pin();
    if (accumulates) d.pin();
  }
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  QK_UNROLL for (int k = 0; k < B::k; k += instruction_k) {
    if constexpr (split > 0) issue.template operator()<0, split>(k);
    issue.template operator()<split, n - split>(k);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for every `mma_async` but the `pending` latest, after which `results` may be read.
template <int pending, class... Results>
QK_DEVICE void mma_wait(Results&... results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
  (results.pin(), ...);
}

}  // namespace quantkernels::gpu::hopper::inline wgmma
