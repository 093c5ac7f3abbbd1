// All 2^32 fp32 patterns through quant_max on the CPU and the GPU, against the scalar formats.
// It takes about ten minutes of one core, so it runs only with --gtest_also_run_disabled_tests.
#include <algorithm>
#include <bit>
#include <cstring>
#include <thread>

#include "quantize/harness.hpp"
#include "quantkernels/device.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::test {
namespace {

constexpr std::int64_t chunk = 1 << 26;

template <class Body>
void on_all_threads(const Body& body) {
  const std::int64_t count = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::int64_t part = 0; part < count; ++part) {
    threads.emplace_back(body, chunk * part / count, chunk * (part + 1) / count);
  }
}

struct Definition {
  DType format;
  Rounding rounding;
  void (*cast)(const float* values, std::uint8_t* codes);
};

template <auto cast>
void cast_chunk(const float* values, std::uint8_t* codes) {
  on_all_threads([=](std::int64_t first, std::int64_t end) {
    for (std::int64_t at = first; at < end; ++at)
      codes[at] = std::bit_cast<std::uint8_t>(cast(values[at]));
  });
}

template <class Format>
constexpr Definition by_default{dtype_of<Format>, Rounding::by_format,
                                cast_chunk<round_to<Format>>};

/// One chunk's tensors on a device.
struct Chunk {
  explicit Chunk(Device on) : input(on, 4 * chunk), codes(on, chunk), scalars(on, 8) {
    const float one = 1;
    copy(scalars.data(), &one, sizeof(one), {.device = on});
  }

  QuantMaxArgs args(const Definition& definition) const {
    const auto* const floats = static_cast<const float*>(scalars.data());
    return {.input = {input.data(), DType::fp32, {chunk}},
            .multiplier = {floats, {1}},
            .output = {codes.data(), definition.format, {chunk}},
            .amax = {floats + 1, {1}},
            .rounding = definition.rounding};
  }

  Buffer input;
  Buffer codes;
  Buffer scalars;
};

class EveryFp32 : public DeviceTest {};

TEST_P(EveryFp32, DISABLED_MatchesTheScalarDefinition) {
  std::vector<Definition> definitions{
      by_default<E4M3>,
      by_default<E5M2>,
      by_default<E4M3Fnuz>,
      by_default<E5M2Fnuz>,
      by_default<std::int8_t>,
      by_default<HiF8>,
      {DType::hif8, Rounding::hybrid, cast_chunk<HiF8::from_hybrid>}};
  std::erase_if(definitions, [](const Definition& of) { return !is_enabled(of.format); });
  if (definitions.empty()) skip("DTYPES has no 8-bit type");

  const Chunk tensors(device());
  std::vector<float> values(chunk);
  std::vector<std::uint8_t> want(chunk);
  std::vector<std::uint8_t> got(chunk);
  for (std::int64_t start = 0; start < std::int64_t{1} << 32; start += chunk) {
    on_all_threads([&](std::int64_t first, std::int64_t end) {
      for (std::int64_t at = first; at < end; ++at)
        values[at] = std::bit_cast<float>(static_cast<std::uint32_t>(start + at));
    });
    copy(tensors.input.data(), values.data(), 4 * chunk, context());
    for (const Definition& definition : definitions) {
      definition.cast(values.data(), want.data());
      const QuantMaxArgs args = tensors.args(definition);
      skip_if_left_out(plan(args, context()), {});
      for (const Candidate& candidate : instances(args, context())) {
        // A GPU's kernels share one encoder, so the default stands for them all.
        if (device().kind == DeviceKind::gpu &&
            candidate.instance != plan(args, context()).instance)
          continue;
        quant_max(args, {.device = device(), .instance = std::string(candidate.instance)});
        copy(got.data(), tensors.codes.data(), chunk, context());
        if (got == want) continue;
        const std::int64_t at = std::ranges::mismatch(got, want).in1 - got.begin();
        FAIL() << candidate.instance << " casts the bits " << std::hex << start + at << " to "
               << int{got[at]} << ", not " << int{want[at]};
      }
    }
  }
}

QK_TEST_EVERY_DEVICE(EveryFp32);

}  // namespace
}  // namespace quantkernels::test
