// GEMM on the engines that extend AVX-512.
#pragma once

#include <type_traits>

#include "cpu/gemm/gemm.hpp"
#include "cpu/matmul/amx.hpp"
#include "cpu/matmul/bf16_pairs.hpp"
#include "cpu/matmul/vnni.hpp"

namespace quantkernels::cpu::gemm {

template <class Config>
using VnniGemm = GemmWith<Config, VnniEngine>;

template <class Config>
using AmxGemm = GemmWith<Config, AmxInt8Engine>;

template <class Config, class Engine>
struct GemmInBf16 : GemmWith<Config, Engine> {
  static Refusal check(const GemmProblem& problem, const DeviceProperties& device) {
    // A tiny element sends its neighbouring rows through other instructions too.
    if (problem.batch_invariant && problem.a_type == DType::bf16) {
      return refuse("a is bf16, so this instance cannot be batch_invariant");
    }
    if (problem.has_zero_points() && !is_four_bit(problem.b_type)) {
      return refuse("b has zero points, which this instance takes only with int4");
    }
    return GemmWith<Config, Engine>::check(problem, device);
  }
};

template <class Config>
using Bf16DotGemm = GemmInBf16<Config, Bf16DotEngine>;

template <class Config>
using AmxBf16Gemm = GemmInBf16<Config, KeepingSubnormals<AmxBf16Engine>>;

}  // namespace quantkernels::cpu::gemm
