#include "reference/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "quantkernels/formats.hpp"

namespace quantkernels::reference {
namespace {

constexpr std::int64_t chunk_size = 256;
constexpr std::size_t normal_count = 1 << 16;
constexpr float largest_normal = 4.5F;

/// Drawing from a table is many times quicker than a logarithm and a cosine for each value.
std::vector<float> draw_normals() {
  Random random(0);
  std::vector<float> normals;
  while (normals.size() < normal_count) {
    const double radius = std::sqrt(-2 * std::log(1 - random.fraction()));
    const double normal = radius * std::cos(2 * std::numbers::pi * random.fraction());
    normals.push_back(static_cast<float>(normal));
    normals.push_back(static_cast<float>(-normal));
  }
  return normals;
}

/// Fills in the scales, and returns what each block's draws are multiplied by to be stored.
std::vector<float> draw_scales(HostTensor& scales, DType dtype, Random& random,
                               const Distribution& of) {
  const float largest = std::abs(of.mean) + largest_normal * of.spread;
  const float largest_stored = largest_value(dtype) > 0 ? largest_value(dtype) : E4M3::largest;
  const double tight_scale = largest > 0 ? largest / largest_stored : 1;
  std::vector<float> gains;
  for (std::int64_t index = 0; index < scales.size(); ++index) {
    const double scale = tight_scale * std::exp2(of.headroom_octaves * random.fraction());
    const double size = std::exp2(of.size_octaves * (2 * random.fraction() - 1));
    scales.set(index, static_cast<float>(scale * size));
    gains.push_back(static_cast<float>(1 / scale));
  }
  return gains;
}

}  // namespace

HostTensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed,
                         const Distribution& distribution) {
  return random_operand(dtype, shape, {}, seed, distribution).values;
}

HostOperand random_operand(DType dtype, const Dims& shape, const Dims& block, std::uint64_t seed,
                           const Distribution& distribution) {
  static const std::vector<float> normals = draw_normals();
  Random random(seed);
  const std::uint64_t values_seed = random.bits();
  const bool is_scaled = block.size() != 0;
  HostOperand operand{.values = {dtype, shape}, .block = block};
  if (is_scaled) operand.scales = {DType::fp32, scales_shape(shape, block)};
  const std::vector<float> gains = draw_scales(operand.scales, dtype, random, distribution);

  const std::int64_t size = operand.values.size();
  if (size == 0) return operand;
  const std::int64_t width = shape.size() == 0 ? 1 : shape[shape.size() - 1];
  const std::int64_t last_block = is_scaled ? block[block.size() - 1] : 0;
  const std::int64_t block_width = last_block == 0 ? width : last_block;

#pragma omp parallel for if (size > 1 << 16)
  for (std::int64_t row = 0; row < size / width; ++row) {
    Random draws(Random(values_seed + row).bits());
    std::array<float, chunk_size> storage{};
    for (std::int64_t column = 0; column < width;) {
      const std::int64_t count =
          std::min({chunk_size, block_width - column % block_width, width - column});
      const std::int64_t first = row * width + column;
      const float gain = is_scaled ? gains[operand.scale_index(first)] : 1;
      const std::span chunk(storage.data(), count);
      for (float& value : chunk) {
        const float normal = normals[draws.bits() % normal_count];
        value = (distribution.mean + distribution.spread * normal) * gain;
      }
      operand.values.write(first, chunk);
      column += count;
    }
  }
  return operand;
}

}  // namespace quantkernels::reference
