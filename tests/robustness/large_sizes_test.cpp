// Every operation at its stated limits, and far past the benchmarks' lengths.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "robustness/call.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

/// One size of one operation.
struct Length {
  std::string_view operation;
  std::int64_t Sizes::* size;
  std::int64_t value;

  /// Draws a plain call that is small along its other axes, for each of the device's instances.
  void for_each_call(Arena& arena, std::int64_t length,
                     const std::function<bool(Call&)>& body) const {
    const Operation& found = operation_named(operation);
    Sizes sizes{.rows = 4, .keys = 4, .width = 16};
    sizes.*size = length;
    for (const Instance& instance : instances_on(arena.context().device, found)) {
      SCOPED_TRACE(instance.name + " at " + std::to_string(length));
      Random random(1);
      Call call(found, instance, sizes, Features::none, random, arena);
      if (!body(call)) return;
    }
  }
};

class LargeSizes : public DeviceTest {};

// The arena has no room for these tensors, so a refusal cannot have waited for any work on them.
TEST_P(LargeSizes, StatedLimitsAreTakenAndOneMoreIsRefusedAtOnce) {
  Arena arena(context(), 16);
  for (const Length& limit : {Length{"attention", &Sizes::batch, 1 << 29},
                              {"attention", &Sizes::rows, 1 << 29},
                              {"attention", &Sizes::keys, 1 << 29},
                              {"attention", &Sizes::heads, 1 << 29},
                              {"attention", &Sizes::width, 512},
                              {"gemm", &Sizes::batch, 1 << 30},
                              {"gemm", &Sizes::rows, 1 << 30},
                              {"gemm", &Sizes::keys, 1 << 30},
                              {"gemm", &Sizes::width, 1 << 30},
                              {"norm", &Sizes::width, 1 << 20},
                              {"norm_backward", &Sizes::width, 1 << 20},
                              {"append_kv", &Sizes::width, 576},
                              {"quantize_heads", &Sizes::width, 576},
                              {"merge_attention", &Sizes::width, 512},
                              {"route", &Sizes::width, 1024},
                              {"moe", &Sizes::batch, 1024},
                              {"moe", &Sizes::rows, 1 << 30},
                              {"moe", &Sizes::keys, 1 << 20},
                              {"moe", &Sizes::width, 1 << 20}}) {
    limit.for_each_call(arena, limit.value, [&](Call& call) {
      const bool has_lower_limit = call.type("a") == DType::int8 && limit.size == &Sizes::width;
      const qk_status status = call.prepare();
      EXPECT_TRUE(status == QK_OK || status == QK_NOT_BUILT || has_lower_limit) << qk_last_error();
      return !HasFailure();
    });
    limit.for_each_call(arena, limit.value + 1, [&](Call& call) {
      // An odd K is refused for a 4-bit b at any size.
      if (is_four_bit(call.type("b")) && limit.size == &Sizes::width) return true;
      EXPECT_EQ(call.run(), QK_UNSUPPORTED);
      EXPECT_NE(std::strstr(qk_last_error(), std::to_string(limit.value).c_str()), nullptr)
          << qk_last_error();
      return !HasFailure();
    });
  }
}

// The longest that benchmarks/ times.
constexpr std::array benchmark_lengths{Length{"attention", &Sizes::rows, 32768},
                                       Length{"attention", &Sizes::keys, 131072},
                                       Length{"gemm", &Sizes::rows, 32768},
                                       Length{"gemm", &Sizes::keys, 32768},
                                       Length{"gemm", &Sizes::width, 32768},
                                       Length{"norm", &Sizes::rows, 32768},
                                       Length{"norm", &Sizes::width, 32768},
                                       Length{"norm_backward", &Sizes::rows, 32768},
                                       Length{"norm_backward", &Sizes::width, 32768},
                                       Length{"quantize", &Sizes::rows, 32768},
                                       Length{"dequantize", &Sizes::rows, 32768},
                                       Length{"quant_max", &Sizes::rows, 32768},
                                       Length{"quantize_heads", &Sizes::rows, 32768},
                                       Length{"append_kv", &Sizes::rows, 32768},
                                       Length{"merge_attention", &Sizes::rows, 32768},
                                       Length{"moe", &Sizes::rows, 32768},
                                       Length{"attention_backward", &Sizes::rows, 32768}};

TEST_P(LargeSizes, WorkspaceStaysProportionalAtTenTimesTheBenchmarkLengths) {
  Arena arena(context(), 16);
  for (const Length& length : benchmark_lengths) {
    const auto workspace_at = [&](std::int64_t value) {
      std::size_t most = 0;
      length.for_each_call(arena, value, [&](Call& call) {
        qk_plan found{};
        if (call.plan(found) == QK_OK) most = std::max(most, found.max_workspace_bytes);
        return true;
      });
      return most;
    };
    EXPECT_LE(workspace_at(10 * length.value), 10 * workspace_at(length.value)) << length.operation;
  }
}

/// While it lives, the process cannot take more than that much more memory.
class MemoryCap {
 public:
  explicit MemoryCap(std::size_t bytes) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &before_);
    const rlimit cap{pages * sysconf(_SC_PAGESIZE) + bytes, before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_AS, &cap), 0);
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

TEST_P(LargeSizes, HostMemoryStaysProportionalAtTenTimesTheBenchmarkLengths) {
  if (device().kind == DeviceKind::gpu) skip("a GPU's only scratch is the workspace");
  Arena arena({.threads = 1}, 1 << 28);
  const auto run_capped = [&](Call& call) {
    if (const qk_status status = call.prepare(); status != QK_OK) {
      EXPECT_TRUE(status == QK_NOT_BUILT || call.type("a") == DType::int8) << qk_last_error();
      return true;
    }
    arena.upload();
    const MemoryCap cap(arena.image().size() + (4 << 20));
    EXPECT_EQ(call.run(), QK_OK) << qk_last_error();
    return false;
  };
  for (const Length& length : benchmark_lengths) {
    length.for_each_call(arena, 10 * length.value, run_capped);
  }
  // Long in both queries and keys, where a matrix of logits would take 400 GB.
  Random random(1);
  const Operation& attention = operation_named("attention");
  for (const Instance& instance : instances_on(device(), attention)) {
    Call call(attention, instance, {.rows = 327680, .keys = 327680, .width = 16}, Features::none,
              random, arena);
    call.args.attention.has_window = 1;
    if (!run_capped(call)) break;
  }
}

QK_TEST_EVERY_DEVICE(LargeSizes);

}  // namespace
}  // namespace quantkernels::test
