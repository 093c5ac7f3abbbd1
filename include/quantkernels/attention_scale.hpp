// Attention's scale modes, with the names that instances carry.
#pragma once

#include <string_view>

#include "quantkernels/attention.h"

namespace quantkernels {

enum class AttentionQuantScale : qk_attention_quant_scale {
  NO_SCALE = QK_ATTENTION_NO_SCALE,
  PERTENSOR = QK_ATTENTION_PERTENSOR,
  BLOCKSCALE = QK_ATTENTION_BLOCKSCALE,
};

constexpr std::string_view to_string(AttentionQuantScale mode) {
  switch (mode) {
    case AttentionQuantScale::NO_SCALE: return "";
    case AttentionQuantScale::PERTENSOR: return "pertensor";
    case AttentionQuantScale::BLOCKSCALE: return "blockscale";
  }
  return "unknown";
}

template <AttentionQuantScale mode>
inline constexpr std::string_view attention_quant_scale_name = to_string(mode);

/// Tokens per scale under BLOCKSCALE.
inline constexpr int attention_scale_block = QK_ATTENTION_SCALE_BLOCK;

}  // namespace quantkernels
