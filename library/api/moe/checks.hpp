// What route and moe check alike.
#pragma once

#include <array>
#include <cstdint>

#include "api/core/tensors.hpp"
#include "base/messages.hpp"
#include "problem/real_table.hpp"
#include "quantkernels/moe.h"

namespace quantkernels::api::moe {

/// A matrix, or a vector as its one row.
inline RealTable real_table(const Argument& tensor) {
  tensor.require_type(accepted::moe::out);
  tensor.require_built_type();
  return {tensor.data(), tensor.rank() == 2 ? tensor.stride(0) : 0,
          tensor.stride(tensor.rank() - 1), tensor.dtype()};
}

inline void check_expert_count(const Argument& tensor, std::int64_t experts) {
  if (experts <= QK_MAX_EXPERTS) return;
  fail(Status::unsupported, "{} has {} experts; use at most {}", tensor.described(), experts,
       QK_MAX_EXPERTS);
}

/// `source` has the tokens along its first axis.
inline void check_routing(const Argument& ids, const Argument& weights, const Argument& source) {
  ids.require_present();
  weights.require_present();
  ids.require_rank(2, "[tokens, top k]");
  ids.require_type({DType::int32, DType::int64});
  if (ids.size(0) != source.size(0)) {
    ids.require_shape(std::array{source.size(0), ids.size(1)}, source.described());
  }
  weights.require_shape(ids.shape(), "expert_ids");
}

}  // namespace quantkernels::api::moe
