// One input of `merge_attention`.
#pragma once

#include "quantkernels/merge_attention.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// The output and LSE of one attention call.
struct AttentionPart : qk_attention_part {
  AttentionPart(const Tensor& part_out, const Tensor& part_lse)
      : qk_attention_part{part_out.to_c(), part_lse.to_c()} {}
};
static_assert(sizeof(AttentionPart) == sizeof(qk_attention_part));

}  // namespace quantkernels
