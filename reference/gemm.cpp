#include "reference/gemm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>
#include <string>

#include "reference/excess_error.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::reference {
namespace {

// So many rows of a and of b are decoded at a time.
constexpr std::size_t rows_per_step = 256;
constexpr std::int64_t columns_per_step = 8;

bool is_stack(const HostOperand& operand) { return operand.values.shape().size() == 3; }

/// `count` of the numbers below `size`.
std::vector<std::int64_t> spread_over(std::int64_t size, std::int64_t count) {
  count = std::min(count, size);
  std::vector<std::int64_t> chosen(count);
  for (std::int64_t index = 1; index < count; ++index) {
    chosen[index] = index * (size - 1) / (count - 1);
  }
  return chosen;
}

double dot(const double* a, const double* b, std::int64_t size) {
  // The halves keep two chains of additions in flight.
  const std::int64_t half = size / 2;
  double low = 0;
  double high = size % 2 == 0 ? 0 : a[size - 1] * b[size - 1];
#pragma omp simd reduction(+ : low, high)
  for (std::int64_t index = 0; index < half; ++index) {
    low += a[index] * b[index];
    high += a[half + index] * b[half + index];
  }
  return low + high;
}

double length(const double* vector, std::int64_t size) {
  return std::sqrt(dot(vector, vector, size));
}

void round_to_type(DType dtype, std::span<double> values) {
  if (dtype == DType::fp64) return;
  if (dtype == DType::int32) {
    for (double& value : values) value = static_cast<std::int32_t>(std::llround(value));
    return;
  }
  HostTensor rounded(dtype, {std::ssize(values)});
  rounded.write(0, std::vector<float>(values.begin(), values.end()));
  rounded.read(0, values);
}

/// An 8-bit out, and what rounding and saturation explain of its distance from a value.
class QuantizedOut {
 public:
  QuantizedOut(const GemmInputs& inputs, const HostTensor& codes, const HostTensor& computed_scales)
      : is_computed_(computed_scales.is_present()),
        out_{codes, is_computed_ ? computed_scales : inputs.given_scales, inputs.out_block},
        largest_(Cast(codes.dtype()).largest()) {}

  /// `want`, plus the element's error beyond those. A computed scale leaves nothing to saturate.
  double less_rounding(std::int64_t index, double want) const {
    const DType type = out_.values.dtype();
    const double scale = out_.scales.is_present() ? out_.scales.get(out_.scale_index(index)) : 1;
    const double least = type == DType::int8 ? -128 : -largest_;
    const double code = is_computed_ ? want / scale : std::clamp(want / scale, least, largest_);
    const double error = out_.values.get(index) - code;
    const double rounding = half_step(type, code);
    return want + (error - std::clamp(error, -rounding, rounding)) * scale;
  }

  /// A computed scale brings its block's amax to the largest code, or is 1 for a block of zeros.
  void check_blocks(std::int64_t row, std::span<const double> codes, ErrorMeasure& errors) const {
    const std::int64_t size = std::ssize(codes);
    for (std::int64_t first = 0; is_computed_ && first < size; first += gemm_scale_block) {
      double amax = 0;
      for (const double code :
           codes.subspan(first, std::min<std::int64_t>(gemm_scale_block, size - first))) {
        amax = std::max(amax, std::abs(code));
      }
      const double scale = out_.scales.get(out_.scale_index(row * size + first));
      // No scale is below the least normal fp32 number.
      if (amax == largest_ || (amax == 0 && scale == 1) || scale == 0x1p-126) continue;
      errors.report("the largest code of a block in row " + std::to_string(row), amax, largest_);
    }
  }

 private:
  bool is_computed_;
  HostOperand out_;
  double largest_;
};

}  // namespace

Dims GemmInputs::out_shape() const {
  if (!k_offsets.empty()) return {std::ssize(k_offsets) - 1, m(), out_columns()};
  Dims shape = a.values.shape();
  shape[shape.size() - 1] = out_columns();
  return shape;
}

