// The CPU's quantisation, tile by tile. It is compiled once: only the work on a row of adjacent
// fp32 values depends on the types and the instruction set.
#pragma once

#include <cstdint>

#include "problem/quantize.hpp"

namespace quantkernels::cpu::quantize {

/// A row function may read and write this many values past the end of an fp32 row.
inline constexpr int row_slack = 64;

struct EncodeRow {
  const float* values;
  int count;
  int block;
  const float* multipliers;
  std::uint8_t* codes;
  /// The input of a later row, to prefetch while this one keeps the arithmetic units busy.
  const char* upcoming;
  int input_bytes;
};

/// `block` adjacent values share a maximum, a multiplier or a scale.
struct QuantizeRows {
  void (*widen)(const void* from, std::int64_t offset, std::int64_t stride, int count, float* to);
  /// `up` may be null.
  void (*activate)(Activation, float* values, const float* up, int count);
  void (*rotate)(Hadamard, float* values, int count);
  void (*raise_maxima)(const float* values, int count, int block, float* maxima);
  void (*encode)(const EncodeRow&, CastOptions);
};

struct DequantizeRows {
  void (*decode)(const std::uint8_t* codes, int count, int block, const float* scales, float* to);
  void (*narrow)(const float* values, int count, void* to, std::int64_t offset,
                 std::int64_t stride);
};

void run_tiles(const QuantizeProblem& problem, const QuantizeRows& rows, int threads);
void run_tiles(const QuantMaxProblem& problem, const QuantizeRows& rows, int threads);
void run_tiles(const DequantizeProblem& problem, const DequantizeRows& rows, int threads);

}  // namespace quantkernels::cpu::quantize
