// The portable attention kernel's argument.
#pragma once

#include "gpu/portable/attention/block.hpp"
#include "gpu/portable/attention/copy.hpp"
#include "gpu/portable/attention/keys.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

struct Parameters : BlockParameters {
  Parameters(const BlockParameters& block, DType key_type, int tile_keys)
      : BlockParameters(block),
        q(problem.q, problem.head_size, problem.input_type),
        k(problem.k, problem.head_size, key_type),
        v(problem.v, problem.value_size, problem.value_type),
        k_scales_vary(varies_within_tile(problem, problem.k_scales, tile_keys)),
        v_scales_vary(varies_within_tile(problem, problem.v_scales, tile_keys)),
        changes_logits(problem.has_score_modifiers() || problem.restores_mean()) {}

  RowSource q, k, v;
  bool k_scales_vary;  ///< Within a tile
  bool v_scales_vary;
  bool changes_logits;
};

}  // namespace quantkernels::gpu::portable::attention
