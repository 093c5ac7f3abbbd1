#include "reference/attention_backward.hpp"

#include <limits>
#include <sstream>
#include <stdexcept>

#include "attention_options.hpp"
#include "attention_work.hpp"
#include "core/operation.hpp"
#include "quantize_common.hpp"

namespace quantkernels::profiler {
namespace {

/// Dense, with its contents set to 0.
HostTensor zeros_like(const Tensor& like) {
  return like.dtype() == DType::none ? HostTensor() : HostTensor(like.dtype(), like.shape());
}

class AttentionBackward : public Operation {
 public:
  void declare(Options& options) override {
    options_.declare(options);
    options.flag("--grad-bias", has_grad_bias_, "Find the gradient of the logits too");
  }

  void complete() override {
    problem_ = options_.problem();
    problem_.has_lse = true;
    problem_.is_latent = false;
    if (problem_.page_size != 0 || problem_.k_mean != reference::Scaling::none) {
      throw std::invalid_argument("the backward pass takes neither --page-size nor --k-mean");
    }
  }

  std::string summary() const override {
    std::ostringstream text;
    text << problem_;
    return text.str();
  }

  Call describe() const override { return Call(described()); }

  /// Five products, where the forward pass has two.
  Work work() const override {
    const double pairs = visible_part(problem_).pairs * problem_.heads;
    return Work::flops(2 * pairs * (3 * problem_.head_size + 2 * problem_.value_size));
  }

  /// The CPU runs the forward pass.
  void prepare(Coverage coverage) override {
    if (coverage != Coverage::all) max_runs_ = 2;
    inputs_ = draw_inputs(problem_);
    const AttentionBackwardArgs like = described();
    given_ = {zeros_like(like.out), zeros_like(like.lse),
              reference::random_tensor(problem_.type, like.out.shape(), 1)};
    grad_bias_ = zeros_like(like.grad_bias);
    run(forward(
        [](const HostTensor& tensor) { return tensor.is_present() ? tensor.view() : Tensor(); }));
  }

  Call place(TensorSet& tensors) const override {
    const AttentionBackwardArgs like = described();
    AttentionBackwardArgs args = reference::backward_args(
        forward([&](const HostTensor& tensor) { return tensors.input(tensor); }));
    args.grad_out = tensors.input(given_.grad_out);
    args.grad_q = tensors.output(like.grad_q);
    args.grad_k = tensors.output(like.grad_k);
    args.grad_v = tensors.output(like.grad_v);
    args.grad_sinks = tensors.output(like.grad_sinks);
    args.grad_bias = tensors.updated(grad_bias_);
    return Call(args);
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return compare_gradients(
        inputs_, given_, {outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]}, max_runs_);
  }

 private:
  AttentionArgs forward(const std::function<Tensor(const HostTensor&)>& place) const {
    AttentionArgs args = inputs_.options(place);
    args.q = place(inputs_.q.values);
    args.k = place(inputs_.k.values);
    args.v = place(inputs_.v.values);
    args.out = place(given_.out);
    args.lse = place(given_.lse);
    return args;
  }

  AttentionBackwardArgs described() const {
    AttentionBackwardArgs args = reference::backward_args(reference::describe(problem_));
    args.grad_out = {nullptr, problem_.type, args.out.shape()};
    args.grad_q = args.q;
    args.grad_k = args.k;
    args.grad_v = args.v;
    args.grad_sinks = args.sinks;
    const auto length = [](std::int64_t bound, const Tensor& tensor) {
      return bound != 0 ? bound : tensor.shape()[tensor.rank() - 3];
    };
    if (has_grad_bias_) {
      args.grad_bias = {nullptr,
                        DType::fp32,
                        {1, problem_.heads, length(args.max_seqlen_q, args.q),
                         length(args.max_seqlen_k, args.k)}};
    }
    return args;
  }

  AttentionOptions options_{usual_real_type()};
  bool has_grad_bias_ = false;

  reference::AttentionCase problem_;
  reference::AttentionInputs inputs_;
  reference::BackwardInputs given_;
  HostTensor grad_bias_;
  std::int64_t max_runs_ = std::numeric_limits<std::int64_t>::max();
};

const Registration<AttentionBackward> registration("attention_backward", "Attention's gradients");

}  // namespace
}  // namespace quantkernels::profiler
