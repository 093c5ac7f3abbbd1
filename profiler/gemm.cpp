#include "reference/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "core/operation.hpp"
#include "quantkernels/gemm.hpp"
#include "reference/prepack.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::profiler {
namespace {

// The multiply-adds that the reference may spend on a sample: about half a second of one core.
constexpr std::int64_t sample_budget = 1'000'000'000;

/// The same shape, stored with its last two axes swapped.
Tensor column_major(const void* data, DType dtype, const Dims& shape) {
  const int last = shape.size() - 1;
  Dims strides = Tensor(data, dtype, shape).strides();
  strides[last - 1] = 1;
  strides[last] = shape[last - 1];
  return {data, dtype, shape, strides};
}

Tensor place_like(const Tensor& like, const HostTensor& contents, TensorSet& tensors) {
  if (!contents.is_present() || like.strides() == contents.view().strides()) {
    return tensors.input(contents);
  }
  return column_major(tensors.input(reference::with_last_axes_swapped(contents)).data(),
                      like.dtype(), like.shape());
}

std::vector<std::int32_t> offsets_of(const std::vector<std::int32_t>& sizes) {
  std::vector<std::int32_t> offsets(sizes.size() + 1);
  std::partial_sum(sizes.begin(), sizes.end(), offsets.begin() + 1);
  return offsets;
}

class Gemm : public Operation {
 public:
  void declare(Options& options) override {
    options.size("--m", m_, "Rows of a: of each matrix in a batch, or in all with --offsets");
    options.size("--n", n_, "Rows of b");
    options.size("--k", k_, "Columns of a and b");
    options.size("--groups", groups_, "Matrices of b: a batch, unless offsets are given");
    options.type("--type", a_type_, accepted::gemm::a, "Of a");
    options.type("--b-type", b_type_, accepted::gemm::b, "Default: --type");
    options.word("--scale", scale_, {"no_scale", "pertensor", "rowwise", "blockscale", "groupwise"},
                 "Default: groupwise for a 4-bit b, pertensor for an 8-bit one, or else no_scale");
    options.word("--scale-block", scale_block_, {"16", "32", "64", "128"},
                 "How much of K shares a block's scale");
    options.type("--scale-type", scale_type_, accepted::gemm::scales, "Of a's and b's scales");
    options.flag("--zero-points", has_zero_points_, "Give an int4 or int8 b zero points");
    options.flag("--prepacked", is_prepacked_, "Give a 4-bit b the interleaved layout");
    options.flag("--k-order", has_k_order_, "Permute a's columns, as GPTQ's activation order does");
    options.type("--out-type", out_type_, accepted::gemm::out,
                 "Default: --type; for an 8-bit type bf16, or fp32 in a build without it");
    options.flag("--offsets", has_offsets_, "MoE: divide a's rows unevenly among the groups");
    options.flag("--counts", has_counts_, "Compute an uneven part of each matrix in the batch");
    options.flag("--k-offsets", has_k_offsets_,
                 "MoE's weight gradient: divide K unevenly among the groups, in steps of 128");
    options.flag("--shared-b", shares_b_, "Use one b for the whole batch");
    options.flag("--transpose-a", transposes_a_, "Make a contiguous along M");
    options.flag("--transpose-b", transposes_b_, "Make b contiguous along N");
    options.flag("--row-major-scales", has_row_major_scales_,
                 "Make 1 x 128 scales contiguous along K instead of along the rows");
    options.flag("--bias", has_bias_, "Add a bias");
    options.word("--activation", activation_,
                 {"none", "silu", "gelu", "gelu_tanh", "clamped_swiglu"}, "Follows the bias");
    options.word("--gate", gate_, {"none", "first", "interleaved"},
                 "Where b's gate rows lie; out then has N / 2 columns");
    options.flag("--scales-given", are_scales_given_,
                 "Give an 8-bit out one scale, instead of computing them for blocks of 1 x 128");
    options.flag("--accumulate", accumulates_, "Add to out");
    options.flag("--fast-accumulate", is_fast_, "Skip FP8 accumulator promotion");
    options.flag("--batch-invariant", is_invariant_, "Make each row's bits independent of M");
    options.flag("--tf32", allows_tf32_, "Allow fp32 to be rounded to tf32");
  }

