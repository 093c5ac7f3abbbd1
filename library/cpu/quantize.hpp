// quantize, quant_max and dequantize on the CPU, for any layout.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/quantize_rows.hpp"
#include "problem/quantize.hpp"

namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

/// Only ranks the instruction sets, as each type has one instance for each.
inline double row_work_cost(std::int64_t elements, const DeviceProperties& device) {
  constexpr double per_microsecond = 400.0 * (QK_HAS_VECTORS ? lanes : 1);
  return (1.0 + static_cast<double>(elements)) / per_microsecond /
         std::max(device.compute_units, 1);
}

template <class Config, class QuantizationProblem>
struct Encode {
  using Problem = QuantizationProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static double cost(const Problem& problem, const DeviceProperties& device) {
    return row_work_cost(problem.layout().elements(), device);
  }
  static void run(const Problem& problem, const Launch& launch) {
    run_tiles(problem,
              {.widen = widen_row<typename Config::Input>,
               .activate = activate_row,
               .raise_maxima = raise_maxima,
               .encode = encode_row<typename Config::Output>},
              launch.threads);
  }
};

template <class Config>
using Quantize = Encode<Config, QuantizeProblem>;

template <class Config>
using QuantMax = Encode<Config, QuantMaxProblem>;

template <class Config>
struct Dequantize {
  using Problem = DequantizeProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static double cost(const Problem& problem, const DeviceProperties& device) {
    return row_work_cost(problem.layout.elements(), device);
  }
  static void run(const Problem& problem, const Launch& launch) {
    run_tiles(problem,
              {.decode = decode_row<typename Config::Input>,
               .narrow = narrow_row<typename Config::Output>},
              launch.threads);
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
