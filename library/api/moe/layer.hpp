// moe's arguments, validated as far as its GEMMs leave that to it.
#pragma once

#include <cstdint>
#include <string>

#include "api/core/memory_use.hpp"
#include "problem/moe.hpp"

namespace quantkernels::api::moe {

struct Layer {
  /// Borrows the arguments.
  Layer(const qk_moe_args& args, MemoryUse& memory);

  std::string profile_options() const;
  bool is_quantized() const { return format_of(problem.x_type).is_quantized; }

  const qk_moe_args& args;
  MoeProblem problem{};    ///< Without its parts of the workspace
  DType activated_type{};  ///< Of the first GEMM's result, unless that is quantised at once
  DType real_type{};       ///< Of what passes between the steps unquantised
};

}  // namespace quantkernels::api::moe
