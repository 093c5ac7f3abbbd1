// The start of a transformer block. One call adds the last block's result to the residual stream,
// normalises the sum and quantises it. GEMM reads the result directly.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <quantkernels/quantkernels.hpp>
#include <span>
#include <string>
#include <vector>

#include "support/device_memory.hpp"
#include "support/linear.hpp"
#include "support/timing.hpp"

namespace qk = quantkernels;

namespace {

constexpr std::int64_t tokens = 256;
constexpr std::int64_t width = 1024;
constexpr std::int64_t outputs = 512;
constexpr double eps = 1e-6;

HostTensor normal_bf16(const qk::Dims& shape, unsigned seed) {
  HostTensor tensor = normal(shape, seed);
  for (float& value : tensor.values) value = static_cast<float>(qk::Bf16::from(value));
  return tensor;
}

HostTensor added(HostTensor a, const HostTensor& b) {
  for (std::size_t index = 0; index < a.values.size(); ++index) a.values[index] += b.values[index];
  return a;
}

HostTensor rms_norm(HostTensor z, const HostTensor& gain) {
  for (std::int64_t token = 0; token < tokens; ++token) {
    const std::span row = std::span(z.values).subspan(token * width, width);
    double squares = 0;
    for (const double value : row) squares += value * value;
    const double rstd = 1 / std::sqrt(squares / width + eps);
    for (std::int64_t column = 0; column < width; ++column) {
      row[column] = static_cast<float>(row[column] * rstd * gain.values[column]);
    }
  }
  return z;
}

double relative_error(const std::vector<float>& got, const HostTensor& want) {
  double error = 0;
  double size = 0;
  for (std::size_t index = 0; index < got.size(); ++index) {
    error = std::hypot(error, got[index] - want.values[index]);
    size = std::hypot(size, want.values[index]);
  }
  return error / size;
}

template <class Args>
void report(const char* step, const Args& args, const qk::Context& context, double error) {
  const double time = milliseconds_per_call([&] { qk::run(args, context); }, context);
  const std::string instance(qk::plan(args, context).instance);
  std::printf("%-24s %7.3f ms %9.2e  %s\n", step, time, error, instance.c_str());
}

}  // namespace

int main() try {
  const HostTensor x = normal_bf16({tokens, width}, 1);
  const HostTensor residual = normal_bf16({tokens, width}, 2);
  const HostTensor gain = normal_bf16({width}, 3);
  const HostTensor weights = normal({outputs, width}, 4);
  DeviceMemory memory(qk::best_device());

  // One scale for each 128 values of a row. GEMM reads them fastest in column-major order.
  const qk::Dims blocks{tokens, width / 128};
  const qk::Operand activations{.values = memory.allocate(qk::DType::e4m3, x.shape),
                                .scales = {memory.allocate(qk::DType::fp32, blocks).data(),
                                           qk::DType::fp32,
                                           blocks,
                                           {1, tokens}},
                                .block = {1, 128}};
  const qk::Tensor stream = memory.upload<qk::Bf16>(residual);
  const qk::NormArgs norm{.kind = qk::NormKind::rms,
                          .input = memory.upload<qk::Bf16>(x),
                          .residual = stream,
                          .weight = memory.upload<qk::Bf16>(gain),
                          .output = activations,
                          .sum = stream,  // In place
                          .eps = eps};
  const qk::GemmArgs gemm{.a = activations,
                          .b = quantized(weights, qk::DType::e4m3, {128, 128}, memory),
                          .out = memory.allocate(qk::DType::fp32, {tokens, outputs})};
  const qk::Context norm_context = memory.context_for(norm);
  const qk::Context gemm_context = memory.context_for(gemm);
  qk::norm(norm, norm_context);
  qk::gemm(gemm, gemm_context);

  const HostTensor sum = added(x, residual);
  const double sum_error = relative_error(memory.download<qk::Bf16>(stream), sum);
  const double error =
      product_error(memory.download(gemm.out.values), rms_norm(sum, gain), weights);
  std::printf("%-24s %10s %9s  %s\n", "step", "time", "error", "instance");
  report("add + norm + quantise", norm, norm_context, sum_error);
  report("gemm", gemm, gemm_context, error);
  std::printf(
      "\nError: relative L2 of the bf16 sum, and of the product, against unrounded ones.\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
