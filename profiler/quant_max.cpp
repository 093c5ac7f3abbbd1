// Delayed scaling: quant_max and update_multipliers.
#include "quantize_common.hpp"
#include "quantkernels/delayed_scaling.hpp"

namespace quantkernels::profiler {
namespace {

class QuantMax : public Conversion {
 public:
  void declare(Options& options) override {
    declare_types(options, "--type", "--out-type", accepted::quant_max::output);
    declare_cast(options);
    options.flag("--accumulate-amax", accumulates_, "Fold amax into the value already there");
  }

  std::string summary() const override {
    return summary_of(real_, format_) + (accumulates_ ? ", accumulating" : "");
  }
  Call describe() const override { return Call(described()); }
  Work work() const override { return traffic(1); }

  void prepare(Coverage coverage) override {
    input_ = reference::random_tensor(real_, shape_, 1);
    if (coverage == Coverage::none) return;
    want_ = {tensor_of(DType::fp32, {1}, {largest_magnitude(input_)}),
             multiplied_and_cast(input_, multiplier, format_, cast())};
    if (is_transposed_) want_.push_back(with_last_axes_swapped(want_.back()));
  }

  Call place(TensorSet& tensors) const override {
    QuantMaxArgs args = described();
    args.input = tensors.input(input_);
    args.multiplier = tensors.input(tensor_of(DType::fp32, {1}, {multiplier}));
    args.amax = accumulates_ ? tensors.updated(earlier_amax_) : tensors.output(args.amax);
    args.output = tensors.output(args.output);
    args.transposed = tensors.output(args.transposed);
    return Call(args);
  }

 private:
  static constexpr float multiplier = 3.7F;

  QuantMaxArgs described() const {
    const Tensor scalar(nullptr, DType::fp32, {1});
    return {.input = real_tensor(),
            .multiplier = scalar,
            .output = {nullptr, format_, shape_},
            .amax = scalar,
            .transposed = is_transposed_ ? Tensor(nullptr, format_, swapped_shape()) : Tensor(),
            .accumulate_amax = accumulates_,
            .rounding = rounding(),
            .nan_to_zero = nan_to_zero_};
  }

  bool accumulates_ = false;
  HostTensor earlier_amax_ = tensor_of(DType::fp32, {1}, {0.0F});
};

class UpdateMultipliers : public Operation {
 public:
  void declare(Options& options) override {
    options.size("--tensors", tensors_, "How many histories");
    options.size("--length", length_, "Entries in each");
    options.type("--type", format_, accepted::update_multipliers::format, "The 8-bit type");
  }

  std::string summary() const override {
    return joined({tensors_, length_}) + " history for " + std::string(to_string(format_));
  }
  Call describe() const override {
    return Call(UpdateMultipliersArgs{
        {nullptr, DType::fp32, {tensors_, length_}}, {nullptr, DType::fp32, {tensors_}}, format_});
  }
  Work work() const override { return Work::bytes(8.0 * static_cast<double>(tensors_ * length_)); }

  void prepare(Coverage /*coverage*/) override {
    const auto largest = static_cast<float>(reference::Cast(format_).largest());
    std::vector<float> history;
    std::vector<float> multipliers;
    for (std::int64_t tensor = 0; tensor < tensors_; ++tensor) {
      const auto amax = static_cast<float>(3 + tensor);
      history.insert(history.end(), length_, amax);
      multipliers.push_back(largest / amax);
    }
    history_ = tensor_of(DType::fp32, {tensors_, length_}, history);
    want_ = {tensor_of(DType::fp32, {tensors_}, multipliers)};
  }

  Call place(TensorSet& tensors) const override {
    return Call(UpdateMultipliersArgs{tensors.updated(history_),
                                      tensors.output({nullptr, DType::fp32, {tensors_}}), format_});
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return compare_bits(outputs.last(1), want_);
  }

 private:
  std::int64_t tensors_ = 1024;
  std::int64_t length_ = 1024;
  DType format_ = DType::e4m3;

  HostTensor history_;
  std::vector<HostTensor> want_;
};

const Registration<QuantMax> quant_max("quant_max", "A cast with a multiplier, and amax");
const Registration<UpdateMultipliers> update("update_multipliers", "Delayed scaling's update");

}  // namespace
}  // namespace quantkernels::profiler