  void complete() override {
    const bool has_bf16 = build_info().dtypes.find("bf16") != std::string_view::npos;
    if (b_type_ == DType::none) b_type_ = a_type_;
    if (scale_.empty() && is_four_bit(b_type_)) scale_ = "groupwise";
    if (scale_.empty()) scale_ = format_of(b_type_).is_quantized ? "pertensor" : "no_scale";
    if (out_type_ == DType::none && !format_of(a_type_).is_quantized) out_type_ = a_type_;
    if (out_type_ == DType::none) out_type_ = has_bf16 ? DType::bf16 : DType::fp32;
    if ((has_offsets_ || has_k_offsets_) && (has_counts_ || shares_b_)) {
      throw std::invalid_argument(
          std::string("--counts and --shared-b are for a batch; leave out ") +
          (has_offsets_ ? "--offsets" : "--k-offsets"));
    }
  }

  std::string summary() const override {
    const auto flag = [](bool is_set, const char* text) { return is_set ? text : ""; };
    std::ostringstream text;
    text << m_ << " x " << n_ << " x " << k_;
    if (has_offsets_) text << " in " << groups_ << " groups";
    if (has_k_offsets_) text << " in " << groups_ << " groups along K";
    if (is_batch()) text << ", batch " << groups_;
    text << flag(has_counts_, " with row counts") << flag(shares_b_, ", one b") << ", "
         << to_string(a_type_) << flag(transposes_a_, " transposed") << " by " << to_string(b_type_)
         << flag(transposes_b_, " transposed") << " " << scale_;
    if (std::stoi(scale_block_) != gemm_scale_block) text << " per " << scale_block_;
    if (scale_type_ != DType::fp32) text << " in " << to_string(scale_type_);
    text << flag(has_row_major_scales_, " row-major") << flag(has_zero_points_, " with zero points")
         << flag(is_prepacked_, " prepacked") << flag(has_k_order_, " reordered") << " to "
         << to_string(out_type_) << flag(has_bias_, ", bias")
         << flag(accumulates_, ", accumulating") << flag(is_fast_, ", fast sums")
         << flag(is_invariant_, ", batch invariant") << flag(allows_tf32_, ", tf32")
         << flag(are_scales_given_, ", given scale");
    if (activation_ != "none") text << ", " << activation_;
    if (gate_ != "none") text << ", gate " << gate_;
    return text.str();
  }

  Call describe() const override { return Call(described()); }

  Work work() const override {
    if (has_k_offsets_) {
      Work work = Work::flops(2.0 * m_ * n_ * k_);
      work.traffic = 1.0 * (m_ + n_) * storage_bytes(a_type_, k_) +
                     1.0 * groups_ * m_ * out_columns() * out_bytes_moved();
      return work;
    }
    const std::vector<std::int32_t> sizes = group_sizes();
    const double rows = std::accumulate(sizes.begin(), sizes.end(), 0.0);
    const double groups_used = std::ssize(sizes) - std::ranges::count(sizes, 0);
    const double b_rows = (shares_b_ ? std::min(groups_used, 1.0) : groups_used) * n_;
    Work work = Work::flops(2 * rows * n_ * k_);
    work.traffic = rows * storage_bytes(a_type_, k_) + b_rows * storage_bytes(b_type_, k_) +
                   rows * out_columns() * out_bytes_moved();
    return work;
  }

