// The host's time for one call from C++, on problems so small that it never waits for a GPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>
#include <vector>

#include "empty_kernel.hpp"
#include "quantkernels/quantkernels.hpp"

namespace qk = quantkernels;

namespace {

constexpr int rounds = 101;
constexpr int calls_per_round = 100;  // Far fewer than would fill a stream's queue.

class Stopwatch {
 public:
  explicit Stopwatch(qk::Device device) : context_{.device = device, .threads = 1} {
#ifdef QK_EMPTY_KERNEL_TARGET
    if (device.kind == qk::DeviceKind::gpu && device.index == 0 &&
        qk::device_info(device).target == QK_EMPTY_KERNEL_TARGET) {
      empty_launch_ = microseconds(launch_empty_kernel);
      std::printf("Launching an empty kernel takes %.2f us.\n", *empty_launch_);
    }
#endif
    std::printf("%-28s %8s %8s%s\n", "Median, us", "plan", "call",
                empty_launch_ ? "  call less an empty launch" : "");
  }

  qk::Tensor zeros(qk::DType dtype, const qk::Dims& shape) {
    const std::vector<char> host(shape.product() * qk::size_of(dtype));
    const qk::Buffer& buffer = buffers_.emplace_back(context_.device, host.size());
    qk::copy(buffer.data(), host.data(), host.size(), context_);
    return {buffer.data(), dtype, shape};
  }

  qk::Operand e4m3(const qk::Dims& shape, const qk::Dims& block) {
    return {.values = zeros(qk::DType::e4m3, shape),
            .scales = zeros(qk::DType::fp32, qk::scales_shape(shape, block)),
            .block = block};
  }

  template <class Args>
  void report(const char* name, const Args& args) const {
    if (const qk::Plan plan = qk::plan(args, context_); !plan) {
      std::printf("%-28s %s\n", name, plan.refusal.c_str());
      return;
    }
    const double plan = microseconds([&] { qk::plan(args, context_); });
    const double call = microseconds([&] { qk::run(args, context_); });
    std::printf("%-28s %8.2f %8.2f", name, plan, call);
    if (empty_launch_) std::printf(" %8.2f", call - *empty_launch_);
    std::printf("\n");
  }

 private:
  template <class Function>
  double microseconds(const Function& function) const {
    std::vector<double> times;
    for (int round = 0; round < rounds; ++round) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls_per_round; ++call) function();
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      times.push_back(time.count() / calls_per_round);
      qk::synchronize(context_);
    }
    std::ranges::sort(times);
    return times[rounds / 2];
  }

  qk::Context context_;
  std::vector<qk::Buffer> buffers_;
  std::optional<double> empty_launch_;
};

void report_all(Stopwatch& watch) {
  using qk::DType;
  const qk::Dims rows{2, 256};
  const qk::Tensor x = watch.zeros(DType::bf16, rows);
  const qk::Operand blocks = watch.e4m3(rows, {1, 128});
  watch.report("quantize, 1x128", qk::QuantizeArgs{.input = x, .output = blocks});
  watch.report("dequantize, 1x128", qk::DequantizeArgs{.input = blocks, .output = x});
  watch.report("quant_max", qk::QuantMaxArgs{.input = x,
                                             .multiplier = watch.zeros(DType::fp32, {}),
                                             .output = blocks.values,
                                             .amax = watch.zeros(DType::fp32, {})});
  watch.report("update_multipliers",
               qk::UpdateMultipliersArgs{.history = watch.zeros(DType::fp32, {4, 16}),
                                         .multipliers = watch.zeros(DType::fp32, {4}),
                                         .dtype = DType::e4m3});
  watch.report("norm, RMS", qk::NormArgs{.kind = qk::NormKind::rms,
                                         .input = x,
                                         .output = watch.zeros(DType::bf16, rows)});

  const qk::Dims heads{1, 2, 2, 128};
  const qk::Tensor out = watch.zeros(DType::bf16, heads);
  const qk::Tensor wide = watch.zeros(DType::bf16, heads);
  const qk::Operand scaled = watch.e4m3(heads, {1, 128, 1, 0});
  watch.report("attention, bf16", qk::AttentionArgs{.q = wide, .k = wide, .v = wide, .out = out});
  watch.report("attention, blockscale",
               qk::AttentionArgs{.q = scaled, .k = scaled, .v = scaled, .out = out});
  watch.report("gemm, block scales", qk::GemmArgs{.a = blocks,
                                                  .b = watch.e4m3({128, 256}, {128, 128}),
                                                  .out = watch.zeros(DType::bf16, {2, 128})});
}

}  // namespace

int main() {
  try {
    const qk::Device device = qk::best_device();
    const std::string_view name = qk::device_info(device).name;
    std::printf("%.*s%s\n", static_cast<int>(name.size()), name.data(),
                device.kind == qk::DeviceKind::cpu ? ": a call includes its kernel." : "");
    Stopwatch watch(device);
    report_all(watch);
  } catch (const qk::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
