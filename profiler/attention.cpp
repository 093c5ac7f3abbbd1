#include "reference/attention.hpp"

#include <algorithm>
#include <sstream>

#include "core/operation.hpp"
#include "reference/random.hpp"

namespace quantkernels::profiler {
namespace {

// The multiply-adds that the reference may spend on a sample: about half a second of one core.
constexpr std::int64_t sample_budget = 1'000'000'000;

class Attention : public Operation {
 public:
  void declare(Options& options) override {
    options.size("--batch", batch_, "Sequences");
    options.size("--queries", queries_, "Queries per sequence");
    options.size("--keys", keys_, "Keys per sequence. Default: --queries");
    options.size("--heads", heads_, "Query heads");
    options.size("--kv-heads", kv_heads_, "Key and value heads. Default: --heads");
    options.size("--head-size", head_size_, "Elements per head of q and k");
    options.size("--value-size", value_size_, "Elements per head of v. Default: --head-size");
    options.type("--type", type_, {DType::e4m3, DType::fp16, DType::bf16, DType::fp32},
                 "Of q, k and v");
    options.word("--scale", scale_, {"no_scale", "pertensor", "blockscale"},
                 "Default: pertensor for an 8-bit type, or else no_scale");
    options.type("--out-type", out_type_, {DType::fp32, DType::fp16, DType::bf16},
                 "Default: --type; for an 8-bit type bf16, or fp32 in a build without it");
    options.flag("--causal", is_causal_,
                 "Hide later keys; the last query is level with the last key");
    options.flag("--top-left", is_top_left_, "Level the first query with the first key instead");
    options.flag("--lse", has_lse_, "Also write each row's log-sum-exp");
  }

  void complete() override {
    const bool is_8_bit = size_of(type_) == 1;
    const bool has_bf16 = build_info().dtypes.find("bf16") != std::string_view::npos;
    keys_ = keys_.value_or(queries_);
    kv_heads_ = kv_heads_.value_or(heads_);
    value_size_ = value_size_.value_or(head_size_);
    if (scale_.empty()) scale_ = is_8_bit ? "pertensor" : "no_scale";
    if (out_type_ == DType::none && !is_8_bit) out_type_ = type_;
    if (out_type_ == DType::none) out_type_ = has_bf16 ? DType::bf16 : DType::fp32;
  }

  std::string summary() const override {
    std::ostringstream text;
    text << "batch " << batch_ << ", " << queries_ << " queries, " << *keys_ << " keys, heads "
         << heads_ << "/" << *kv_heads_ << ", sizes " << head_size_ << "/" << *value_size_ << ", "
         << to_string(type_) << " " << scale_ << " to " << to_string(out_type_)
         << (is_causal_ ? ", causal" : "") << (is_top_left_ ? ", top left" : "")
         << (has_lse_ ? ", LSE" : "");
    return text.str();
  }

  Call describe() const override { return Call(described()); }

  Work work() const override {
    // The area under the diagonal, so that a square causal problem counts half.
    const double side = std::min(queries_, *keys_);
    const double causal_pairs = is_top_left_ ? side * side / 2 + (queries_ - side) * *keys_
                                             : side * *keys_ - side * side / 2;
    const double pairs = is_causal_ ? causal_pairs : 1.0 * queries_ * *keys_;
    return Work::flops(2 * pairs * batch_ * heads_ * (head_size_ + *value_size_));
  }

  void prepare(Coverage coverage) override {
    const AttentionArgs args = described();
    const auto draw = [&](const Operand& like, std::uint64_t seed) {
      return reference::random_operand(type_, like.values.shape(), like.block, seed,
                                       {.headroom_octaves = 1});
    };
    inputs_ = {draw(args.q, 1), draw(args.k, 2), draw(args.v, 3), args.causal, args.mask_alignment};
    if (coverage == Coverage::all) reference_.emplace(inputs_);
    if (coverage == Coverage::sample) {
      const std::int64_t row_cost =
          std::max<std::int64_t>(*keys_, 256) * (head_size_ + *value_size_);
      reference_.emplace(inputs_, sample_budget / row_cost);
    }
  }

  Call place(TensorSet& tensors) const override {
    AttentionArgs args = described();
    args.q = tensors.input(inputs_.q);
    args.k = tensors.input(inputs_.k);
    args.v = tensors.input(inputs_.v);
    args.out = tensors.output(args.out.values);
    args.lse = tensors.output(args.lse);
    return Call(args);
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return reference_->compare(outputs[0], outputs[1]);
  }

 private:
  Operand input(const Dims& shape) const {
    const Tensor values(nullptr, type_, shape);
    if (scale_ == "no_scale") return values;
    const Dims block =
        scale_ == "blockscale" ? Dims{1, attention_scale_block, 1, 0} : Dims{0, 0, 0, 0};
    return {values, {nullptr, DType::fp32, scales_shape(shape, block)}, block};
  }

  AttentionArgs described() const {
    return {.q = input({batch_, queries_, heads_, head_size_}),
            .k = input({batch_, *keys_, *kv_heads_, head_size_}),
            .v = input({batch_, *keys_, *kv_heads_, *value_size_}),
            .out = Tensor(nullptr, out_type_, {batch_, queries_, heads_, *value_size_}),
            .lse = has_lse_ ? Tensor(nullptr, DType::fp32, {batch_, heads_, queries_}) : Tensor(),
            .causal = is_causal_,
            .mask_alignment = is_top_left_ ? MaskAlignment::top_left : MaskAlignment::bottom_right};
  }

  std::int64_t batch_ = 1;
  std::int64_t queries_ = 1024;
  std::optional<std::int64_t> keys_;
  std::int64_t heads_ = 8;
  std::optional<std::int64_t> kv_heads_;
  std::int64_t head_size_ = 128;
  std::optional<std::int64_t> value_size_;
  DType type_ = DType::e4m3;
  std::string scale_;
  DType out_type_ = DType::none;
  bool is_causal_ = false;
  bool is_top_left_ = false;
  bool has_lse_ = false;

  reference::AttentionInputs inputs_;
  std::optional<reference::AttentionReference> reference_;
};

const Registration<Attention> registration("attention", "Attention forward");

}  // namespace
}  // namespace quantkernels::profiler