  void prepare(Coverage coverage) override {
    const GemmArgs args = described();
    const auto draw = [](const Operand& like, std::uint64_t seed) {
      return reference::random_gemm_operand(like, seed, {.headroom_octaves = 1});
    };
    inputs_ = {.a = draw(args.a, 1),
               .b = draw(args.b, 2),
               .bias = draw(args.bias, 3).values,
               .addend = draw(accumulates_ ? args.out : Operand(), 4).values,
               .k_order = reference::random_k_order(args.k_order, 6),
               .fast_accumulate = is_fast_,
               .allow_tf32 = allows_tf32_,
               .activation = args.activation,
               .gate = args.gate,
               .out_block = args.out.block};
    if (is_prepacked_) interleaved_b_ = reference::interleaved(inputs_.b.values);
    if (are_scales_given_) {
      // Few results saturate. A sum's spread is about the root of K, and a gate squares it.
      const double spread = std::pow(k_ + 1, args.gate == GateLayout::none ? 0.5 : 1);
      inputs_.given_scales = {DType::fp32, args.out.scales.shape()};
      inputs_.given_scales.fill(static_cast<float>(4 * spread / largest_value(out_type_)));
    }
    if (has_counts_) inputs_.row_counts = group_sizes();
    if (has_offsets_) inputs_.group_offsets = offsets_of(group_sizes());
    if (has_k_offsets_) {
      inputs_.k_offsets = offsets_of(uneven_parts((k_ + gemm_scale_block - 1) / gemm_scale_block));
      for (std::int32_t& offset : inputs_.k_offsets) {
        offset = std::min<std::int32_t>(offset * gemm_scale_block, k_);
      }
    }
    if (coverage == Coverage::all) reference_.emplace(inputs_);
    if (coverage == Coverage::sample) reference_.emplace(inputs_, sample_budget);
  }

  Call place(TensorSet& tensors) const override {
    GemmArgs args = described();
    for (const auto& [operand, contents] :
         {std::pair{&args.a, &inputs_.a}, {&args.b, &inputs_.b}}) {
      const WeightLayout layout = operand->extension.layout();
      operand->values = layout == WeightLayout::plain
                            ? place_like(operand->values, contents->values, tensors)
                            : tensors.input(interleaved_b_);
      operand->scales = place_like(operand->scales, contents->scales, tensors);
      operand->extension = {
          place_like(operand->extension.zero_points(), contents->zero_points, tensors), {}, layout};
    }
    args.out.values =
        accumulates_ ? tensors.updated(inputs_.addend) : tensors.output(args.out.values);
    args.out.scales =
        are_scales_given_ ? tensors.input(inputs_.given_scales) : tensors.output(args.out.scales);
    args.bias = tensors.input(inputs_.bias);
    args.group_offsets = tensors.input(reference::tensor_of(inputs_.group_offsets));
    args.row_counts = tensors.input(reference::tensor_of(inputs_.row_counts));
    args.k_order = tensors.input(inputs_.k_order);
    args.k_offsets = tensors.input(reference::tensor_of(inputs_.k_offsets));
    return Call(args);
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return reference_->compare(outputs[0], are_scales_given_ ? HostTensor() : outputs[1]);
  }

 private:
  bool is_batch() const {
    return !has_offsets_ && !has_k_offsets_ && (groups_ != 1 || has_counts_);
  }
  std::int64_t out_columns() const { return gate_ == "none" ? n_ : n_ / 2; }
  double out_bytes_moved() const { return size_of(out_type_) * (accumulates_ ? 2.0 : 1.0); }

  /// They differ by up to seven times.
  std::vector<std::int64_t> shares() const {
    reference::Random random(5);
    std::vector<std::int64_t> shares(groups_);
    for (std::int64_t& share : shares) share = random.between(4, 28);
    return shares;
  }

  std::vector<std::int32_t> uneven_parts(std::int64_t total) const {
    const std::vector<std::int64_t> all = shares();
    std::int64_t shares_left = std::accumulate(all.begin(), all.end(), std::int64_t{0});
    std::vector<std::int32_t> parts;
    for (const std::int64_t share : all) {
      total -= parts.emplace_back(total * share / shares_left);
      shares_left -= share;
    }
    return parts;
  }

  /// The rows that each group computes.
  std::vector<std::int32_t> group_sizes() const {
    if (has_offsets_) return uneven_parts(m_);
    std::vector<std::int32_t> sizes;
    for (const std::int64_t share : shares()) {
      sizes.push_back(has_counts_ ? (m_ * share + 27) / 28 : m_);
    }
    return sizes;
  }

