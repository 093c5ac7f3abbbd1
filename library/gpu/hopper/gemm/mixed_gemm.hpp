// GEMM on Hopper with 16-bit activations and narrower weights.
#pragma once

#include <type_traits>

#include "gpu/common/k_order.hpp"
#include "gpu/hopper/gemm/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Scales that change within a k-block are too many to apply to the sums, so they are folded into
/// the widened weights.
template <class Config, bool folds,
          class Shape = TileShape<typename Config::A, typename Config::B, Form::transposed,
                                  Config::rows, Config::columns, Config::step,
                                  folds ? Accumulation::in_place : Accumulation::promoted>>
class MixedInputs : public TiledGemm<typename Config::Target, Shape> {
  using Base = TiledGemm<typename Config::Target, Shape>;

 public:
  static Refusal check(const GemmProblem& problem, const DeviceProperties& /*device*/) {
    const int scale_k = problem.scale_block_k();
    if (scale_k < Shape::scale_k) {
      return refuse("b's scales change every {} of K, and this instance needs {} or more", scale_k,
                    Shape::scale_k);
    }
    if (folds && scale_k == gemm_scale_block) {
      return refuse("b's scales span 128 of K, which another instance applies without rounding");
    }
    if (folds && !can_fold(problem.b_scales.type)) {
      return refuse("b's scales are of a type that this instance would round too much");
    }
    return Base::check_layout(problem);
  }

  /// The portable kernel's cost leaves out its scales, and would often rank it first wrongly.
  static Tier tier(const GemmProblem& /*problem*/) { return Tier::preferred; }

  static void run(GemmProblem problem, const Launch& call) {
    problem.scale_mode = GemmQuantScale::GROUPWISE;  // So that a deferred epilogue scales nothing.
    Base::run(problem, call);
  }

 private:
  /// fp16 lacks the range for other scales, and an 8-bit b's bound leaves no room for rounding.
  static bool can_fold(DType scales) {
    if (std::is_same_v<typename Config::A, Fp16>) return scales == DType::e4m3;
    if (!is_four_bit(dtype_of<typename Config::B>)) return scales == DType::e8m0;
    return Shape::folds_any_scale || (scales != DType::fp32 && scales != DType::fp16);
  }
};

template <class Config>
using MixedGemm = WithKOrder<typename Config::Target, MixedInputs<Config, false>>;

template <class Config>
using FoldedGemm = WithKOrder<typename Config::Target, MixedInputs<Config, true>>;

}  // namespace quantkernels::gpu::hopper::gemm
