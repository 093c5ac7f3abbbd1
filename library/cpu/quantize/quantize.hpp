// quantize, quant_max and dequantize on the CPU, for any layout.
#pragma once

#include "cpu/quantize/rotate.hpp"
#include "cpu/quantize/rows.hpp"
#include "problem/quantize.hpp"

namespace quantkernels::cpu::quantize {
inline namespace HWY_NAMESPACE {

template <class Config, class QuantizationProblem>
struct Encode {
  using Problem = QuantizationProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static void run(const Problem& problem, const Launch& launch) {
    run_tiles(problem,
              {.widen = widen_row<typename Config::Input>,
               .activate = activate_row,
               .rotate = rotate_row,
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
  static void run(const Problem& problem, const Launch& launch) {
    run_tiles(problem,
              {.decode = decode_row<typename Config::Input>,
               .narrow = narrow_row<typename Config::Output>},
              launch.threads);
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::quantize
