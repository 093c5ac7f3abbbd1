// Attention's gradients in float64, from their definition.
#pragma once

#include <cstdint>
#include <limits>

#include "quantkernels/attention_backward.hpp"
#include "reference/accuracy.hpp"
#include "reference/attention_inputs.hpp"

namespace quantkernels::reference {

/// What the backward pass takes beside the forward call's inputs.
struct BackwardInputs {
  HostTensor out;
  HostTensor lse;
  HostTensor grad_out;
  HostTensor grad_lse{};
};

struct Gradients {
  HostTensor q, k, v;
  HostTensor sinks{};
  HostTensor bias{};  ///< It held zeros before.
};

/// The forward call's tensors and options, without any gradient.
AttentionBackwardArgs backward_args(const AttentionArgs& forward);

/// Checks about `max_runs` runs of 64 queries, and as many of keys, evenly spread. The bias's
/// gradient is checked only if that is all of them.
Accuracy compare_gradients(const AttentionInputs& inputs, const BackwardInputs& given,
                           const Gradients& got,
                           std::int64_t max_runs = std::numeric_limits<std::int64_t>::max());

}  // namespace quantkernels::reference
