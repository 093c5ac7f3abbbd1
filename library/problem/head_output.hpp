// An output of append_kv or quantize_heads.
#pragma once

#include <cstdint>

#include "formats/scales.hpp"
#include "problem/attention_tensors.hpp"

namespace quantkernels::inline problem {

struct HeadOutput {
  HeadTensor values;
  HeadScales scales;
  bool has_codes;  ///< Or else it has the input's type.
  bool computes_scales;
  float largest_code;

  /// Writes the scale that `amax` calls for, if `records`, or reads the given one. Returns what the
  /// values are multiplied by.
  QK_HOST_DEVICE float multiplier(int batch, int token, int head, MagnitudeBits amax,
                                  bool records) const {
    if (!computes_scales) return 1.0F / scales.at(batch, token, head);
    const float scale = ScaleRule{largest_code, false}.scale_for(amax);
    if (records) *const_cast<float*>(scales.address(batch, token, head)) = scale;
    return 1.0F / scale;
  }
};

}  // namespace quantkernels::inline problem
