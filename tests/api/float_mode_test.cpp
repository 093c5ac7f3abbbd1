// The CPU's results do not depend on the floating-point mode of the threads that compute them.
#include <cfenv>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "quantkernels/quantkernels.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

constexpr std::int64_t rows = 512;
constexpr std::int64_t width = 256;

void flush_to_zero_and_round_down() {
  std::fesetround(FE_DOWNWARD);
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | 0x8040U);  // FTZ and DAZ
#endif
}

/// The bits of a cast, its inverse, a norm and a product, on rows of which half are subnormal.
std::vector<std::uint32_t> results_for(const std::vector<float>& x, int threads) {
  std::vector<std::uint32_t> words(3 * rows * width + rows * rows);
  const auto part = [&](int index, std::int64_t columns) {
    return Tensor(&words[index * rows * width], DType::fp32, {rows, columns});
  };
  const Tensor input(x.data(), {rows, width});
  const Operand x8{.values = {words.data(), DType::e4m3, {rows, width}},
                   .scales = {&words[rows * width / 4], DType::fp32, {rows, 1}},
                   .block = {1, 0}};
  const auto run_if_built = [&](const auto& args) {
    if (plan(args).status != Status::not_built) run(args, {.threads = threads});
  };
  run_if_built(QuantizeArgs{.input = input, .output = x8});
  run_if_built(DequantizeArgs{.input = x8, .output = part(1, width)});
  run_if_built(NormArgs{.input = input, .output = {part(2, width)}});
  run_if_built(GemmArgs{.a = x8, .b = x8, .out = {part(3, rows)}});
  return words;
}

TEST(FloatMode, DoesNotChangeTheResultsAndIsRestored) {
  std::vector<float> x(rows * width);
  for (std::size_t index = 0; index < x.size(); ++index) {
    x[index] = static_cast<float>(index % 251) / 7 * (index / width % 2 == 0 ? 1 : 0x1p-132F);
  }
  const std::vector<std::uint32_t> usual = results_for(x, 1);
  if (usual == std::vector<std::uint32_t>(usual.size())) skip("this build has none of these calls");
  for (const int threads : {1, 3}) {
    // OpenMP makes a new thread a team of its own, which inherits its mode.
    std::thread([&] {
      flush_to_zero_and_round_down();
      EXPECT_TRUE(results_for(x, threads) == usual) << threads << " threads";
      EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
    }).join();
  }
}

}  // namespace
}  // namespace quantkernels::test
