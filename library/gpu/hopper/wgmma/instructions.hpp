// The wgmma instruction for each pair of operand types and each width.
// Inline PTX must spell out every register, so the lists are built with macros.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

template <class Element>
using SumOf = std::conditional_t<std::is_same_v<Element, std::int8_t>, std::int32_t, float>;

/// d (+)= a × b, where d is 64 × n and the depth is 32 bytes. b is in shared memory, and a is there
/// too or in registers. b is stored depth last, or depth first if `b_is_transposed`, which only
/// 16-bit types allow.
template <class A, class B, int n>
struct Wgmma;

// clang-format off
#define QK_NAMES_32 "%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22"
#define QK_NAMES_64 QK_NAMES_32 ",%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38"
#define QK_NAMES_72 QK_NAMES_64 ",%39,%40,%41,%42"
#define QK_NAMES_80 QK_NAMES_72 ",%43,%44,%45,%46"
#define QK_NAMES_96 QK_NAMES_80 ",%47,%48,%49,%50,%51,%52,%53,%54"
#define QK_NAMES_104 QK_NAMES_96 ",%55,%56,%57,%58"
#define QK_NAMES_128 QK_NAMES_104 ",%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70"
#define QK_NAMES_136 QK_NAMES_128 ",%71,%72,%73,%74"
#define QK_NAMES_192 QK_NAMES_136 \
  ",%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90" \
  ",%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102"
#define QK_NAMES_256 QK_NAMES_192 \
  ",%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118" \
  ",%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130,%131,%132,%133,%134"

#define QK_4(c, i) c(d[i]), c(d[(i) + 1]), c(d[(i) + 2]), c(d[(i) + 3])
#define QK_8(c, i) QK_4(c, i), QK_4(c, (i) + 4)
#define QK_VALUES_32(c) QK_8(c, 0), QK_8(c, 8)
#define QK_VALUES_64(c) QK_VALUES_32(c), QK_8(c, 16), QK_8(c, 24)
#define QK_VALUES_72(c) QK_VALUES_64(c), QK_4(c, 32)
#define QK_VALUES_80(c) QK_VALUES_72(c), QK_4(c, 36)
#define QK_VALUES_96(c) QK_VALUES_80(c), QK_8(c, 40)
#define QK_VALUES_104(c) QK_VALUES_96(c), QK_4(c, 48)
#define QK_VALUES_128(c) QK_VALUES_96(c), QK_8(c, 48), QK_8(c, 56)
#define QK_VALUES_136(c) QK_VALUES_128(c), QK_4(c, 64)
#define QK_VALUES_192(c) QK_VALUES_128(c), QK_8(c, 64), QK_8(c, 72), QK_8(c, 80), QK_8(c, 88)
#define QK_VALUES_256(c) QK_VALUES_192(c), QK_8(c, 96), QK_8(c, 104), QK_8(c, 112), QK_8(c, 120)

// The inputs are listed as outputs so that their numbers do not depend on n.
#define QK_ISSUE(n, constraint, types, a_operand, options)                                        \
  asm volatile("{ .reg .pred add; setp.ne.u32 add, %6, 0;\n"                                      \
               "wgmma.mma_async.sync.aligned.m64n" #n types " {" QK_NAMES_##n "}, "               \
               a_operand ", %5, add" options "; }"                                                \
               : "+r"(a0), "+r"(a1), "+r"(a2), "+r"(a3), "+l"(a), "+l"(b), "+r"(add),             \
                 QK_VALUES_##n(constraint))

#define QK_WGMMA(A, B, n, constraint, types, signs, plain, transposed)                            \
  template <>                                                                                     \
  struct Wgmma<A, B, n> {                                                                         \
    template <class Sum>                                                                          \
    QK_DEVICE static void issue(Sum* d, std::uint64_t a, std::uint64_t b, int add) {              \
      std::uint32_t a0 = 0, a1 = 0, a2 = 0, a3 = 0;                                               \
      QK_ISSUE(n, constraint, types, "%4", signs plain plain);                                    \
    }                                                                                             \
    template <bool b_is_transposed, class Sum>                                                    \
    QK_DEVICE static void issue(Sum* d, const std::uint32_t* words, std::uint64_t b, int add) {   \
      std::uint32_t a0 = words[0], a1 = words[1], a2 = words[2], a3 = words[3];                   \
      std::uint64_t a = 0;                                                                        \
      if constexpr (b_is_transposed) {                                                            \
        QK_ISSUE(n, constraint, types, "{%0, %1, %2, %3}", signs transposed);                     \
      } else {                                                                                    \
        QK_ISSUE(n, constraint, types, "{%0, %1, %2, %3}", signs plain);                          \
      }                                                                                           \
    }                                                                                             \
  };

#define QK_ATTENTION_WGMMAS(n)                                                                    \
  QK_WGMMA(E4M3, E4M3, n, "+f", "k32.f32.e4m3.e4m3", ", 1, 1", "", "")                            \
  QK_WGMMA(Fp16, Fp16, n, "+f", "k16.f32.f16.f16", ", 1, 1", ", 0", ", 1")                        \
  QK_WGMMA(Bf16, Bf16, n, "+f", "k16.f32.bf16.bf16", ", 1, 1", ", 0", ", 1")

#define QK_ALL_WGMMAS(n)                                                                          \
  QK_ATTENTION_WGMMAS(n)                                                                          \
  QK_WGMMA(E4M3, E5M2, n, "+f", "k32.f32.e4m3.e5m2", ", 1, 1", "", "")                            \
  QK_WGMMA(E5M2, E4M3, n, "+f", "k32.f32.e5m2.e4m3", ", 1, 1", "", "")                            \
  QK_WGMMA(E5M2, E5M2, n, "+f", "k32.f32.e5m2.e5m2", ", 1, 1", "", "")                            \
  QK_WGMMA(std::int8_t, std::int8_t, n, "+r", "k32.s32.s8.s8", "", "", "")

QK_ALL_WGMMAS(32) QK_ALL_WGMMAS(64) QK_ALL_WGMMAS(96)
QK_ALL_WGMMAS(128) QK_ALL_WGMMAS(192) QK_ALL_WGMMAS(256)
QK_ATTENTION_WGMMAS(72) QK_ATTENTION_WGMMAS(80) QK_ATTENTION_WGMMAS(104)
QK_ATTENTION_WGMMAS(136)
// clang-format on

}  // namespace quantkernels::gpu::hopper::inline wgmma
