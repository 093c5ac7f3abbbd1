// Random data for a linear layer, its quantised operands, and the error of its result.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "device_memory.hpp"

inline HostTensor normal(const qk::Dims& shape, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> distribution;
  HostTensor tensor{shape, std::vector<float>(shape.product())};
  std::ranges::generate(tensor.values, [&] { return distribution(generator); });
  return tensor;
}

/// One scale per block, where 0 means the whole axis.
inline qk::Operand quantized(const HostTensor& real, qk::DType type, const qk::Dims& block,
                             DeviceMemory& memory) {
  const qk::Operand operand{
      .values = memory.allocate(type, real.shape),
      .scales = memory.allocate(qk::DType::fp32, qk::scales_shape(real.shape, block)),
      .block = block};
  const qk::QuantizeArgs args{.input = memory.upload<float>(real), .output = operand};
  qk::quantize(args, memory.context_for(args));
  return operand;
}

/// The relative L2 error of y against x × weightsᵀ in float64.
inline double product_error(const std::vector<float>& y, const HostTensor& x,
                            const HostTensor& weights) {
  const std::int64_t inputs = weights.shape[1];
  const std::int64_t outputs = weights.shape[0];
  double squared_error = 0;
  double squared_size = 0;
  for (std::int64_t index = 0; index < std::ssize(y); ++index) {
    const float* row = &x.values[index / outputs * inputs];
    const float* column = &weights.values[index % outputs * inputs];
    const double exact = std::inner_product(row, row + inputs, column, 0.0, std::plus<double>(),
                                            std::multiplies<double>());
    squared_error += (y[index] - exact) * (y[index] - exact);
    squared_size += exact * exact;
  }
  return std::sqrt(squared_error / squared_size);
}
