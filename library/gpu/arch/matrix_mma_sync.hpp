// NVIDIA's mma.sync, from sm_80 on. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu::inline arch {

/// Two m16n8 instructions side by side, which gives A and B one layout, and with 16 bits C too.
/// Every type's operands have 32 bytes of K, and have their words in the same lanes.
template <class T, class TB = T>
struct MmaSync {
  static_assert(std::is_same_v<T, TB> || (is_fp8<T> && is_fp8<TB>));

  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 32 / sizeof(T);
  static constexpr int wave_size = 32;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<T, MmaSyncLayout<k>>;
  struct B : Fragment<TB, MmaSyncLayout<k>> {};  // Loads differently.
  using C = Accumulator<SumOf<T>, MmaSyncLayout<n>>;

  QK_DEVICE static void mma(C& c, const A& left, const B& right) {
    const auto a = as_multiplied(left);
    const auto b = as_multiplied(right);
// An asm statement takes its text as a literal alone.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QK_MMA_SYNC(form, sum)                                                                    \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(c.at[0][2 * half]), sum(c.at[0][2 * half + 1]), sum(c.at[1][2 * half]),               \
        sum(c.at[1][2 * half + 1])                                                                \
      : "r"(a.words[0][0]), "r"(a.words[1][0]), "r"(a.words[0][1]), "r"(a.words[1][1]),           \
        "r"(b.words[half][0]), "r"(b.words[half][1]))
    // NOLINTEND(bugprone-macro-parentheses)
    QK_UNROLL for (int half = 0; half < 2; ++half) {
      if constexpr (std::is_same_v<T, Fp16>) {
        QK_MMA_SYNC("m16n8k16.row.col.f32.f16.f16.f32", "+f");
      } else if constexpr (std::is_same_v<T, Bf16>) {
        QK_MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
      } else if constexpr (std::is_same_v<T, Tf32Word>) {
        QK_MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
      } else if constexpr (std::is_same_v<T, E4M3> && std::is_same_v<TB, E4M3>) {
        QK_MMA_SYNC("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
      } else if constexpr (std::is_same_v<T, E4M3> && std::is_same_v<TB, E5M2>) {
        QK_MMA_SYNC("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
      } else if constexpr (std::is_same_v<T, E5M2> && std::is_same_v<TB, E4M3>) {
        QK_MMA_SYNC("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
      } else if constexpr (std::is_same_v<T, E5M2> && std::is_same_v<TB, E5M2>) {
        QK_MMA_SYNC("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
      } else {
        static_assert(std::is_same_v<T, std::int8_t>);
        QK_MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32", "+r");
      }
    }
#undef QK_MMA_SYNC
  }

  QK_DEVICE static A as_operand(const A& rounded) { return rounded; }

  template <class Operand>
  QK_DEVICE static Operand load(const typename Operand::Element* corner, int pitch, int lane) {
    return load_quarters<Operand>(lane, [&](int row, int chunk) {
      return shared_address(corner) + (row * pitch + chunk * (k / 2)) * sizeof(T);
    });
  }

  template <class Operand>
  struct Slice {
    static constexpr int parts = 1;
    QK_DEVICE const Operand& part(int /*index*/) const { return only; }
    Operand only;
  };

  template <class Operand, class Place>
  QK_DEVICE static Slice<Operand> load_slice(int lane, Place place) {
    return {load_quarters<Operand>(
        lane, [&](int row, int chunk) { return shared_address(place(row, chunk)); })};
  }

  template <class Operand>
  QK_DEVICE static Operand load_transposed(const T* corner, int pitch, int lane) {
    return load_transposed_from<Operand>(row_address(corner, pitch, lane));
  }

  /// From a tile of any layout, as `load_slice` does.
  template <class Operand, class Place>
  QK_DEVICE static Operand load_transposed(int lane, Place place) {
    return load_transposed_from<Operand>(shared_address(place(lane % 16, lane / 16)));
  }

 private:
  template <class Operand>
  QK_DEVICE static Operand load_transposed_from(std::uint32_t address) {
    Operand tile;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.words[0][0]), "=r"(tile.words[0][1]), "=r"(tile.words[1][0]),
                   "=r"(tile.words[1][1])
                 : "r"(address)
                 : "memory");
    return tile;
  }

  template <class Operand, class Address>
  QK_DEVICE static Operand load_quarters(int lane, Address address) {
    // The quarters land in adjacent registers, which the instruction wants by columns for A and by
    // rows for B. Any other order costs a move for each word.
    constexpr int by_rows = std::is_same_v<Operand, B> ? 1 : 0;
    const int row = by_rows ? lane % 8 + lane / 16 * 8 : lane % 16;
    const int chunk = by_rows ? lane / 8 % 2 : lane / 16;
    Operand tile;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.words[0][0]), "=r"(tile.words[1 - by_rows][by_rows]),
                   "=r"(tile.words[by_rows][1 - by_rows]), "=r"(tile.words[1][1])
                 : "r"(static_cast<std::uint32_t>(address(row, chunk)))
                 : "memory");
    return tile;
  }

  template <class Operand>
  QK_DEVICE static auto as_multiplied(const Operand& operand) {
    if constexpr (std::is_same_v<T, Tf32Word>) {
      return round_to_tf32(operand);
    } else {
      return operand;
    }
  }

  /// ldmatrix reads four 8 × 8 quarters, and each lane names one row of one of them.
  QK_DEVICE static std::uint32_t row_address(const void* corner, int pitch, int lane) {
    return shared_address(corner) + (lane % 16 * pitch + lane / 16 * (k / 2)) * sizeof(T);
  }
};

/// Four m8n8k4 instructions in a square.
template <>
struct MmaSync<double> : PlainLoads {
  using Element = double;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 4;
  static constexpr int wave_size = 32;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<double, MmaSyncLayout<k>>;
  using B = A;
  using C = Accumulator<double, MmaSyncLayout<n>>;

  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    using detail::bit_cast;
    QK_UNROLL for (int i = 0; i < 2; ++i) {
      QK_UNROLL for (int half = 0; half < 2; ++half) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(c.at[i][2 * half]), "+d"(c.at[i][2 * half + 1])
            : "d"(bit_cast<double>(a.words[i])), "d"(bit_cast<double>(b.words[half])));
      }
    }
  }
};

}  // namespace quantkernels::gpu::inline arch
