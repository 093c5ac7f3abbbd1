// One attention problem, loaded from a file and checked.
#pragma once

#include "host_tensor.hpp"
#include "options.hpp"

/// The tensors are [batch, tokens, heads, head size], not empty, finite, and fit each other.
struct Recording {
  enum Axis { batch, tokens, heads, head_size };

  HostTensor q;
  HostTensor k;
  HostTensor v;
  bool causal = false;
  float softmax_scale = 1;

  quantkernels::Dims out_shape() const {
    return {q.shape[batch], q.shape[tokens], q.shape[heads], v.shape[head_size]};
  }
};

/// Throws std::runtime_error, naming the file and the cause.
Recording load_recording(const Options& options);

void print_problem(const Recording& input, const Options& options);
