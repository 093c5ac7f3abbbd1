// The CPU's groupwise quantisation, a segment of a row at a time. It is compiled once: only the
// work on adjacent values depends on the types and the instruction set.
#pragma once

#include <cstdint>

#include "problem/groupwise.hpp"

namespace quantkernels::cpu::groupwise {

/// The most values that a segment has.
inline constexpr int segment_size = 1024;
/// A segment's functions may read and write this many values or codes past its end.
inline constexpr int segment_slack = 64;

/// Each `block` adjacent values are a group. Codes have a byte each, until `pack` pairs them.
struct QuantizeSegments {
  void (*widen)(const void* from, std::int64_t offset, std::int64_t stride, int count, float* to);
  MagnitudeBits (*finite_amax)(const float* values, int count);
  float (*tensor_scale_for)(MagnitudeBits finite_amax);
  /// Unless `is_asymmetric`, only an extent's amax is right.
  void (*measure)(const float* values, int count, int block, bool is_asymmetric, Extent* extents);
  void (*encode)(const float* values, int count, int block, const GroupCast* casts,
                 std::uint8_t* codes);
  /// In place; null for 8-bit codes.
  void (*pack)(std::uint8_t* codes, int count);
};

struct DequantizeSegments {
  void (*decode)(const std::uint8_t* codes, int count, int block, const GroupScale* scales,
                 float* to);
  void (*narrow)(const float* values, int count, void* to, std::int64_t offset,
                 std::int64_t stride);
};

void run_segments(const GroupwiseQuantizeProblem& problem, const QuantizeSegments& work,
                  int threads);
void run_segments(const GroupwiseDequantizeProblem& problem, const DequantizeSegments& work,
                  int threads);

}  // namespace quantkernels::cpu::groupwise
