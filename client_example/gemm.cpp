// A linear layer: quantise the activations and the weights, multiply, and report time and error.
#include <quantkernels/config.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <quantkernels/quantkernels.hpp>
#include <string>

#include "support/device_memory.hpp"
#include "support/linear.hpp"
#include "support/timing.hpp"

namespace qk = quantkernels;

namespace {

constexpr std::int64_t tokens = 256;
constexpr std::int64_t inputs = 1024;
constexpr std::int64_t outputs = 512;

}  // namespace

int main() try {
  const HostTensor x = normal({tokens, inputs}, 1);
  const HostTensor weights = normal({outputs, inputs}, 2);  // As torch.nn.Linear stores them.
  DeviceMemory memory(qk::best_device());
  std::printf("%-24s %10s %9s  %s\n", "operands", "time", "error", "instance");

  const auto multiply = [&](const char* label, const qk::Operand& a, const qk::Operand& b) {
    const qk::GemmArgs args{
        .a = a, .b = b, .out = memory.allocate(qk::DType::fp32, {tokens, outputs})};
    const qk::Context context = memory.context_for(args);
    const double time = milliseconds_per_call([&] { qk::gemm(args, context); }, context);
    const double error = product_error(memory.download(args.out.values), x, weights);
    const std::string instance(qk::plan(args, context).instance);
    std::printf("%-24s %7.3f ms %9.2e  %s\n", label, time, error, instance.c_str());
  };

#ifdef CK_ENABLE_FP8
  multiply("e4m3 per tensor", quantized(x, qk::DType::e4m3, {0, 0}, memory),
           quantized(weights, qk::DType::e4m3, {0, 0}, memory));
  multiply("e4m3 1x128 by 128x128", quantized(x, qk::DType::e4m3, {1, 128}, memory),
           quantized(weights, qk::DType::e4m3, {128, 128}, memory));
#endif
#ifdef CK_ENABLE_INT8
  multiply("int8 per row", quantized(x, qk::DType::int8, {1, 0}, memory),
           quantized(weights, qk::DType::int8, {1, 0}, memory));
#endif
#if defined(CK_ENABLE_INT8) && defined(CK_ENABLE_BF16)
  multiply("bf16 by int8 per row", memory.upload<qk::Bf16>(x),
           quantized(weights, qk::DType::int8, {1, 0}, memory));
#endif

  std::printf("\nError: relative L2 against the float64 product of the unquantised values.\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
