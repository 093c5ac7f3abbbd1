// Describes a call of norm or norm_backward, and makes its inputs. Tensors go by the names that the
// arguments give them, with "scales" for the output's and "mask" for the dropout's.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "quantkernels/norm.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

using NamedTensors = std::map<std::string, HostTensor>;
using NamedViews = std::map<std::string, Tensor>;

/// A vector's type, if it is there at all.
enum class NormVector : std::uint8_t { absent, like_input, fp32 };
enum class MaskSource : std::uint8_t { seed, device_seed, given };

/// Going backward, each part that is there has a gradient, and `has_sum` means that one comes in.
struct NormCase {
  Dims shape{};
  NormKind kind = NormKind::layer;
  NormVector weight = NormVector::absent;
  NormVector bias = NormVector::absent;
  NormVector input_bias = NormVector::absent;
  NormVector smoothing = NormVector::absent;
  bool is_zero_centered = false;
  bool has_residual = false;
  bool has_sum = false;
  bool has_statistics = false;
  std::optional<double> eps{};

  double dropout = 0;
  bool is_dropout_after = false;
  MaskSource mask = MaskSource::seed;

  DType format = DType::none;  ///< Of a quantised output
  Dims block{};                ///< Empty for one without scales
  bool scales_given = false;
  bool pow2 = false;
  float max_value = 0;
  bool has_amax = false;
  std::int64_t hadamard = 0;

  std::vector<std::string> left_out{};  ///< Gradients that are not asked for
  float input_mean = 0.25F;
  std::uint64_t seed = 1;
  DType type = DType::fp32;
  bool is_backward = false;

  std::int64_t width() const { return shape[shape.size() - 1]; }
  std::int64_t rows() const { return leading_shape().product(); }
  Dims leading_shape() const { return std::span(shape.begin(), shape.end() - 1); }
  std::uint64_t dropout_seed() const { return 0x9E3779B97F4A7C15U * seed; }
  std::uint64_t dropout_offset() const { return 0xFFFFFFFEU + seed; }
  std::string describe() const;

  /// Dense, and without data.
  NamedViews reads() const;
  NamedViews writes() const;
  NamedTensors random_inputs() const;

  /// `views` holds what is read and what is written.
  NormArgs forward_args(const NamedViews& views) const;
  NormBackwardArgs backward_args(const NamedViews& views) const;
};

}  // namespace quantkernels::reference
