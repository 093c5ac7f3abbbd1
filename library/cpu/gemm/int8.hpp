// int8 GEMM on the engines that extend AVX-512.
#pragma once

#include "cpu/gemm/gemm.hpp"
#include "cpu/matmul/amx.hpp"
#include "cpu/matmul/vnni.hpp"

namespace quantkernels::cpu::gemm {

template <class Config>
using VnniGemm = GemmWith<Config, VnniEngine>;

template <class Config>
using AmxGemm = GemmWith<Config, AmxEngine>;

}  // namespace quantkernels::cpu::gemm
