// Validated calls of quantize, quant_max and dequantize, as every back end's kernels take them.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/kernel.hpp"
#include "formats/scales.hpp"
#include "numerics/hadamard.hpp"
#include "problem/quantize_layout.hpp"
#include "quantkernels/quantize.hpp"

namespace quantkernels::inline problem {

/// The values to quantise: `input`, or activation(input), or that times `up`.
struct RealSource {
  const void* input = nullptr;
  const void* up = nullptr;
  bool has_up = false;
  Activation activation = Activation::none;
};

struct CastOptions {
  bool is_hybrid = false;
  bool nan_to_zero = false;
};

enum class ScaleSource {
  none,
  given,
  computed,
  multiplier,  ///< quant_max's
};

struct QuantizedOutput {
  void* codes;
  float* scales;
  ScaleSource scale_source;
  BlockLayout layout;
  /// It has the first output's codes, and reads that one's scales if it is written by itself.
  bool repeats_first = false;
};

/// What quantize and quant_max have in common.
struct Quantization {
  DType input_type = DType::none;
  DType output_type = DType::none;
  RealSource source;
  /// Of the source, along the columns. Those are then the call's last axis, or several of its rows.
  Hadamard hadamard;
  CastOptions cast;
  ScaleRule rule{};
  /// With a transposed copy, both layouts have the same axes in the same order.
  std::array<QuantizedOutput, 2> output_slots{};
  int output_count = 0;

  std::span<const QuantizedOutput> outputs() const {
    return std::span(output_slots).first(output_count);
  }
  const BlockLayout& layout() const { return output_slots[0].layout; }
  bool computes_scales() const {
    return output_slots[0].scale_source == ScaleSource::computed ||
           output_slots[1].scale_source == ScaleSource::computed;
  }
  InstanceKey key() const { return InstanceKey({input_type, output_type}); }
};

struct QuantizeProblem : Quantization {
  static constexpr const char* operation = "quantize";

  /// An empty tensor can still have scales to write.
  bool is_empty() const {
    for (const QuantizedOutput& output : outputs()) {
      if (output.scale_source == ScaleSource::computed && output.layout.scales() > 0) return false;
    }
    return layout().elements() == 0;
  }
};

/// quant_max's single values. Kernels raise an fp32 `running` maximum between `begin` and `end`.
struct QuantMaxScalars {
  const float* multiplier;
  void* amax;
  DType amax_type;
  bool accumulates;
  float* scale;  ///< May be null.

  QK_HOST_DEVICE void begin(float* running) const {
    if (scale != nullptr) *scale = with_canonical_nan(1.0F / *multiplier);
    *running = accumulates ? raised_amax(stored_amax(), 0) : 0;
  }

  QK_HOST_DEVICE float stored_amax() const {
    if (amax_type == DType::fp32) return *static_cast<const float*>(amax);
    return amax_type == DType::fp16 ? static_cast<float>(*static_cast<const Fp16*>(amax))
                                    : static_cast<float>(*static_cast<const Bf16*>(amax));
  }

  QK_HOST_DEVICE void end(const float* running) const {
    if (amax_type == DType::fp32) *static_cast<float*>(amax) = *running;
    if (amax_type == DType::fp16) *static_cast<Fp16*>(amax) = Fp16::from(*running);
    if (amax_type == DType::bf16) *static_cast<Bf16*>(amax) = Bf16::from(*running);
  }
};

struct QuantMaxProblem : Quantization {
  static constexpr const char* operation = "quant_max";

  QuantMaxScalars scalars{};

  static bool is_empty() { return false; }
};

struct DequantizeProblem {
  static constexpr const char* operation = "dequantize";

  DType input_type;
  DType output_type;
  const void* codes;
  const float* scales;  ///< Null for an operand without scales.
  void* output;
  BlockLayout layout;

  InstanceKey key() const { return InstanceKey({input_type, output_type}); }
  bool is_empty() const { return layout.elements() == 0; }
};

}  // namespace quantkernels::inline problem
