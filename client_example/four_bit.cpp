// A linear layer with 4-bit weights and bf16 activations, in each format that the build has.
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

constexpr std::int64_t tokens = 16;
constexpr std::int64_t inputs = 2880;  // The last block of 128 is short.
constexpr std::int64_t outputs = 512;

/// The types of an operand's parts are what make it int4, MXFP4 or NVFP4.
struct Format {
  const char* name;
  qk::DType element;
  std::int64_t block;
  qk::DType scale_type;
  bool has_zero_points = false;
  bool has_tensor_scale = false;
};

qk::Operand quantize_weights(const qk::Tensor& weights, const Format& format,
                             DeviceMemory& memory) {
  const qk::Dims block{1, format.block};
  const qk::Dims blocks = qk::scales_shape(weights.shape(), block);
  const qk::Operand operand{
      .values = memory.allocate(format.element, weights.shape()),  // Two to a byte
      .scales = memory.allocate(format.scale_type, blocks),
      .block = block,
      .extension = {
          format.has_zero_points ? memory.allocate(qk::DType::int8, blocks) : qk::Tensor(),
          format.has_tensor_scale ? memory.allocate(qk::DType::fp32, {1}) : qk::Tensor()}};
  const qk::QuantizeArgs args{.input = weights, .output = operand};
  qk::quantize(args, memory.context_for(args));
  return operand;
}

}  // namespace

int main() try {
  const HostTensor x = normal({tokens, inputs}, 1);
  const HostTensor weights = normal({outputs, inputs}, 2);
  DeviceMemory memory(qk::best_device());
  std::printf("%-24s %10s %9s  %s\n", "weights", "time", "error", "instance");

  const auto multiply = [&](const Format& format) {
    const qk::GemmArgs args{.a = memory.upload<qk::Bf16>(x),
                            .b = quantize_weights(memory.upload<float>(weights), format, memory),
                            .out = memory.allocate(qk::DType::fp32, {tokens, outputs})};
    const qk::Context context = memory.context_for(args);
    const double time = milliseconds_per_call([&] { qk::gemm(args, context); }, context);
    const double error = product_error(memory.download(args.out.values), x, weights);
    const std::string instance(qk::plan(args, context).instance);
    std::printf("%-24s %7.3f ms %9.2e  %s\n", format.name, time, error, instance.c_str());
  };

#ifdef CK_ENABLE_INT4
  multiply({"int4 per 128", qk::DType::int4, 128, qk::DType::bf16});
  multiply({"int4 per 32, asymmetric", qk::DType::int4, 32, qk::DType::bf16, true});
#endif
#ifdef CK_ENABLE_FP4
  multiply({"MXFP4", qk::DType::e2m1, 32, qk::DType::e8m0});
  multiply({"NVFP4", qk::DType::e2m1, 16, qk::DType::e4m3, false, true});
#endif

  std::printf("\nError: relative L2 against the float64 product of the unquantised values.\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
