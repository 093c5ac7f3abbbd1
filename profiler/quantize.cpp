#include "quantize_common.hpp"
#include "reference/defined_activation.hpp"

namespace quantkernels::profiler {
namespace {

class Quantize : public Conversion {
 public:
  void declare(Options& options) override {
    declare_types(options, "--type", "--out-type");
    declare_blocks(options);
    declare_cast(options);
    options.sizes("--transposed-block", copy_block_,
                  "Along the copy's last two axes. Default: it shares the scales");
    options.flag("--scales-given", scales_given_, "Read the scales instead of computing them");
    options.flag("--pow2", pow2_, "Round the scales up to powers of two");
    options.word("--activation", activation_, {"none", "silu", "gelu", "gelu_tanh"},
                 "Applied to the input first");
    options.flag("--up", has_up_, "Multiply the activation by a second tensor");
    options.size("--hadamard", hadamard_, "Rotate each 32, 64 or 128 columns before the cast");
    options.word("--scale-rounding", groupwise_.scale_rounding, {"up", "floor"}, "Of e8m0 scales");
    options.flag("--tensor-scale-given", tensor_scale_given_,
                 "Read the tensor scale instead of computing it");
  }

  void complete() override {
    is_transposed_ = is_transposed_ || copy_block_.size() > 0;
    Conversion::complete();
    if (copy_block_.size() == 0) return;
    if (copy_block_.size() != 2) {
      throw std::invalid_argument("--transposed-block is " + joined(copy_block_) +
                                  "; give two sizes");
    }
    for (int axis = 0; axis < shape_.size() - 2; ++axis) copy_blocking_.block.push_back(1);
    for (const std::int64_t size : copy_block_) copy_blocking_.block.push_back(size);
  }

  std::string summary() const override {
    return summary_of(real_, format_) + (scales_given_ ? ", scales given" : "") +
           (tensor_scale_given_ ? ", tensor scale given" : "") + (pow2_ ? ", pow2" : "") +
           (activation_ != "none" ? ", " + activation_ : "") + (has_up_ ? " times up" : "") +
           (hadamard_ != 0 ? ", Hadamard " + std::to_string(hadamard_) : "");
  }

  Call describe() const override { return Call(described()); }
  Work work() const override { return traffic(has_up_ ? 2 : 1); }

  void prepare(Coverage coverage) override {
    input_ = reference::random_tensor(real_, shape_, 1);
    if (has_up_) up_ = reference::random_tensor(real_, shape_, 2);
    if (coverage == Coverage::none && !scales_given_ && !tensor_scale_given_) return;
    if (is_groupwise()) return expect(groupwise_operand(input_));
    const HostTensor real =
        defined_rotation(defined_activation(activation(), input_, up_), hadamard_);
    expect(real, blocking_);
    if (copy_blocking_.has_scales()) {
      expect(with_last_axes_swapped(real), copy_blocking_);
    } else if (is_transposed_) {
      want_.push_back(with_last_axes_swapped(want_.front()));
    }
  }

  Call place(TensorSet& tensors) const override {
    QuantizeArgs args = described();
    args.input = tensors.input(input_);
    args.up = tensors.input(up_);
    args.cu_seqlens = tensors.input(cu_seqlens());
    std::size_t next_given = 0;
    const auto placed = [&](const Tensor& like, bool is_given) {
      if (like.dtype() == DType::none) return like;
      return is_given ? tensors.input(given_[next_given++]) : tensors.output(like);
    };
    for (Operand* output : {&args.output, &args.transposed}) {
      output->values = placed(output->values, false);
      output->scales = placed(output->scales, scales_given_);
      output->extension = {placed(output->extension.zero_points(), scales_given_),
                           placed(output->extension.tensor_scale(), reads_tensor_scale())};
    }
    return Call(args);
  }

 private:
  Activation activation() const { return named<Activation>(activation_); }

  void expect(const HostTensor& real, const Blocking& blocking) {
    const HostTensor scales = computed_scales(real, blocking, format_, 0, pow2_);
    want_.push_back(quantized(real, blocking, scales, format_, cast()));
    if (blocking.has_scales()) (scales_given_ ? given_ : want_).push_back(scales);
  }

  void expect(const HostOperand& operand) {
    want_.push_back(operand.values);
    for (const HostTensor* part : {&operand.scales, &operand.zero_points, &operand.tensor_scale}) {
      const bool is_given = part == &operand.tensor_scale ? reads_tensor_scale() : scales_given_;
      if (part->is_present()) (is_given ? given_ : want_).push_back(*part);
    }
  }

  bool reads_tensor_scale() const { return scales_given_ || tensor_scale_given_; }

  QuantizeArgs described() const {
    return {.input = real_tensor(),
            .output = operand(shape_, blocking_),
            .scales_given = scales_given_,
            .rounding = rounding(),
            .nan_to_zero = nan_to_zero_,
            .pow2 = pow2_,
            .activation = activation(),
            .up = has_up_ ? real_tensor() : Tensor(),
            .transposed = is_transposed_ ? operand(swapped_shape(), copy_blocking_) : Operand(),
            .cu_seqlens = tensor_like(cu_seqlens()),
            .hadamard = hadamard_,
            .scale_rounding = named<ScaleRounding>(groupwise_.scale_rounding),
            .tensor_scale_given = tensor_scale_given_};
  }

  Dims copy_block_;
  Blocking copy_blocking_;
  bool scales_given_ = false;
  bool tensor_scale_given_ = false;
  bool pow2_ = false;
  std::string activation_ = "none";
  bool has_up_ = false;
  std::int64_t hadamard_ = 0;

  HostTensor up_;
  std::vector<HostTensor> given_;
};

class Dequantize : public Conversion {
 public:
  void declare(Options& options) override {
    declare_types(options, "--out-type", "--type");
    declare_blocks(options);
  }

  std::string summary() const override { return summary_of(format_, real_); }
  Call describe() const override {
    return Call(
        DequantizeArgs{operand(shape_, blocking_), real_tensor(), tensor_like(cu_seqlens())});
  }
  Work work() const override { return traffic(1); }

  void prepare(Coverage coverage) override {
    const HostTensor real = reference::random_tensor(real_, shape_, 1);
    if (is_groupwise()) {
      operand_ = groupwise_operand(real);
      if (coverage != Coverage::none) want_ = {dequantized(operand_, real_)};
      return;
    }
    const HostTensor scales = computed_scales(real, blocking_, format_, 0, false);
    operand_ = {quantized(real, blocking_, scales, format_, cast()), scales, blocking_.block};
    if (coverage != Coverage::none)
      want_ = {dequantized(operand_.values, blocking_, scales, real_)};
  }

  Call place(TensorSet& tensors) const override {
    return Call(DequantizeArgs{.input = tensors.input(operand_),
                               .output = tensors.output(real_tensor()),
                               .cu_seqlens = tensors.input(cu_seqlens())});
  }

 private:
  HostOperand operand_;
};

const Registration<Quantize> quantize("quantize", "Real values to 8 or 4 bits, with scales");
const Registration<Dequantize> dequantize("dequantize", "8 or 4 bits and scales to real values");

}  // namespace
}  // namespace quantkernels::profiler
