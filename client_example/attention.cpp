// Attention over a model's recorded Q, K and V in each scale mode, with its time and its error.
#include <quantkernels/config.h>

#include <cstdio>
#include <exception>
#include <quantkernels/quantkernels.hpp>
#include <string>

#include "support/device_memory.hpp"
#include "support/options.hpp"
#include "support/recording.hpp"
#include "support/reference.hpp"
#include "support/timing.hpp"

namespace qk = quantkernels;

namespace {

#ifdef CK_ENABLE_FP8
qk::Operand to_fp8(const HostTensor& x, qk::AttentionQuantScale mode, DeviceMemory& memory) {
  qk::Operand x8{.values = memory.allocate(qk::DType::e4m3, x.shape)};
  if (mode == qk::AttentionQuantScale::BLOCKSCALE) {
    x8.block = {1, qk::attention_scale_block, 1, 0};  // 0 means the whole axis.
  }
  if (mode != qk::AttentionQuantScale::NO_SCALE) {
    x8.scales = memory.allocate(qk::DType::fp32, qk::scales_shape(x.shape, x8.block));
  }
  const qk::QuantizeArgs args{.input = memory.upload<float>(x), .output = x8};
  qk::quantize(args, memory.context_for(args));
  return x8;
}
#endif

void compare_modes(const Recording& input, qk::Device device) {
  const Reference reference(input);
  std::printf("%-16s %10s %9s  %s\n", "operands", "time", "error", "instance");

  const auto attend = [&](const char* label, const auto& to_operand) {
    DeviceMemory memory(device);
    const qk::AttentionArgs args{.q = to_operand(input.q, memory),
                                 .k = to_operand(input.k, memory),
                                 .v = to_operand(input.v, memory),
                                 .out = memory.allocate(qk::DType::fp32, input.out_shape()),
                                 .causal = input.causal,
                                 .softmax_scale = input.softmax_scale};
    const qk::Context context = memory.context_for(args);
    const double time = milliseconds_per_call([&] { qk::attention(args, context); }, context);
    const double error = reference.relative_error(memory.download(args.out.values));
    const std::string instance(qk::plan(args, context).instance);
    std::printf("%-16s %7.3f ms %9.2e  %s\n", label, time, error, instance.c_str());
  };

#ifdef CK_ENABLE_FP8
  using enum qk::AttentionQuantScale;
  attend("e4m3 NO_SCALE", [](auto& x, auto& memory) { return to_fp8(x, NO_SCALE, memory); });
  attend("e4m3 PERTENSOR", [](auto& x, auto& memory) { return to_fp8(x, PERTENSOR, memory); });
  attend("e4m3 BLOCKSCALE", [](auto& x, auto& memory) { return to_fp8(x, BLOCKSCALE, memory); });
#endif
#ifdef CK_ENABLE_BF16
  attend("bf16", [](auto& x, DeviceMemory& memory) { return memory.upload<qk::Bf16>(x); });
#endif
#ifdef CK_ENABLE_FP16
  attend("fp16", [](auto& x, DeviceMemory& memory) { return memory.upload<qk::Fp16>(x); });
#endif

  std::printf("\nError: relative L2 against float64 attention on the unquantised values, %s.\n",
              reference.coverage().c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options(argc, argv, "Runs attention in each scale mode.");
  const Recording input = load_recording(options);
  print_problem(input, options);
  compare_modes(input, options.device);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
