// The operands of attention and its KV cache: [batch, tokens, heads, size], varlen or paged.
#pragma once

#include <string_view>

#include "api/core/tensors.hpp"
#include "formats/operand_format.hpp"
#include "problem/attention_tensors.hpp"

namespace quantkernels::api::inline core {

/// A tensor whose last three axes are tokens, heads and contiguous elements.
class HeadArgument {
 public:
  /// `axes` names the four, or the three of a varlen tensor.
  HeadArgument(const Argument& tensor, bool is_varlen, std::string_view axes);

  const Argument& tensor() const { return tensor_; }
  bool is_varlen() const { return token_axis_ == 0; }
  int token_axis() const { return token_axis_; }
  /// Or pages; 1 if it is varlen.
  int batches() const { return is_varlen() ? 1 : size(-1); }
  int tokens() const { return size(0); }
  int heads() const { return size(1); }
  int head_size() const { return size(2); }

  HeadTensor view() const;

 private:
  int size(int past_tokens) const {
    return static_cast<int>(tensor_.size(token_axis_ + past_tokens));
  }

  Argument tensor_;
  int token_axis_;
};

struct ScaledHeads {
  ScaleFormat format;
  HeadScales scales;
};

/// Refuses blocks that attention cannot take.
ScaledHeads scales_of(const OperandArgument& operand, const HeadArgument& values, bool is_paged);

/// Checks an optional tensor of int32 or int64.
Indices indices_of(const Argument& indices, int rank, std::string_view axes);

/// What an OperandArgument takes as its packing. Scales per token may lack the spare rows.
const Argument* packing_of(const qk_operand& operand, const Argument& cu_seqlens);

/// Checks an optional tensor of one float per row.
HeadTensor lse_of(const Argument& lse, bool is_varlen, std::int64_t batches, std::int64_t heads,
                  std::int64_t tokens);

/// Checks an optional mean of keys, of which there are `count` along `first_axis`, or one for all.
PerHead mean_of(const Argument& mean, std::string_view first_axis, std::int64_t count,
                std::int64_t heads, std::int64_t size);

/// "k [2, 9, 4, 64] has head size 64, but q [2, 9, 4, 32] has 32; they must be equal"
void require_equal(std::string_view what, const Argument& a, std::int64_t a_size, const Argument& b,
                   std::int64_t b_size);

}  // namespace quantkernels::api::inline core
