// Combining attention over separate sets of keys into attention over all of them.
#pragma once

#include <cstdint>
#include <vector>

#include "quantkernels/call.hpp"
#include "quantkernels/merge_attention.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// What one call of attention wrote.
struct AttentionPart : qk_attention_part {
  AttentionPart(const Tensor& part_out, const Tensor& part_lse)
      : qk_attention_part{part_out.to_c(), part_lse.to_c()} {}
};
static_assert(sizeof(AttentionPart) == sizeof(qk_attention_part));

struct MergeAttentionArgs {
  std::vector<AttentionPart> parts{};  ///< 1 to 32, of one shape and type
  Tensor out{};                        ///< fp32, fp16 or bf16; it may be a part's own.
  Tensor lse{};                        ///< Optional; likewise

  static constexpr auto c_run = qk_merge_attention;
  static constexpr auto c_plan = qk_merge_attention_plan;
  static constexpr auto c_instances = qk_merge_attention_instances;

  /// The result borrows `parts`.
  qk_merge_attention_args to_c() const {
    return {sizeof(qk_merge_attention_args), parts.data(), static_cast<std::int64_t>(parts.size()),
            out.to_c(), lse.to_c()};
  }
};

inline void merge_attention(const MergeAttentionArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
