#pragma once

#include <quantkernels/tensor.hpp>
#include <vector>

/// Row-major, with no gaps.
struct HostTensor {
  quantkernels::Dims shape;
  std::vector<float> values;
};
