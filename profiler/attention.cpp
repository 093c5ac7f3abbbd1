#include "reference/attention.hpp"

#include <algorithm>
#include <sstream>

#include "attention_options.hpp"
#include "attention_work.hpp"
#include "core/operation.hpp"

namespace quantkernels::profiler {
namespace {

using reference::AttentionCase;

// The multiply-adds that the reference may spend on a sample: about half a second of one core.
constexpr std::int64_t sample_budget = 1'000'000'000;
constexpr std::int64_t fewest_sampled_rows = 16;

/// The same shape, with each batch or page stored heads first.
Tensor heads_first(const Tensor& dense) {
  const Dims shape = dense.shape();
  Dims strides = dense.strides();
  const int tokens = dense.rank() - 3;
  strides[tokens] = shape[tokens + 2];
  strides[tokens + 1] = shape[tokens] * shape[tokens + 2];
  return {dense.data(), dense.dtype(), shape, strides};
}

HostTensor moved_heads_first(const HostTensor& dense) {
  if (dense.size() == 0) return dense;
  HostTensor moved(dense.dtype(), dense.shape());
  const Dims strides = heads_first(dense.view()).strides();
  const std::int64_t width = dense.shape()[strides.size() - 1];
  const std::int64_t bytes = size_of(dense.dtype());
  for (std::int64_t first = 0; first < dense.size(); first += width) {
    const Dims position = dense.position_of(first);
    std::int64_t place = 0;
    for (int axis = 0; axis < strides.size(); ++axis) place += position[axis] * strides[axis];
    std::ranges::copy(dense.bytes().subspan(first * bytes, width * bytes),
                      moved.bytes().begin() + place * bytes);
  }
  return moved;
}

class Attention : public Operation {
 public:
  void declare(Options& options) override {
    options_.declare(options);
    options.flag("--fast-accumulate", is_fast_, "Skip FP8 accumulator promotion");
  }

  void complete() override { problem_ = options_.problem(); }

  std::string summary() const override {
    std::ostringstream text;
    text << problem_ << (is_fast_ ? ", fast sums" : "");
    return text.str();
  }

  /// With both pointers null, v would pass for a view of k.
  Call describe() const override {
    alignas(256) static const std::byte elsewhere{};
    AttentionArgs args = reference::describe(problem_);
    const Tensor& v = args.v.values;
    args.v.values = {&elsewhere, v.dtype(), v.shape(), v.strides()};
    return call_on(args);
  }

  /// The traffic is the part of k and v that some query attends to.
  Work work() const override {
    const AttentionArgs args = reference::describe(problem_);
    const Visible all = visible_part(problem_);
    const double key_bytes = 1.0 * problem_.head_size * size_of(args.k.values.dtype());
    const double value_bytes = 1.0 * problem_.value_size * size_of(args.v.values.dtype());
    Work work =
        Work::flops(2 * all.pairs * problem_.heads * (problem_.head_size + problem_.value_size));
    work.traffic =
        all.keys * problem_.kv_heads * (key_bytes + (problem_.is_latent ? 0 : value_bytes));
    return work;
  }

  void prepare(Coverage coverage) override {
    inputs_ = draw_inputs(problem_);
    if (coverage == Coverage::all) reference_.emplace(inputs_);
    if (coverage == Coverage::sample) {
      std::int64_t keys = 256;
      for (std::int64_t index = 0; index < problem_.sequences(); ++index) {
        keys = std::max(keys, problem_.keys_of(index));
      }
      const std::int64_t row_cost = keys * (problem_.head_size + problem_.value_size);
      reference_.emplace(inputs_, std::max(sample_budget / row_cost, fewest_sampled_rows));
    }
    if (!is_heads_first()) return;
    inputs_.k.values = moved_heads_first(inputs_.k.values);
    inputs_.v.values = moved_heads_first(inputs_.v.values);
  }

  Call place(TensorSet& tensors) const override {
    const AttentionArgs described = reference::describe(problem_);
    AttentionArgs args = inputs_.options([&](const HostTensor& one) { return tensors.input(one); });
    args.q = tensors.input(inputs_.q);
    args.k = tensors.input(inputs_.k);
    args.v = tensors.input(inputs_.v);
    args.out.values = tensors.output(described.out.values);
    args.lse = tensors.output(described.lse);
    return call_on(args);
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return reference_->compare(outputs[0], outputs[1]);
  }

 private:
  bool is_heads_first() const { return problem_.placement == reference::Placement::heads_first; }

  Call call_on(AttentionArgs args) const {
    if (is_heads_first()) args.k.values = heads_first(args.k.values);
    if (problem_.is_latent) {
      args.v = reference::first_columns(args.k, problem_.value_size);
    } else if (is_heads_first()) {
      args.v.values = heads_first(args.v.values);
    }
    args.fast_accumulate = is_fast_;
    return Call(args);
  }

  AttentionOptions options_{DType::e4m3};
  bool is_fast_ = false;

  AttentionCase problem_;
  reference::AttentionInputs inputs_;
  std::optional<reference::AttentionReference> reference_;
};

const Registration<Attention> registration("attention", "Attention forward");

}  // namespace
}  // namespace quantkernels::profiler
