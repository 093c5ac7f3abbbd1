// The options and checks that the quantisation operations share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <stdexcept>

#include "core/operation.hpp"
#include "groupwise.hpp"
#include "reference/quantize.hpp"
#include "reference/random.hpp"

namespace quantkernels::profiler {

using reference::Blocking;
using reference::tensor_of;

inline std::string joined(const Dims& dims) {
  std::string text;
  for (const std::int64_t size : dims) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

inline DType usual_real_type() {
  return build_info().dtypes.find("bf16") != std::string_view::npos ? DType::bf16 : DType::fp32;
}

/// An empty block means no scales.
inline void require_block_for(const Dims& block, const Dims& shape) {
  if (block.size() == 0 || block.size() == shape.size()) return;
  throw std::invalid_argument("--block is " + joined(block) + ", but --shape is " + joined(shape) +
                              "; give one size for each axis");
}

inline Tensor tensor_like(const HostTensor& tensor) {
  return {nullptr, tensor.dtype(), tensor.shape()};
}

/// Every result is exact, so the first element that differs is a fault.
inline reference::Accuracy compare_bits(std::span<const HostTensor> outputs,
                                        const std::vector<HostTensor>& want) {
  reference::Accuracy accuracy;
  for (std::size_t which = 0; which < want.size(); ++which) {
    accuracy.outputs += want[which].size();
    if (outputs[which] == want[which] || !accuracy.fault.empty()) continue;
    const auto bytes = want[which].bytes();
    const auto offset = std::ranges::mismatch(bytes, outputs[which].bytes()).in1 - bytes.begin();
    const DType type = want[which].dtype();
    accuracy.fault = "the " + std::string(to_string(type)) + " output differs at element " +
                     std::to_string(offset * 8 / format_of(type).bits);
  }
  return accuracy;
}

/// What the three operations on whole tensors share.
class Conversion : public Operation {
 public:
  void complete() override {
    if (real_ == DType::none) real_ = usual_real_type();
    require_block_for(blocking_.block, shape_);
    if (is_transposed_ && shape_.size() < 2) {
      throw std::invalid_argument("--transposed needs two axes, but --shape is " + joined(shape_));
    }
    if (sequences_ > max_sequences || (sequences_ > 0 && shape_[0] > INT32_MAX)) {
      throw std::invalid_argument("--sequences takes up to " + std::to_string(max_sequences) +
                                  " sequences of under 2^31 tokens in all");
    }
    for (std::int64_t index = 0; sequences_ > 0 && index <= sequences_; ++index) {
      blocking_.cu_seqlens.push_back(static_cast<std::int32_t>(shape_[0] * index / sequences_));
    }
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return compare_bits(outputs, want_);
  }

 protected:
  static constexpr std::int64_t max_sequences = 1 << 24;

  void declare_types(Options& options, const char* real_option, const char* format_option,
                     std::initializer_list<DType> formats = accepted::quantize::output) {
    options.sizes("--shape", shape_, "Of the tensor");
    options.type(real_option, real_, accepted::quantize::input,
                 "Default: bf16, or fp32 in a build without it");
    options.type(format_option, format_, formats, "Of the codes");
  }

  void declare_blocks(Options& options) {
    options.sizes("--block", blocking_.block,
                  "One size for each axis; 0 is all. Default: no scales");
    options.size("--sequences", sequences_, "Varlen: this many equal sequences along axis 0");
    groupwise_.declare(options);
  }

  void declare_cast(Options& options) {
    options.word("--rounding", rounding_, {"nearest", "hybrid"}, "Hybrid is for hif8");
    options.flag("--nan-to-zero", nan_to_zero_, "Cast NaN to 0");
    options.flag("--transposed", is_transposed_,
                 "Also write a copy with the last two axes swapped");
  }

  std::string summary_of(DType from, DType to) const {
    std::ostringstream text;
    text << joined(shape_) << " " << to_string(from) << " to " << to_string(to);
    if (blocking_.has_scales()) text << ", blocks of " << joined(blocking_.block);
    text << groupwise_.summary();
    if (sequences_ > 0) text << ", " << sequences_ << " sequences";
    text << (rounding_ == "hybrid" ? ", hybrid" : "") << (is_transposed_ ? ", transposed too" : "");
    return text.str();
  }

  /// Each input once and each output once, without the scales.
  Work traffic(int real_tensors) const {
    const double bytes = real_tensors * size_of(real_) + (is_transposed_         ? 2
                                                          : is_four_bit(format_) ? 0.5
                                                                                 : 1);
    return Work::bytes(static_cast<double>(shape_.product()) * bytes);
  }

  Operand operand(const Dims& shape, const Blocking& blocking) const {
    const Tensor codes(nullptr, format_, shape);
    if (!blocking.has_scales()) return groupwise_.extended(codes);
    return groupwise_.extended(
        {codes, {nullptr, DType::fp32, blocking.scales_shape(shape)}, blocking.block});
  }

  bool is_groupwise() const { return groupwise_.apply_to(format_); }

  HostOperand groupwise_operand(const HostTensor& real) const {
    const reference::Recipe recipe = groupwise_.recipe(format_, shape_, blocking_.block);
    return quantized(real, recipe, computed_tensor_scale(real, recipe));
  }

  Dims swapped_shape() const {
    Dims shape = shape_;
    std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
    return shape;
  }

  Tensor real_tensor() const { return {nullptr, real_, shape_}; }
  HostTensor cu_seqlens() const { return tensor_of(blocking_.cu_seqlens); }
  Rounding rounding() const {
    return rounding_ == "hybrid" ? Rounding::hybrid : Rounding::by_format;
  }
  reference::Cast cast() const {
    return reference::Cast(format_, rounding_ == "hybrid", nan_to_zero_);
  }

  Dims shape_{4096, 4096};
  Blocking blocking_;
  GroupwiseOptions groupwise_;
  std::int64_t sequences_ = 0;
  DType real_ = DType::none;
  DType format_ = DType::e4m3;
  std::string rounding_ = "nearest";
  bool nan_to_zero_ = false;
  bool is_transposed_ = false;

  HostTensor input_;
  std::vector<HostTensor> want_;
};

}  // namespace quantkernels::profiler
