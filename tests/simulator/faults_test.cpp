// Each kind of mistake in a kernel that the simulator promises to show.
#include <gmock/gmock-matchers.h>
#include <gtest/gtest.h>

#include <atomic>

#include "run_on.hpp"

namespace quantkernels::gpu {
namespace {

using namespace simulator;
using testing::HasSubstr;

/// How many of three blocks see a wrong value when one thread reads what another wrote to LDS.
int stale_blocks(unsigned writer, unsigned reader, bool has_barrier) {
  std::atomic<int> stale{0};
  run_on("gfx942", {.count = 3, .threads = 256}, [&] {
    __shared__ int message;
    if (thread_id() == writer) message = 7;
    if (has_barrier) __builtin_amdgcn_s_barrier();
    if (thread_id() == reader && message != 7) ++stale;
  });
  return stale;
}

TEST(Races, ShowWhicheverThreadWrites) {
  for (const auto& [writer, reader] : {std::pair{0, 200}, {200, 0}, {64, 128}, {1, 2}, {2, 1}}) {
    EXPECT_GT(stale_blocks(writer, reader, false), 0) << writer << " to " << reader;
    EXPECT_EQ(stale_blocks(writer, reader, true), 0) << writer << " to " << reader;
  }
}

TEST(Barriers, DoNotWaitForWavesThatHaveEnded) {
  int passed = 0;
  const std::string error = run_on("gfx1100", {.threads = 100}, [&] {
    if (thread_id() < 64) return;
    __builtin_amdgcn_s_barrier();
    ++passed;
  });
  EXPECT_EQ(error, "");
  EXPECT_EQ(passed, 36);
}

TEST(Lds, StartsAsPoisonInEveryBlock) {
  std::atomic<int> poisoned{0};
  run_on("gfx942", {.count = 50, .threads = 1, .dynamic_lds_bytes = 16}, [&] {
    __shared__ int fixed;
    if (fixed == -1 && dynamic_shared[15] == 0xFF) ++poisoned;
    fixed = dynamic_shared[15] = 0;
  });
  EXPECT_EQ(poisoned, 50);
}

TEST(Lds, HasTheTargetsCapacity) {
  const auto uses_a_kibibyte = [] {
    __shared__ volatile char fixed[1024];
    fixed[0] = 0;
  };
  EXPECT_EQ(run_on("gfx942", {.dynamic_lds_bytes = 63 << 10}, uses_a_kibibyte), "");
  EXPECT_THAT(run_on("gfx942", {.dynamic_lds_bytes = 64 << 10}, uses_a_kibibyte),
              HasSubstr("do not fit"));
  EXPECT_THAT(run_on("gfx942", {.dynamic_lds_bytes = 65 << 10}, [] {}), HasSubstr("cannot launch"));
  EXPECT_EQ(run_on("gfx950", {.dynamic_lds_bytes = 159 << 10}, uses_a_kibibyte), "");
}

TEST(Waves, MustReachAMatrixInstructionTogether) {
  const auto multiply = [] { __builtin_amdgcn_mfma_f32_16x16x4f32(1, 1, {}, 0, 0, 0); };
  EXPECT_THAT(run_on("gfx942", {},
                     [&] {
                       if (lane_id() != 5) multiply();
                     }),
              HasSubstr("needs every lane"));
  EXPECT_THAT(run_on("gfx942", {},
                     [&] {
                       if (lane_id() == 5) __builtin_amdgcn_wave_barrier();
                       multiply();
                     }),
              HasSubstr("different instructions"));
  EXPECT_THAT(run_on("gfx1100", {}, multiply), HasSubstr("another wave size"));
}

TEST(Waves, MustRepeatGfx11sOperands) {
  const std::string error = run_on("gfx1100", {}, [] {
    __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(static_cast<short>(lane_id()), {}, {});
  });
  EXPECT_THAT(error, HasSubstr("must repeat"));
}

class StrayAccessDeathTest : public testing::Test {
 protected:
  // The other style forks a process that has threads.
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static void touch(std::size_t bytes, std::ptrdiff_t offset) {
    void* memory = nullptr;
    hipMalloc(&memory, bytes);
    run_on("gfx942", {}, [&] {
      if (thread_id() == 9) static_cast<volatile char*>(memory)[offset] = 0;
    });
    hipFree(memory);
  }
};

TEST_F(StrayAccessDeathTest, OfGlobalMemory) {
  touch(1000, 999);
  EXPECT_DEATH(touch(1024, 1024), "thread 9 made an out-of-bounds|AddressSanitizer");
  EXPECT_DEATH(touch(4096, -1), "thread 9 made an out-of-bounds|AddressSanitizer");
  EXPECT_DEATH(touch(1000, 1000), "written past its end|AddressSanitizer");
}

TEST_F(StrayAccessDeathTest, OfLds) {
  const auto overrun = [] { static_cast<volatile unsigned char*>(dynamic_shared)[1024] = 0; };
  EXPECT_DEATH(run_on("gfx942", {.dynamic_lds_bytes = 1024}, overrun),
               "out-of-bounds|AddressSanitizer");
}

}  // namespace
}  // namespace quantkernels::gpu