std::vector<std::int64_t> GemmInputs::groups_of_rows() const {
  const std::int64_t matrices = out_shape().size() == 3 ? out_shape()[0] : 1;
  std::vector<std::int64_t> groups(matrices * m(), -1);
  for (std::int64_t group = 0; group + 1 < std::ssize(group_offsets); ++group) {
    std::fill(groups.begin() + group_offsets[group], groups.begin() + group_offsets[group + 1],
              group);
  }
  for (std::int64_t group = 0; group < matrices && group_offsets.empty(); ++group) {
    std::fill_n(groups.begin() + group * m(), row_counts.empty() ? m() : row_counts[group], group);
  }
  return groups;
}

HostOperand random_gemm_operand(const Operand& like, std::uint64_t seed,
                                Distribution distribution) {
  const DType dtype = like.values.dtype();
  if (dtype == DType::none) return {};
  if ((dtype == DType::int8 && like.block.size() == 0) || dtype == DType::int32) {
    distribution.mean *= 32;
    distribution.spread *= 32;
  }
  // More would leave most codes 0.
  if (is_four_bit(dtype))
    distribution.headroom_octaves = std::min(distribution.headroom_octaves, 1.0F);
  HostOperand operand = random_operand(dtype, like.values.shape(), like.block, seed, distribution);
  if (operand.scales.is_present()) {
    operand.scales = tensor_of(like.scales.dtype(), like.scales.shape(), floats_of(operand.scales));
  }
  if (const Tensor points = like.extension.zero_points(); points.dtype() != DType::none) {
    operand.zero_points = random_tensor(DType::int8, points.shape(), ~seed, {.spread = 3});
  }
  if (const Tensor whole = like.extension.tensor_scale(); whole.dtype() != DType::none) {
    operand.tensor_scale = random_tensor(DType::fp32, whole.shape(), ~seed, {0.7F, 0.1F});
  }
  if (dtype != DType::fp64) return operand;
  Random random(seed);
  for (std::int64_t index = 0; index < operand.values.size(); ++index) {
    operand.values.set(index, operand.values.get(index) * (1 + 0x1p-20 * random.fraction()));
  }
  return operand;
}

HostTensor random_k_order(const Tensor& like, std::uint64_t seed) {
  if (like.dtype() == DType::none) return {};
  HostTensor order(like.dtype(), like.shape());
  const std::int64_t k = like.shape()[like.rank() - 1];
  Random random(seed);
  for (std::int64_t index = 0; index < order.size(); ++index) {
    const std::int64_t other = index - random.between(0, index % k);
    order.set_integer(index, std::llround(order.get(other)));
    order.set_integer(other, index % k);
  }
  return order;
}

double gemm_bound(const GemmInputs& inputs, DType out_type) {
  if (out_type == DType::int32) return 0;
  const auto past = [&](double depth) { return std::max(1.0, inputs.k() / depth); };
  const auto sum_bound = [&] {
    switch (inputs.b.values.dtype()) {  // Of mixed operands, b is the narrower.
      case DType::fp64: return 1e-13;
      case DType::fp32: return inputs.allow_tf32 ? 1e-3 * past(8192) : 1e-5;
      case DType::int8: return 1e-5;
      case DType::int4:
      case DType::e2m1: return size_of(inputs.a.values.dtype()) == 1 ? 1e-3 : 4e-3;
      case DType::fp16:
      case DType::bf16: return 1e-4 * past(8192);
      // fast_accumulate promises no bound. This one tells its drift from a fault.
      default: return inputs.fast_accumulate ? 1e-3 * past(512) : 1e-3;
    }
  };
  // A gated result is the product of two sums.
  return (inputs.gate == GateLayout::none ? 1 : 2) * sum_bound() + output_rounding_bound(out_type);
}

