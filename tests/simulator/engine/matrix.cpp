#include "engine/matrix.hpp"

#include <cmath>
#include <cstring>
#include <type_traits>

namespace simulator {
namespace {

/// Where a lane's element lies along the axis that the lanes share.
[[gnu::always_inline]] constexpr unsigned position(const Shape& shape, unsigned run, unsigned lane,
                                                   unsigned element) {
  const unsigned groups = shape.lanes / shape.size;
  return (element / run * groups + lane / shape.size) * run + element % run;
}

template <Shape shape>
constexpr bool repeats_operands = shape.operand_run == shape.depth;
template <Shape shape>
constexpr int operand_lanes = repeats_operands<shape> ? shape.size : shape.lanes;
template <Shape shape>
constexpr int operand_elements = shape.size * shape.depth / operand_lanes<shape>;

const MatrixOperands& operands_of(WaveOperands wave, int lane) {
  return *static_cast<const MatrixOperands*>(wave[lane]);
}

using Side = const void* MatrixOperands::*;

/// Collects A or B, with the depth along each row.
template <Shape shape, class Stored, class Real, class Widen>
void collect(WaveOperands wave, Side side, Real (&rows)[shape.size][shape.depth], Widen widen) {
  for (int lane = 0; lane < operand_lanes<shape>; ++lane) {
    Stored own[operand_elements<shape>];
    std::memcpy(own, operands_of(wave, lane).*side, sizeof(own));
    if constexpr (repeats_operands<shape>) {
      // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it is the bits that must agree.
      if (std::memcmp(own, operands_of(wave, lane + shape.size).*side, sizeof(own)) != 0) {
        fault("lanes 16 to 31 must repeat the WMMA operands of lanes 0 to 15");
      }
    }
    for (int element = 0; element < operand_elements<shape>; element += shape.operand_run) {
      Vector<Stored, shape.operand_run> run;
      std::memcpy(&run, &own[element], sizeof(run));
      const Vector<Real, shape.operand_run> values = widen(run);
      std::memcpy(&rows[lane % shape.size][position(shape, shape.operand_run, lane, element)],
                  &values, sizeof(values));
    }
  }
}

template <Shape shape>
void collect(WaveOperands wave, Side side, Format format, float (&rows)[shape.size][shape.depth]) {
  using Floats = Vector<float, shape.operand_run>;
  using Words = Vector<std::uint32_t, shape.operand_run>;
  const bool flushes = chip().flushes_halves;
  const auto flushed = [flushes](Floats values, float smallest_normal) {
    if (!flushes) return values;
    return __builtin_elementwise_abs(values) < smallest_normal ? Floats{} : values;
  };
  if (format == Format::f16) {
    collect<shape, _Float16>(wave, side, rows, [&](auto run) {
      return flushed(__builtin_convertvector(run, Floats), 0x1p-14F);
    });
  } else if (format == Format::bf16) {
    collect<shape, std::uint16_t>(wave, side, rows, [&](auto run) {
      const Words bits = __builtin_convertvector(run, Words) << 16U;
      return flushed(__builtin_bit_cast(Floats, bits), 0x1p-126F);
    });
  } else if (format == Format::f32 || format == Format::xf32) {
    const std::uint32_t kept = format == Format::f32 ? ~0U : ~0U << 13U;
    collect<shape, std::uint32_t>(wave, side, rows, [=](Words run) {
      const Words bits = run & kept;
      return __builtin_bit_cast(Floats, bits);
    });
  } else {
    collect<shape, std::uint8_t>(wave, side, rows, [table = code_values(format)](auto run) {
      Floats values;
#pragma unroll
      for (int i = 0; i < shape.operand_run; ++i) values[i] = table[run[i]];
      return values;
    });
  }
}

template <Shape shape>
void collect(WaveOperands wave, Side side, Format /*f64*/,
             double (&rows)[shape.size][shape.depth]) {
  collect<shape, double>(wave, side, rows, [](auto run) { return run; });
}

template <Shape shape, class Sum, class Real>
void add_to_sums(WaveOperands wave, const Real (&columns)[shape.size][shape.size]) {
  for (int lane = 0; lane < shape.lanes; ++lane) {
    Sum sums[shape.size * shape.size / shape.lanes];
    std::memcpy(sums, operands_of(wave, lane).sums, sizeof(sums));
#pragma unroll
    for (int element = 0; element < shape.size * shape.size / shape.lanes; ++element) {
      const Real term = columns[lane % shape.size][position(shape, shape.sum_run, lane, element)];
      // One instruction's sum of 8-bit products is exact in fp32, and the total wraps.
      sums[element] += static_cast<std::conditional_t<std::is_integral_v<Sum>, int, Real>>(term);
    }
    std::memcpy(operands_of(wave, lane).sums, sums, sizeof(sums));
  }
}

void require_whole_wave(WaveOperands wave, int lanes) {
  if (chip().wave_size != lanes) fault("the matrix instruction is for another wave size");
  for (int lane = 0; lane < lanes; ++lane) {
    if (wave[lane] == nullptr) fault("a matrix instruction needs every lane of the wave");
  }
}

constexpr int mx_block = 32;

/// Unlike FP8's, a lane's 4-bit elements are one whole block, with the low nibbles first.
template <Shape shape>
void collect_f8f6f4(WaveOperands wave, Side side, Format format,
                    float (&rows)[shape.size][shape.depth]) {
  if (format != Format::fp4) return collect<shape>(wave, side, format, rows);
  for (int lane = 0; lane < shape.lanes; ++lane) {
    const auto* bytes = static_cast<const std::uint8_t*>(operands_of(wave, lane).*side);
    for (int element = 0; element < mx_block; ++element) {
      rows[lane % shape.size][position(shape, mx_block, lane, element)] =
          fp4_value(bytes[element / 2] >> element % 2 * 4);
    }
  }
}

double e8m0_value(std::uint8_t code) { return code == 255 ? NAN : std::ldexp(1.0, code - 127); }

}  // namespace

template <Shape shape>
void multiply(WaveOperands wave) {
  using Real = std::conditional_t<shape.lanes == 64 && shape.sum_run == 1, double, float>;
  using Column = Vector<Real, shape.size>;
  require_whole_wave(wave, shape.lanes);

  const MatrixOperands& first = operands_of(wave, 0);
  Real a[shape.size][shape.depth];
  Real b[shape.size][shape.depth];
  collect<shape>(wave, &MatrixOperands::a, first.a_format, a);
  collect<shape>(wave, &MatrixOperands::b, first.b_format, b);

  Column a_columns[shape.depth];
  for (int k = 0; k < shape.depth; ++k) {
#pragma unroll
    for (int row = 0; row < shape.size; ++row) a_columns[k][row] = a[row][k];
  }
  constexpr int together = 64 / shape.size;  // Fills the host's vector registers.
  Real product[shape.size][shape.size];
  for (int column = 0; column < shape.size; column += together) {
    Column sums[together] = {};
    for (int k = 0; k < shape.depth; ++k) {
#pragma unroll
      for (int i = 0; i < together; ++i) sums[i] += a_columns[k] * b[column + i][k];
    }
    std::memcpy(product[column], sums, sizeof(sums));
  }

  if (first.a_format == Format::i8 || first.a_format == Format::u8) {
    add_to_sums<shape, std::uint32_t>(wave, product);
  } else {
    add_to_sums<shape, Real>(wave, product);
  }
}

template <Shape shape>
void multiply_scaled(WaveOperands wave) {
  require_whole_wave(wave, shape.lanes);
  float a[shape.size][shape.depth];
  float b[shape.size][shape.depth];
  collect_f8f6f4<shape>(wave, &MatrixOperands::a, operands_of(wave, 0).a_format, a);
  collect_f8f6f4<shape>(wave, &MatrixOperands::b, operands_of(wave, 0).b_format, b);
  double a_scales[shape.lanes];
  double b_scales[shape.lanes];
  for (int lane = 0; lane < shape.lanes; ++lane) {
    a_scales[lane] = e8m0_value(operands_of(wave, lane).a_scale);
    b_scales[lane] = e8m0_value(operands_of(wave, lane).b_scale);
  }

  // The hardware adds the scales' exponents, so neither overflows alone.
  double product[shape.size][shape.size] = {};
  for (int block = 0; block < shape.depth / mx_block; ++block) {
    for (int column = 0; column < shape.size; ++column) {
      for (int row = 0; row < shape.size; ++row) {
        float sum = 0;
#pragma clang loop vectorize(enable)
        for (int k = block * mx_block; k < (block + 1) * mx_block; ++k) {
          sum += a[row][k] * b[column][k];
        }
        product[column][row] +=
            sum * a_scales[block * shape.size + row] * b_scales[block * shape.size + column];
      }
    }
  }
  add_to_sums<shape, float>(wave, product);
}

template void multiply_scaled<mfma(16, 128)>(WaveOperands);
template void multiply_scaled<mfma(32, 64)>(WaveOperands);

template void multiply<mfma(16, 4)>(WaveOperands);
template void multiply<mfma(16, 8)>(WaveOperands);
template void multiply<mfma(16, 16)>(WaveOperands);
template void multiply<mfma(16, 32)>(WaveOperands);
template void multiply<mfma(16, 64)>(WaveOperands);
template void multiply<mfma(16, 128)>(WaveOperands);
template void multiply<mfma(32, 2)>(WaveOperands);
template void multiply<mfma(32, 4)>(WaveOperands);
template void multiply<mfma(32, 8)>(WaveOperands);
template void multiply<mfma(32, 16)>(WaveOperands);
template void multiply<mfma(32, 32)>(WaveOperands);
template void multiply<mfma(32, 64)>(WaveOperands);
template void multiply<mfma_f64>(WaveOperands);
template void multiply<wmma_gfx11>(WaveOperands);
template void multiply<wmma_gfx12_halves>(WaveOperands);
template void multiply<wmma_gfx12_bytes>(WaveOperands);

}  // namespace simulator
