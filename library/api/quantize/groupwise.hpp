// quantize and dequantize for 4-bit codes, scales that are not fp32, zero points and tensor scales.
#pragma once

#include <string>

#include "api/core/memory_use.hpp"
#include "problem/groupwise.hpp"
#include "quantkernels/quantize.h"

namespace quantkernels::api::quantize {

// Each is an operation as api/core/operation.hpp describes, for the calls that it `takes`.

struct GroupwiseQuantize {
  using Args = qk_quantize_args;
  using Problem = GroupwiseQuantizeProblem;

  static bool takes(const Args& args);
  static Problem validate(const Args& args, MemoryUse& memory);
  static std::string profile_options(const Args& args, const Problem& problem);
};

struct GroupwiseDequantize {
  using Args = qk_dequantize_args;
  using Problem = GroupwiseDequantizeProblem;

  static bool takes(const Args& args);
  static Problem validate(const Args& args, MemoryUse& memory);
  static std::string profile_options(const Args& args, const Problem& problem);
};

}  // namespace quantkernels::api::quantize