GemmReference::GemmReference(const GemmInputs& inputs, std::int64_t budget)
    : inputs_(&inputs), groups_of_rows_(inputs.groups_of_rows()) {
  std::vector<std::int64_t> live_rows;
  for (std::int64_t row = 0; row < std::ssize(groups_of_rows_); ++row) {
    if (groups_of_rows_[row] >= 0) live_rows.push_back(row);
  }
  const std::int64_t outputs =
      std::max(budget / std::max<std::int64_t>(inputs.k(), 256), outputs_per_measure);
  const auto side = static_cast<std::int64_t>(std::sqrt(outputs));
  const std::int64_t rows =
      std::max(side, outputs / std::max<std::int64_t>(inputs.out_columns(), 1));
  for (const std::int64_t index : spread_over(std::ssize(live_rows), rows)) {
    rows_.push_back(live_rows[index]);
  }
  if (rows_.empty()) return;
  const std::vector<std::int64_t> sampled =
      spread_over(inputs.out_columns(), outputs / std::ssize(rows_));
  for (const std::int64_t column : sampled) {
    const bool is_interleaved = inputs.gate == GateLayout::interleaved;
    columns_.push_back(is_interleaved ? 2 * column : column);
    if (inputs.gate == GateLayout::none) continue;
    columns_.push_back(is_interleaved ? 2 * column + 1 : inputs.out_columns() + column);
  }
  values_.resize(rows_.size() * columns_.size());
  ceilings_.resize(values_.size());

  for (std::size_t first = 0, count = 0; first < rows_.size(); first += count) {
    const auto shares_b = [&](std::size_t index) {
      return (!is_stack(inputs.b) && inputs.k_offsets.empty()) ||
             groups_of_rows_[rows_[index]] == groups_of_rows_[rows_[first]];
    };
    count = 1;
    while (count < rows_per_step && first + count < rows_.size() && shares_b(first + count))
      ++count;
    multiply_rows(first, count);
  }
  add_bias_and_addend();
  activate();
  columns_ = sampled;
}

/// In the order in which b's columns meet them.
void GemmReference::read_a(std::int64_t row, std::span<double> values) const {
  inputs_->a.read_row(is_stack(inputs_->a) ? row : row % inputs_->m(), values);
  const HostTensor& order = inputs_->k_order;
  if (!order.is_present()) return;
  const std::vector<double> given(values.begin(), values.end());
  order.read(order.shape().size() == 2 ? groups_of_rows_[row] * inputs_->k() : 0, values);
  for (double& value : values) value = given.at(std::llround(value));
}

void GemmReference::multiply_rows(std::size_t first, std::size_t count) {
  const std::int64_t depth = inputs_->k();
  const std::int64_t columns = std::ssize(columns_);
  if (depth == 0) return;
  const std::int64_t group = groups_of_rows_[rows_[first]];
  const std::vector<std::int32_t>& k_offsets = inputs_->k_offsets;
  const std::int64_t k_begin = k_offsets.empty() ? 0 : k_offsets[group];
  const std::int64_t summed = k_offsets.empty() ? depth : k_offsets[group + 1] - k_begin;
  std::vector<double> a(count * depth);
  std::vector<double> a_lengths(count);
  for (std::size_t row = 0; row < count; ++row) {
    read_a(rows_[first + row], std::span(a).subspan(row * depth, depth));
    a_lengths[row] = length(a.data() + row * depth + k_begin, summed);
  }
  const std::int64_t b_start = is_stack(inputs_->b) ? group * inputs_->n() : 0;

#pragma omp parallel for if (count * columns * depth > 1 << 22)
  for (std::int64_t start = 0; start < columns; start += columns_per_step) {
    const std::int64_t width = std::min(columns_per_step, columns - start);
    std::vector<double> b(width * depth);
    std::array<double, columns_per_step> b_lengths{};
    for (std::int64_t column = 0; column < width; ++column) {
      inputs_->b.read_row(b_start + columns_[start + column],
                          std::span(b).subspan(column * depth, depth));
      b_lengths[column] = length(b.data() + column * depth + k_begin, summed);
    }
    for (std::size_t row = 0; row < count; ++row) {
      for (std::int64_t column = 0; column < width; ++column) {
        const std::size_t at = (first + row) * columns + start + column;
        values_[at] =
            dot(a.data() + row * depth + k_begin, b.data() + column * depth + k_begin, summed);
        ceilings_[at] = a_lengths[row] * b_lengths[column];
      }
    }
  }
}

void GemmReference::add_bias_and_addend() {
  std::vector<double> terms(inputs_->n());
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    const auto add_row = [&](const HostTensor& tensor, std::int64_t tensor_row) {
      if (!tensor.is_present()) return;
      tensor.read(tensor_row * inputs_->n(), terms);
      for (std::size_t column = 0; column < columns_.size(); ++column) {
        values_[row * columns_.size() + column] += terms[columns_[column]];
      }
    };
    add_row(inputs_->bias, inputs_->bias.shape().size() == 2 ? groups_of_rows_[rows_[row]] : 0);
    add_row(inputs_->addend, rows_[row]);
  }
}

