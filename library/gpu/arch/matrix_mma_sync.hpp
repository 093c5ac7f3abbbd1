// NVIDIA's mma.sync, from sm_80 on. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu {

/// Two m16n8k16 instructions side by side, which gives A, B and C one layout.
template <class T>
struct MmaSync {
  static_assert(std::is_same_v<T, Fp16> || std::is_same_v<T, Bf16>);

  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 16;
  static constexpr int wave_size = 32;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<T, MmaSyncLayout>;
  using B = A;
  using C = Accumulator<float, MmaSyncLayout>;

  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
// An asm statement takes its text as a literal alone.
#define QK_MMA_SYNC(type)                                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
      : "+f"(c.at[0][2 * half]), "+f"(c.at[0][2 * half + 1]), "+f"(c.at[1][2 * half]),  \
        "+f"(c.at[1][2 * half + 1])                                                     \
      : "r"(a.words[0][0]), "r"(a.words[1][0]), "r"(a.words[0][1]), "r"(a.words[1][1]), \
        "r"(b.words[half][0]), "r"(b.words[half][1]))
    QK_UNROLL for (int half = 0; half < 2; ++half) {
      if constexpr (std::is_same_v<T, Fp16>) {
        QK_MMA_SYNC("f16");
      } else {
        QK_MMA_SYNC("bf16");
      }
    }
#undef QK_MMA_SYNC
  }

  QK_DEVICE static A as_operand(const A& rounded) { return rounded; }

  template <class Operand>
  QK_DEVICE static Operand load(const T* corner, int pitch, int lane) {
    Operand tile;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.words[0][0]), "=r"(tile.words[1][0]), "=r"(tile.words[0][1]),
                   "=r"(tile.words[1][1])
                 : "r"(row_address(corner, pitch, lane))
                 : "memory");
    return tile;
  }

  template <class Operand>
  QK_DEVICE static Operand load_transposed(const T* corner, int pitch, int lane) {
    Operand tile;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.words[0][0]), "=r"(tile.words[0][1]), "=r"(tile.words[1][0]),
                   "=r"(tile.words[1][1])
                 : "r"(row_address(corner, pitch, lane))
                 : "memory");
    return tile;
  }

 private:
  /// ldmatrix reads four 8 × 8 quarters, and each lane names one row of one of them.
  QK_DEVICE static std::uint32_t row_address(const T* corner, int pitch, int lane) {
    return shared_address(corner) + (lane % 16 * pitch + lane / 16 * 8) * sizeof(T);
  }
};

}  // namespace quantkernels::gpu
