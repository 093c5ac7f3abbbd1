// GEMM of MXFP8 by MXFP4 or MXFP8, on a matrix instruction that applies the e8m0 scales itself.
#pragma once

#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/mx_gemm/kernel.hpp"

namespace quantkernels::gpu::portable::mx_gemm {

template <class Config>
using ShapeOf = TileShape<typename Config::Target, typename Config::Instruction, Config::rows,
                          Config::columns, Config::depth, Config::waves_down, Config::waves_across>;

template <class Config, class Shape = ShapeOf<Config>>
struct Gemm : gemm::TiledGemm<typename Config::Target, Shape, mx_gemm_kernel<Shape>,
                              bits_of_type<typename Config::A>, Shape::weight_bits> {
  static Refusal check(const GemmProblem& problem, const DeviceProperties& /*device*/) {
    constexpr int scale_k = Shape::Instruction::scale_k;
    if (problem.has_k_offsets) return refuse("k_offsets is given, and this instance sums all of K");
    if (const Refusal refusal = problem.check_plain_layout()) return refusal;
    if (!instruction_applies(problem.b_scales)) {
      return refuse("b has no e8m0 scales, which this instance needs");
    }
    if (!instruction_applies(problem.a_scales) && problem.a_scales.k_stride != 0) {
      return refuse("a's scales change along K, and this instance then needs them in e8m0");
    }
    if (problem.scale_block_k() < scale_k) {
      return refuse("a scale covers {} of K, and this instance needs at least {}",
                    problem.scale_block_k(), scale_k);
    }
    return {};
  }

  /// Its rivals widen these operands, or leave their pipelined loop for these scales.
  static Tier tier(const GemmProblem& /*problem*/) { return Tier::preferred; }
};

}  // namespace quantkernels::gpu::portable::mx_gemm
