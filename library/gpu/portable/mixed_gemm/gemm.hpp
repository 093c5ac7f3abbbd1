// GEMM for any GPU where b is narrower than a: weight-only, or 8-bit activations by 4-bit weights.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/common/k_order.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/mixed_gemm/kernel.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

/// One kernel serves every scale mode.
template <class Shape, class Tiled>
struct ScaledInLoop : Tiled {
  static Refusal check(const GemmProblem& problem, const DeviceProperties& /*device*/) {
    return Shape::takes_interleaved ? Refusal{} : problem.check_plain_layout();
  }

  static void run(GemmProblem problem, const Launch& call) {
    problem.scale_mode = GemmQuantScale::GROUPWISE;  // So that the epilogue scales nothing.
    Tiled::run(problem, call);
  }
};

/// An 8-bit a is widened on its way to shared memory, by one kernel for OCP's e4m3 and int8.
template <class A>
using AInput = std::conditional_t<is_half<A>, A,
                                  std::conditional_t<std::is_same_v<A, E4M3Fnuz>, gemm::AnyOf<A>,
                                                     gemm::AnyOf<E4M3, std::int8_t>>>;

template <class Config>
using ShapeOf = TileShape<typename Config::Target, AInput<typename Config::A>, typename Config::B,
                          typename Config::Instruction, Config::rows, Config::columns,
                          Config::depth, Config::waves_down, Config::waves_across, Config::stages>;

template <class Config, class Shape = ShapeOf<Config>>
using Gemm = WithKOrder<
    typename Config::Target,
    ScaledInLoop<Shape, gemm::TiledGemm<typename Config::Target, Shape, mixed_gemm_kernel<Shape>,
                                        bits_of_type<typename Config::A>, Shape::weight_bits>>>;

}  // namespace quantkernels::gpu::portable::mixed_gemm
