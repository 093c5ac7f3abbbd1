// GEMM on Hopper with weights that are narrower than the activations.
#pragma once

#include <type_traits>

#include "gpu/common/k_order.hpp"
#include "gpu/hopper/gemm/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Config, Accumulation how,
          class Shape = TileShape<typename Config::A, typename Config::B, Form::transposed,
                                  Config::rows, Config::columns, Config::step, how>>
class MixedInputs : public TiledGemm<typename Config::Target, Shape> {
  using Base = TiledGemm<typename Config::Target, Shape>;

  static_assert(how != Accumulation::folded || std::is_same_v<typename Config::A, Bf16> ||
                    std::is_same_v<typename Config::B, E2M1>,
                "fp16 has the range only for NVFP4's scaled weights");

 public:
  static Refusal check(const GemmProblem& problem, const DeviceProperties& /*device*/) {
    const int scale_k = problem.scale_block_k();
    if (scale_k < Shape::scale_k) {
      return refuse("the scales change every {} of K, and this instance needs {} or more", scale_k,
                    Shape::scale_k);
    }
    if (problem.has_zero_points() && !Shape::has_zero_points) {
      return refuse("b has zero points, which this instance does not take");
    }
    if (!suit_epilogue(problem.a_scales)) {
      return refuse("a's scales change along K or are not fp32, and this instance takes neither");
    }
    if (how != Accumulation::promoted && problem.batch_invariant && scale_k == gemm_scale_block) {
      return refuse("batch_invariant is set, and a few rows would have their sums scaled instead");
    }
    if (how == Accumulation::folded && !can_fold(problem.b_scales.type)) {
      return refuse("b's scales are of a type that this instance does not fold into the weights");
    }
    // A clamp keeps a small sum's error and drops the large sums, which would have hidden it.
    if (rounds_weights && problem.activation == Activation::clamped_swiglu) {
      return refuse("clamped_swiglu needs exact weights, and this instance rounds them to bf16");
    }
    if (how == Accumulation::in_place && !suit_epilogue(problem.b_scales)) {
      return refuse("b's scales change along K or are not fp32, and this instance takes neither");
    }
    return Base::check_layout(problem);
  }

  /// The portable kernel's cost leaves out its scales, and would often rank it first wrongly.
  static Tier tier(const GemmProblem& /*problem*/) { return Tier::preferred; }

  static void run(GemmProblem problem, const Launch& call) {
    problem.scale_mode = GemmQuantScale::GROUPWISE;  // So that a deferred epilogue scales nothing.
    // A 16-bit a has no scales, which leaves their place in the epilogue free.
    if constexpr (how == Accumulation::in_place) problem.a_scales = problem.b_tensor_scales;
    Base::run(problem, call);
  }

 private:
  static constexpr bool rounds_weights = how == Accumulation::folded &&
                                         std::is_same_v<typename Config::A, Bf16> &&
                                         std::is_same_v<typename Config::B, Int4>;

  static bool suit_epilogue(const MatrixScales& scales) {
    return scales.type == DType::fp32 && scales.k_stride == 0;
  }

  /// fp16 lacks the range for other scales, and an 8-bit b's bound leaves no room for rounding.
  static bool can_fold(DType scales) {
    const bool are_bytes = scales == DType::e4m3 || scales == DType::e8m0;
    if (std::is_same_v<typename Config::B, Int4>) return !are_bytes;
    if (std::is_same_v<typename Config::A, Fp16>) return scales == DType::e4m3;
    return is_four_bit(dtype_of<typename Config::B>) ? are_bytes : scales == DType::e8m0;
  }
};

template <class Config, Accumulation how>
using AnyOrderGemm = WithKOrder<typename Config::Target, MixedInputs<Config, how>>;

/// The weights are exact, and each k-block's product is scaled in fp32.
template <class Config>
using MixedGemm = AnyOrderGemm<Config, Accumulation::promoted>;

/// For scales that change within a k-block, and for tiles too large to hold a product.
template <class Config>
using FoldedGemm = AnyOrderGemm<Config, Accumulation::folded>;

/// For scales that span K.
template <class Config>
using WidenedGemm = AnyOrderGemm<Config, Accumulation::in_place>;

}  // namespace quantkernels::gpu::hopper::gemm
