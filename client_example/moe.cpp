// A mixture-of-experts layer in two calls, with bf16 and then with FP8 weights.
#include <quantkernels/config.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <quantkernels/quantkernels.hpp>
#include <string>
#include <vector>

#include "support/device_memory.hpp"
#include "support/linear.hpp"
#include "support/timing.hpp"

namespace qk = quantkernels;

namespace {

constexpr std::int64_t tokens = 64;
constexpr std::int64_t experts = 16;
constexpr std::int64_t top_k = 4;
constexpr std::int64_t hidden = 512;
constexpr std::int64_t intermediate = 192;

/// Scaled so that a product keeps the size of its input.
HostTensor random_weights(const qk::Dims& shape, unsigned seed) {
  HostTensor weights = normal(shape, seed);
  for (float& weight : weights.values) weight /= std::sqrt(static_cast<float>(shape[2]));
  return weights;
}

/// y += factor × weights[expert] × x, in float64.
void add_product(const HostTensor& weights, std::int64_t expert, const std::vector<double>& x,
                 double factor, double* y) {
  const float* weight = &weights.values[expert * weights.shape[1] * weights.shape[2]];
  for (std::int64_t row = 0; row < weights.shape[1]; ++row) {
    for (const double value : x) y[row] += factor * *weight++ * value;
  }
}

std::vector<double> exact_layer(const HostTensor& x, const HostTensor& gate_up,
                                const HostTensor& down, const std::vector<float>& ids,
                                const std::vector<float>& weights) {
  std::vector<double> out(tokens * hidden);
  for (std::int64_t slot = 0; slot < tokens * top_k; ++slot) {
    const std::int64_t token = slot / top_k;
    const std::int64_t expert = std::lround(ids[slot]);
    const auto row = x.values.begin() + token * hidden;
    std::vector<double> inner(2 * intermediate);
    add_product(gate_up, expert, {row, row + hidden}, 1, inner.data());
    for (std::int64_t at = 0; at < intermediate; ++at) {
      inner[at] *= inner[intermediate + at] / (1 + std::exp(-inner[at]));
    }
    inner.resize(intermediate);
    add_product(down, expert, inner, weights[slot], &out[token * hidden]);
  }
  return out;
}

double relative_error(const std::vector<float>& got, const std::vector<double>& exact) {
  double squared_error = 0;
  double squared_size = 0;
  for (std::size_t index = 0; index < got.size(); ++index) {
    squared_error += std::pow(got[index] - exact[index], 2);
    squared_size += std::pow(exact[index], 2);
  }
  return std::sqrt(squared_error / squared_size);
}

}  // namespace

int main() try {
  const HostTensor x = normal({tokens, hidden}, 1);
  const HostTensor gate_up = random_weights({experts, 2 * intermediate, hidden}, 2);
  const HostTensor down = random_weights({experts, hidden, intermediate}, 3);
  DeviceMemory memory(qk::best_device());

  const qk::RouteArgs routing{.logits = memory.upload<qk::Bf16>(normal({tokens, experts}, 4)),
                              .expert_ids = memory.allocate(qk::DType::int32, {tokens, top_k}),
                              .expert_weights = memory.allocate(qk::DType::fp32, {tokens, top_k}),
                              .renormalize = true};
  qk::route(routing, memory.context_for(routing));
  const std::vector<double> exact =
      exact_layer(x, gate_up, down, memory.download<std::int32_t>(routing.expert_ids),
                  memory.download(routing.expert_weights));

  std::printf("%-24s %10s %9s  %s\n", "weights", "time", "error", "instance");
  const auto run_layer = [&](const char* name, const qk::Operand& first,
                             const qk::Operand& second) {
    const qk::MoeArgs args{.x = memory.upload<qk::Bf16>(x),
                           .gate_up = first,
                           .down = second,
                           .expert_ids = routing.expert_ids,
                           .expert_weights = routing.expert_weights,
                           .out = memory.allocate(qk::DType::fp32, {tokens, hidden}),
                           .activation = qk::Activation::silu,
                           .gate = qk::GateLayout::first};
    const qk::Context context = memory.context_for(args);
    const double time = milliseconds_per_call([&] { qk::moe(args, context); }, context);
    const std::string instance(qk::plan(args, context).instance);
    std::printf("%-24s %7.3f ms %9.2e  %s\n", name, time,
                relative_error(memory.download(args.out), exact), instance.c_str());
  };

  run_layer("bf16", memory.upload<qk::Bf16>(gate_up), memory.upload<qk::Bf16>(down));
#ifdef CK_ENABLE_FP8
  const qk::Dims block{1, 128, 128};
  run_layer("e4m3 per 128 x 128", quantized(gate_up, qk::DType::e4m3, block, memory),
            quantized(down, qk::DType::e4m3, block, memory));
#endif

  std::printf("\nError: relative L2 against the layer in float64, on the unquantised values.\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
