// GEMM for any GPU, at any size, layout and alignment: on its matrix units, or by dot products.
#pragma once

#include <type_traits>

#include "gpu/arch/matrix.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/gemm/kernel.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// How an instance's operands are read and accumulated.
template <class Config, class Target = typename Config::Target, class A = typename Config::A,
          class B = typename Config::B>
class OperandTypes {
  using Element = Config::Instruction::Element;
  static constexpr bool on_matrix_units = Config::Instruction::has_matrix_unit;
  static constexpr bool is_widened = is_fp8<A> && is_half<Element>;

  using AnyFp8 = std::conditional_t<std::is_same_v<A, E4M3> || std::is_same_v<A, E5M2>,
                                    AnyOf<E4M3, E5M2>, AnyOf<E4M3Fnuz, E5M2Fnuz>>;

  /// On AMD's larger 8-bit tiles, each accumulation mode has a kernel. Elsewhere one serves all
  /// scale modes: NVIDIA's FP8 accumulator needs promotion anyway, and the rest gain too little.
  static constexpr bool is_specialised =
      Target::is_amd && on_matrix_units && is_quantized<Element> && Config::rows > 64;
  static constexpr bool needs_promotion =
      scales_vary_along_k(Config::scale_mode) || (is_fp8<A> && !is_specialised);
  static constexpr bool may_scale_columns = !is_specialised ||
                                            Config::scale_mode == GemmQuantScale::GROUPWISE ||
                                            is_e5m2<A> || is_e5m2<B>;

 public:
  using AInput = std::conditional_t<is_widened, AnyFp8, A>;
  using BInput = std::conditional_t<is_widened, AnyFp8, B>;
  /// The bound for fp32 leaves no room for error that grows with K.
  static constexpr Accumulation accumulation = std::is_same_v<Element, float>
                                                   ? Accumulation::block_scaled
                                               : !needs_promotion  ? Accumulation::in_place
                                               : may_scale_columns ? Accumulation::fully_scaled
                                                                   : Accumulation::block_scaled;
};

template <class Config, class Types = OperandTypes<Config>>
using ShapeOf =
    TileShape<typename Config::Target, typename Types::AInput, typename Types::BInput,
              typename Config::Instruction, Types::accumulation, Config::rows, Config::columns,
              Config::depth, Config::waves_down, Config::waves_across, Config::stages>;

template <class Config, class Shape = ShapeOf<Config>>
using Gemm = TiledGemm<typename Config::Target, Shape, gemm_kernel<Shape>,
                       bits_of_type<typename Config::A>, bits_of_type<typename Config::B>>;

}  // namespace quantkernels::gpu::portable::gemm
