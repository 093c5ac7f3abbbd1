// GEMM's scale modes, with the names that instances carry.
#pragma once

#include <string_view>

#include "quantkernels/gemm.h"

namespace quantkernels {

/// See `qk_gemm_quant_scale`.
enum class GemmQuantScale : qk_gemm_quant_scale {
  NO_SCALE = QK_GEMM_NO_SCALE,
  PERTENSOR = QK_GEMM_PERTENSOR,
  ROWWISE = QK_GEMM_ROWWISE,
  BLOCKSCALE = QK_GEMM_BLOCKSCALE,
  GROUPWISE = QK_GEMM_GROUPWISE,
};

constexpr std::string_view to_string(GemmQuantScale mode) {
  switch (mode) {
    case GemmQuantScale::NO_SCALE: return "";
    case GemmQuantScale::PERTENSOR: return "pertensor";
    case GemmQuantScale::ROWWISE: return "rowwise";
    case GemmQuantScale::BLOCKSCALE: return "blockscale";
    case GemmQuantScale::GROUPWISE: return "groupwise";
  }
  return "unknown";
}

/// The usual size of a block of GEMM's scales. Its half and its quarter are allowed too.
inline constexpr int gemm_scale_block = QK_GEMM_SCALE_BLOCK;

}  // namespace quantkernels