  Operand input(DType type, bool is_stack, std::int64_t rows, bool is_transposed,
                std::int64_t block_rows) const {
    const Dims shape = is_stack ? Dims{groups_, rows, k_} : Dims{rows, k_};
    const Tensor values =
        is_transposed ? column_major(nullptr, type, shape) : Tensor(nullptr, type, shape);
    if (scale_ == "no_scale" || (type != b_type_ && !format_of(type).is_quantized)) return values;
    if (scale_ == "pertensor") block_rows = 0;
    const int least = is_four_bit(b_type_) && type != b_type_ ? 32 : 0;  // a has no blocks of 16.
    const std::int64_t depth =
        scale_ == "pertensor" || scale_ == "rowwise" ? 0 : std::max(std::stoi(scale_block_), least);
    const Dims block = is_stack ? Dims{1, block_rows, depth} : Dims{block_rows, depth};
    const Dims counts = scales_shape(shape, block);
    const bool is_column_major = block_rows == 1 && depth != 0 && !has_row_major_scales_;
    return {values,
            is_column_major ? column_major(nullptr, scale_type_, counts)
                            : Tensor(nullptr, scale_type_, counts),
            block};
  }

  Operand weights() const {
    Operand b = input(b_type_, has_offsets_ || (is_batch() && !shares_b_), n_, transposes_b_,
                      scale_ == "blockscale" ? gemm_scale_block : 1);
    b.extension = {has_zero_points_
                       ? Tensor(nullptr, DType::int8, b.scales.shape(), b.scales.strides())
                       : Tensor(),
                   {},
                   is_prepacked_ ? WeightLayout::interleaved : WeightLayout::plain};
    return b;
  }

  Operand output() const {
    const bool is_stack = is_batch() || has_k_offsets_;
    const Dims shape = is_stack ? Dims{groups_, m_, out_columns()} : Dims{m_, out_columns()};
    const Tensor values(nullptr, out_type_, shape);
    if (!format_of(out_type_).is_quantized) return values;
    const std::int64_t rows = are_scales_given_ ? 0 : 1;
    const std::int64_t columns = are_scales_given_ ? 0 : gemm_scale_block;
    const Dims block = is_stack ? Dims{rows, rows, columns} : Dims{rows, columns};
    return {values, {nullptr, DType::fp32, scales_shape(shape, block)}, block};
  }

  GemmArgs described() const {
    const auto list_if = [](bool is_given, DType type, std::int64_t size) {
      return is_given ? Tensor(nullptr, type, {size}) : Tensor();
    };
    const std::int64_t offsets = std::min(groups_, INT64_MAX - 1) + 1;
    return {
        .a = input(a_type_, is_batch(), m_, transposes_a_, 1),
        .b = weights(),
        .out = output(),
        .bias = list_if(has_bias_, format_of(out_type_).is_quantized ? DType::fp32 : out_type_, n_),
        .group_offsets = list_if(has_offsets_, DType::int32, offsets),
        .row_counts = list_if(has_counts_, DType::int32, groups_),
        .accumulate = accumulates_,
        .fast_accumulate = is_fast_,
        .batch_invariant = is_invariant_,
        .allow_tf32 = allows_tf32_,
        .activation = named<Activation>(activation_),
        .gate = named<GateLayout>(gate_),
        .scales_given = are_scales_given_,
        .k_order = list_if(has_k_order_, DType::int32, k_),
        .k_offsets = list_if(has_k_offsets_, DType::int32, offsets)};
  }

  std::int64_t m_ = 1024;
  std::int64_t n_ = 1024;
  std::int64_t k_ = 1024;
  std::int64_t groups_ = 1;
  DType a_type_ = DType::e4m3;
  DType b_type_ = DType::none;
  DType out_type_ = DType::none;
  DType scale_type_ = DType::fp32;
  std::string scale_;
  std::string scale_block_ = "128";
  std::string activation_ = "none";
  std::string gate_ = "none";
  bool are_scales_given_ = false;
  bool has_zero_points_ = false;
  bool is_prepacked_ = false;
  bool has_k_order_ = false;
  bool has_offsets_ = false;
  bool has_counts_ = false;
  bool has_k_offsets_ = false;
  bool shares_b_ = false;
  bool transposes_a_ = false;
  bool transposes_b_ = false;
  bool has_row_major_scales_ = false;
  bool has_bias_ = false;
  bool accumulates_ = false;
  bool is_fast_ = false;
  bool is_invariant_ = false;
  bool allows_tf32_ = false;

  reference::GemmInputs inputs_;
  HostTensor interleaved_b_;
  std::optional<reference::GemmReference> reference_;
};

const Registration<Gemm> registration("gemm", "Scaled matrix multiplication");

}  // namespace
}  // namespace quantkernels::profiler
