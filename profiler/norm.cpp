// Layer norm and RMS norm, forward and backward.
#include "reference/norm.hpp"

#include "quantize_common.hpp"

namespace quantkernels::profiler {
namespace {

using reference::NamedViews;
using reference::NormVector;

template <bool is_backward>
class Norm : public Operation {
 public:
  void declare(Options& options) override {
    options.word("--kind", kind_, {"layer", "rms"}, "Of norm");
    options.sizes("--shape", case_.shape, "Of the input; the last axis is normalised");
    options.type("--type", case_.type, accepted::norm::input,
                 "Default: bf16, or fp32 in a build without it");
    options.flag("--weight", has_weight_, "With a weight");
    options.flag("--zero-centered", case_.is_zero_centered, "Multiply by 1 + weight");
    options.flag("--bias", has_bias_, "With a bias");
    options.flag("--input-bias", has_input_bias_, "With a bias on the input");
    options.flag("--smoothing", has_smoothing_, "With a factor for each column of the output");
    options.flag("--fp32-vectors", has_fp32_vectors_, "Those are in fp32, not the input's type");
    options.flag("--residual", case_.has_residual,
                 is_backward ? "Write the residual's gradient" : "Add a residual");
    options.flag("--sum", case_.has_sum,
                 is_backward ? "Add a gradient of the sum" : "Store the pre-norm sum");
    options.size("--dropout-percent", dropout_percent_, "How much is dropped");
    options.flag("--dropout-after", case_.is_dropout_after, "Drop from the output, not the input");
    options.flag("--mask", has_mask_, "Give the mask instead of a seed");
    if (is_backward) {
      return options.texts("--leave-out", case_.left_out, "Do not write grad_input or grad_weight");
    }
    options.flag("--statistics", case_.has_statistics, "Store mean and rstd");
    options.type("--out-type", case_.format, accepted::norm::codes, "Default: the input's type");
    options.sizes("--block", case_.block, "One size for each axis; 0 is all. Default: no scales");
    options.flag("--scales-given", case_.scales_given, "Read the scales instead of computing them");
    options.flag("--pow2", case_.pow2, "Round each scale up to a power of two");
    options.size("--hadamard", case_.hadamard, "Rotate each 32, 64 or 128 columns before the cast");
    options.flag("--amax", case_.has_amax, "Store the output's largest magnitude");
  }

  void complete() override {
    if (case_.type == DType::none) case_.type = usual_real_type();
    require_block_for(case_.block, case_.shape);
    case_.kind = kind_ == "rms" ? NormKind::rms : NormKind::layer;
    case_.weight = vector(has_weight_);
    case_.bias = vector(has_bias_);
    case_.input_bias = vector(has_input_bias_);
    case_.smoothing = vector(has_smoothing_);
    case_.dropout = static_cast<double>(dropout_percent_) / 100;
    if (has_mask_) case_.mask = reference::MaskSource::given;
    for (const std::string& name : case_.left_out) {
      if (name == "grad_input" || name == "grad_weight") continue;
      throw std::invalid_argument("--leave-out is \"" + name + "\"; use grad_input or grad_weight");
    }
  }

  std::string summary() const override { return case_.describe(); }
  Call describe() const override { return call_on(all_tensors()); }

  /// Each tensor of the input's shape once.
  Work work() const override {
    double bytes = 0;
    for (const auto& [name, view] : all_tensors()) {
      if (view.shape() == case_.shape) bytes += size_of(view.dtype());
    }
    return Work::bytes(bytes * static_cast<double>(case_.shape.product()));
  }

  void prepare(Coverage /*coverage*/) override { inputs_ = case_.random_inputs(); }

  Call place(TensorSet& tensors) const override {
    NamedViews views;
    for (const auto& [name, contents] : inputs_) views[name] = tensors.input(contents);
    for (const auto& [name, like] : case_.writes()) views[name] = tensors.output(like);
    return call_on(views);
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    reference::NamedTensors named;
    auto output = outputs.begin();
    for (const auto& [name, like] : case_.writes()) named[name] = *output++;
    return compare_norm(case_, inputs_, named);
  }

 private:
  NormVector vector(bool is_present) const {
    if (!is_present) return NormVector::absent;
    return has_fp32_vectors_ ? NormVector::fp32 : NormVector::like_input;
  }

  NamedViews all_tensors() const {
    NamedViews views = case_.reads();
    views.merge(case_.writes());
    return views;
  }

  Call call_on(const NamedViews& views) const {
    return is_backward ? Call(case_.backward_args(views)) : Call(case_.forward_args(views));
  }

  reference::NormCase case_{.shape = {4096, 4096}, .type = DType::none, .is_backward = is_backward};
  std::string kind_ = "layer";
  bool has_weight_ = false;
  bool has_bias_ = false;
  bool has_input_bias_ = false;
  bool has_smoothing_ = false;
  bool has_fp32_vectors_ = false;
  bool has_mask_ = false;
  std::int64_t dropout_percent_ = 0;

  reference::NamedTensors inputs_;
};

const Registration<Norm<false>> forward("norm", "Layer norm and RMS norm, with their fusions");
const Registration<Norm<true>> backward("norm_backward", "The norms' gradients");

}  // namespace
}  // namespace quantkernels::profiler
