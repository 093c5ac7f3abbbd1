// GPTQ's activation order. b is read as it lies, and a's columns are gathered to meet it.
#pragma once

#include <cstdint>

#include "problem/gemm.hpp"

namespace quantkernels::cpu::gemm {

/// Throws if an entry is not a column of a.
void check_k_order(const GemmProblem& problem);

/// Writes [rows, depth] of a 16-bit a: the columns that b's meet, from `first_k` on.
void gather_columns(const GemmProblem& problem, int group, int first_row, int rows, int first_k,
                    int depth, std::uint16_t* to);

}  // namespace quantkernels::cpu::gemm
