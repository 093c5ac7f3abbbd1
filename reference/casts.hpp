// The 8-bit and 4-bit formats from their written definitions, sharing no code with the library: a
// table of values, and casts that search it in float64.
#pragma once

#include <cstdint>
#include <vector>

#include "quantkernels/dtype.hpp"

namespace quantkernels::reference {

double code_value(DType format, std::uint8_t code);

class Cast {
 public:
  explicit Cast(DType format, bool is_hybrid = false, bool nan_to_zero = false);

  std::uint8_t operator()(float value) const;
  double largest() const { return sizes_.back(); }

 private:
  bool rounds_up(float value, std::size_t below) const;

  DType format_;
  bool is_hybrid_;
  bool nan_to_zero_;
  std::vector<double> sizes_;        // The finite values from 0 up,
  std::vector<std::uint8_t> codes_;  // and their codes.
};

}  // namespace quantkernels::reference
