#include "reference/trial.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "reference/casts.hpp"
#include "reference/excess_error.hpp"
#include "reference/random.hpp"

namespace quantkernels::reference {
namespace {

const Cast& cast_to(DType codes) {
  static const std::map<DType, Cast> casts{{DType::e4m3, Cast(DType::e4m3)},
                                           {DType::e4m3fnuz, Cast(DType::e4m3fnuz)},
                                           {DType::int8, Cast(DType::int8)}};
  return casts.at(codes);
}

/// Whether `got` is what some number from `low` to `high` rounds to.
bool is_rounding(double got, double low, double high, DType dtype) {
  if (size_of(dtype) == 1) {
    const auto rounded = [&](double value) {
      return code_value(dtype, cast_to(dtype)(static_cast<float>(value)));
    };
    return got >= rounded(low) && got <= rounded(high);
  }
  const double rounding = half_step(dtype, got);
  return std::isfinite(got) && got >= low - rounding && got <= high + rounding;
}

std::string difference(const std::string& name, double got, double want) {
  std::ostringstream text;
  text.precision(9);
  text << name << " is " << got << ", but should be " << want;
  return text.str();
}

}  // namespace

void TrialTensor::draw_normal(std::uint64_t seed, float mean) {
  if (is_present()) contents = random_tensor(dtype, shape, seed, {.mean = mean});
}

void TrialTensor::draw_between(std::uint64_t seed, double least, double most) {
  if (!is_present()) return;
  contents = {dtype, shape};
  Random random(seed);
  for (std::int64_t index = 0; index < contents.size(); ++index) {
    contents.set(index, static_cast<float>(least + (most - least) * random.fraction()));
  }
}

void TrialTensor::set_indices(const std::vector<std::int64_t>& indices) {
  if (!is_present()) return;
  contents = {dtype, shape};
  for (std::int64_t at = 0; at < std::ssize(indices); ++at) contents.set_integer(at, indices[at]);
}

void TrialTensor::poison() {
  if (!is_present()) return;
  contents = {dtype, shape};
  std::ranges::fill(contents.bytes(), std::byte{0xFF});
}

TrialOperand::TrialOperand(DType dtype, const Dims& shape, const Dims& scale_block)
    : values{dtype, shape} {
  if (size_of(dtype) != 1 || scale_block.size() == 0) return;
  scales = {DType::fp32, scales_shape(shape, scale_block)};
  block = scale_block;
}

Operand TrialOperand::place(const Placer& placer) const {
  return {placer(values, true), placer(scales, true), block};
}

Row row_of(const HostTensor& tensor, std::int64_t row) {
  Row values(tensor.shape()[tensor.shape().size() - 1]);
  tensor.read(row * std::ssize(values), values);
  return values;
}

double largest_size(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

Row hadamard_rotated(const Row& row, std::size_t order) {
  static const std::vector<Row> signs = [] {
    std::vector<Row> matrix(256, Row(256));
    for (unsigned out = 0; out < 256; ++out) {
      for (unsigned in = 0; in < 256; ++in) {
        matrix[out][in] =
            (std::popcount(out & in) + std::popcount(in & in >> 1U)) % 2 == 0 ? 1 : -1;
      }
    }
    return matrix;
  }();
  if (order == 0) order = std::size_t{1} << std::min(std::countr_zero(row.size()), 8);
  Row rotated(row.size());
  for (std::size_t out = 0; out < row.size(); ++out) {
    const auto block = std::span(row).subspan(out / order * order, order);
    rotated[out] =
        std::transform_reduce(block.begin(), block.end(), signs[out % order].begin(), 0.0) /
        std::sqrt(order);
  }
  return rotated;
}

void RoundingCheck::require_row(const std::string& name, const HostTensor& values, std::int64_t row,
                                const Row& want, double slack, double scale) {
  const Row got = row_of(values, row);
  accuracy_.outputs += std::ssize(got);
  for (std::size_t column = 0; column < got.size() && accuracy_.fault.empty(); ++column) {
    const double low = (want[column] - slack) / scale;
    const double high = (want[column] + slack) / scale;
    if (is_rounding(got[column], low, high, values.dtype())) continue;
    const std::string place =
        " in row " + std::to_string(row) + ", column " + std::to_string(column);
    accuracy_.fault = difference(name + place, got[column], want[column] / scale);
  }
}

void RoundingCheck::require_scale(const std::string& name, double got, double amax, double slack,
                                  DType codes) {
  const double largest = cast_to(codes).largest();
  // A block that may have come out as all zeros has scale 1.
  if (got == 1 && amax <= slack) return;
  require_near(name, got, amax == 0 ? 1 : amax / largest, slack / largest);
}

void RoundingCheck::require_near(const std::string& name, double got, double want, double slack) {
  if (got == want || std::abs(got - want) <= slack || !accuracy_.fault.empty()) return;
  accuracy_.fault = difference(name, got, want);
}

void RoundingCheck::require_unchanged(const std::string& name, const HostTensor& got,
                                      const HostTensor& before,
                                      const std::vector<bool>& is_written) {
  for (std::size_t row = 0; row < is_written.size() && accuracy_.fault.empty(); ++row) {
    const std::size_t bytes = got.bytes().size() / is_written.size();
    if (is_written[row] || std::ranges::equal(got.bytes().subspan(row * bytes, bytes),
                                              before.bytes().subspan(row * bytes, bytes))) {
      continue;
    }
    accuracy_.fault = name + " has changed in row " + std::to_string(row);
  }
}

}  // namespace quantkernels::reference