void GemmReference::activate() {
  if (inputs_->gate == GateLayout::none) {
    for (double& value : values_) value = activation_of(inputs_->activation, value);
    return;
  }
  for (std::size_t index = 0; index < values_.size() / 2; ++index) {
    values_[index] = gated(inputs_->activation, values_[2 * index], values_[2 * index + 1]);
  }
  values_.resize(values_.size() / 2);
}

Accuracy GemmReference::compare(const HostTensor& out, const HostTensor& computed_scales) const {
  return measure(out, out.dtype() == DType::int32, computed_scales);
}

Accuracy GemmReference::compare_exactly(const HostTensor& out) const {
  return measure(out, true, {});
}

Accuracy GemmReference::compare_closely(const HostTensor& out, double drift) const {
  const bool is_plain = inputs_->gate == GateLayout::none && size_of(out.dtype()) > 1;
  if (!is_plain || out.dtype() == DType::int32) return compare(out);
  return measure(out, false, {}, drift);
}

Accuracy GemmReference::measure(const HostTensor& out, bool is_exact,
                                const HostTensor& computed_scales,
                                std::optional<double> drift) const {
  std::optional<QuantizedOut> quantized;
  if (size_of(out.dtype()) == 1) quantized.emplace(*inputs_, out, computed_scales);
  ErrorMeasure errors;
  const std::int64_t width = inputs_->out_columns();
  std::vector<double> got(width);
  std::vector<double> want(columns_.size());
  for (std::size_t index = 0; index < rows_.size(); ++index) {
    const std::int64_t row = rows_[index];
    if (index == 0 || row / rows_per_measure != rows_[index - 1] / rows_per_measure) {
      errors.begin_part("the rows from " + std::to_string(row));
    }
    out.read(row * width, got);
    if (quantized) quantized->check_blocks(row, got, errors);
    std::copy_n(values_.data() + index * want.size(), want.size(), want.begin());
    if (is_exact) round_to_type(out.dtype(), want);
    for (std::size_t column = 0; column < want.size(); ++column) {
      const double value =
          quantized ? quantized->less_rounding(row * width + columns_[column], want[column])
                    : got[columns_[column]];
      errors.add(value, want[column]);
      if (!is_exact || value == want[column]) continue;
      if (std::isnan(value) && std::isnan(want[column])) continue;
      errors.report("row " + std::to_string(row) + ", column " + std::to_string(columns_[column]),
                    value, want[column]);
    }
  }
  if (drift) check_drift(out, *drift, errors);
  check_idle_rows(out, inputs_->addend, errors);
  if (computed_scales.is_present()) check_idle_rows(computed_scales, {}, errors);
  return errors.result(is_exact ? 0 : gemm_bound(*inputs_, out.dtype()));
}

void GemmReference::check_drift(const HostTensor& out, double drift, ErrorMeasure& errors) const {
  for (std::size_t at = 0; at < values_.size(); ++at) {
    const std::int64_t row = rows_[at / columns_.size()];
    const std::int64_t column = columns_[at % columns_.size()];
    const double want = values_[at];
    const double slack = drift * inputs_->k() * (ceilings_[at] + std::abs(want));
    std::array ends{want - slack, want + slack};
    round_to_type(out.dtype(), ends);
    const double got = out.get(row * inputs_->out_columns() + column);
    if (got < ends[0] || got > ends[1]) {
      errors.report("row " + std::to_string(row) + ", column " + std::to_string(column), got, want);
    }
  }
}

void GemmReference::check_idle_rows(const HostTensor& out, const HostTensor& addend,
                                    ErrorMeasure& errors) const {
  const std::size_t row_bytes = out.shape()[out.shape().size() - 1] * size_of(out.dtype());
  const std::vector<std::byte> poison(row_bytes, std::byte{0xFF});
  for (std::size_t row = 0; row < groups_of_rows_.size() && row_bytes > 0; ++row) {
    if (groups_of_rows_[row] >= 0) continue;
    const std::byte* before =
        addend.is_present() ? &addend.bytes()[row * row_bytes] : poison.data();
    if (std::memcmp(&out.bytes()[row * row_bytes], before, row_bytes) == 0) continue;
    errors.begin_part("no group");
    errors.report("the count of writes to row " + std::to_string(row), 1, 0);
    return;
  }
}

}  // namespace quantkernels::reference
