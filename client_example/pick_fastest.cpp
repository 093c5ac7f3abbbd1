// Times every instance that can run a problem, and pins the fastest.
#include <cstdio>
#include <exception>
#include <limits>
#include <quantkernels/quantkernels.hpp>
#include <string>

#include "support/device_memory.hpp"
#include "support/options.hpp"
#include "support/recording.hpp"
#include "support/reference.hpp"
#include "support/timing.hpp"

namespace qk = quantkernels;

namespace {

/// Serves any operation. The context's workspace must suit every candidate.
template <class Args>
std::string fastest_instance(const Args& args, qk::Context context) {
  std::string fastest;
  double best_time = std::numeric_limits<double>::infinity();
  for (const qk::Candidate& candidate : qk::instances(args, context)) {
    context.instance = candidate.instance;
    if (!candidate.can_run()) {
      std::printf("%10s  %s: %s\n", "refuses", context.instance.c_str(), candidate.refusal.c_str());
      continue;
    }
    const double time = milliseconds_per_call([&] { qk::run(args, context); }, context);
    std::printf("%7.3f ms  %s\n", time, context.instance.c_str());
    if (time < best_time) {
      best_time = time;
      fastest = candidate.instance;
    }
  }
  return fastest;
}

qk::Operand to_fp8(const HostTensor& x, DeviceMemory& memory) {
  const qk::Dims block{1, qk::attention_scale_block, 1, 0};
  const qk::Operand x8{.values = memory.allocate(qk::DType::e4m3, x.shape),
                       .scales = memory.allocate(qk::DType::fp32, qk::scales_shape(x.shape, block)),
                       .block = block};
  const qk::QuantizeArgs args{.input = memory.upload<float>(x), .output = x8};
  qk::quantize(args, memory.context_for(args));
  return x8;
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options(argc, argv, "Finds the fastest BLOCKSCALE instance.");
  const Recording input = load_recording(options);
  print_problem(input, options);

  DeviceMemory memory(options.device);
  const qk::AttentionArgs args{.q = to_fp8(input.q, memory),
                               .k = to_fp8(input.k, memory),
                               .v = to_fp8(input.v, memory),
                               .out = memory.allocate(qk::DType::fp32, input.out_shape()),
                               .causal = input.causal,
                               .softmax_scale = input.softmax_scale};
  qk::Context context = memory.context_for(args);
  const std::string unpinned(qk::plan(args, context).instance);

  // From here on, calls with this context run that instance. Names hold within one build.
  context.instance = fastest_instance(args, context);
  qk::attention(args, context);

  const double error = Reference(input).relative_error(memory.download(args.out.values));
  std::printf("\ndefault: %s\npinned:  %s, error %.2e\n", unpinned.c_str(),
              context.instance.c_str(), error);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
