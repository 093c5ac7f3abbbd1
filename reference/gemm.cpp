#include "reference/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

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

}  // namespace

Dims GemmInputs::out_shape() const {
  Dims shape = a.values.shape();
  shape[shape.size() - 1] = n();
  return shape;
}

std::vector<std::int64_t> GemmInputs::groups_of_rows() const {
  const std::int64_t matrices = is_stack(a) ? a.values.shape()[0] : 1;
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

HostOperand random_gemm_operand(DType dtype, const Dims& shape, const Dims& block,
                                std::uint64_t seed, Distribution distribution, DType scale_type) {
  if ((dtype == DType::int8 && block.size() == 0) || dtype == DType::int32) {
    distribution.mean *= 32;
    distribution.spread *= 32;
  }
  HostOperand operand = random_operand(dtype, shape, block, seed, distribution);
  if (operand.scales.is_present()) {
    operand.scales = tensor_of(scale_type, operand.scales.shape(), floats_of(operand.scales));
  }
  if (dtype != DType::fp64) return operand;
  Random random(seed);
  for (std::int64_t index = 0; index < operand.values.size(); ++index) {
    operand.values.set(index, operand.values.get(index) * (1 + 0x1p-20 * random.fraction()));
  }
  return operand;
}

double gemm_bound(const GemmInputs& inputs, DType out_type) {
  if (out_type == DType::int32) return 0;
  const auto past = [&](double depth) { return std::max(1.0, inputs.k() / depth); };
  const auto sum_bound = [&] {
    switch (inputs.b.values.dtype()) {  // Of mixed operands, b is the narrower.
      case DType::fp64: return 1e-13;
      case DType::fp32: return inputs.allow_tf32 ? 1e-3 * past(8192) : 1e-5;
      case DType::int8: return 1e-5;
      case DType::fp16:
      case DType::bf16: return 1e-4 * past(8192);
      // fast_accumulate promises no bound. This one tells its drift from a fault.
      default: return inputs.fast_accumulate ? 1e-3 * past(512) : 1e-3;
    }
  };
  return sum_bound() + output_rounding_bound(out_type);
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
  const std::int64_t rows = std::max(side, outputs / std::max<std::int64_t>(inputs.n(), 1));
  for (const std::int64_t index : spread_over(std::ssize(live_rows), rows)) {
    rows_.push_back(live_rows[index]);
  }
  if (rows_.empty()) return;
  columns_ = spread_over(inputs.n(), outputs / std::ssize(rows_));
  values_.resize(rows_.size() * columns_.size());

  for (std::size_t first = 0, count = 0; first < rows_.size(); first += count) {
    const auto shares_b = [&](std::size_t index) {
      return !is_stack(inputs.b) || groups_of_rows_[rows_[index]] == groups_of_rows_[rows_[first]];
    };
    count = 1;
    while (count < rows_per_step && first + count < rows_.size() && shares_b(first + count))
      ++count;
    multiply_rows(first, count);
  }
  add_bias_and_addend();
}

void GemmReference::multiply_rows(std::size_t first, std::size_t count) {
  const std::int64_t depth = inputs_->k();
  const std::int64_t columns = std::ssize(columns_);
  if (depth == 0) return;
  std::vector<double> a(count * depth);
  for (std::size_t row = 0; row < count; ++row) {
    inputs_->a.read_row(rows_[first + row], std::span(a).subspan(row * depth, depth));
  }
  const std::int64_t b_start =
      is_stack(inputs_->b) ? groups_of_rows_[rows_[first]] * inputs_->n() : 0;

#pragma omp parallel for if (count * columns * depth > 1 << 22)
  for (std::int64_t start = 0; start < columns; start += columns_per_step) {
    const std::int64_t width = std::min(columns_per_step, columns - start);
    std::vector<double> b(width * depth);
    for (std::int64_t column = 0; column < width; ++column) {
      inputs_->b.read_row(b_start + columns_[start + column],
                          std::span(b).subspan(column * depth, depth));
    }
    for (std::size_t row = 0; row < count; ++row) {
      for (std::int64_t column = 0; column < width; ++column) {
        values_[(first + row) * columns + start + column] =
            dot(&a[row * depth], &b[column * depth], depth);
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

Accuracy GemmReference::compare(const HostTensor& out) const {
  return measure(out, out.dtype() == DType::int32);
}

Accuracy GemmReference::compare_exactly(const HostTensor& out) const { return measure(out, true); }

Accuracy GemmReference::measure(const HostTensor& out, bool is_exact) const {
  ErrorMeasure errors;
  std::vector<double> got(inputs_->n());
  std::vector<double> want(columns_.size());
  for (std::size_t index = 0; index < rows_.size(); ++index) {
    const std::int64_t row = rows_[index];
    if (index == 0 || row / rows_per_measure != rows_[index - 1] / rows_per_measure) {
      errors.begin_part("the rows from " + std::to_string(row));
    }
    out.read(row * inputs_->n(), got);
    std::copy_n(values_.data() + index * want.size(), want.size(), want.begin());
    if (is_exact) round_to_type(out.dtype(), want);
    for (std::size_t column = 0; column < want.size(); ++column) {
      const double value = got[columns_[column]];
      errors.add(value, want[column]);
      if (!is_exact || value == want[column]) continue;
      if (std::isnan(value) && std::isnan(want[column])) continue;
      errors.report("row " + std::to_string(row) + ", column " + std::to_string(columns_[column]),
                    value, want[column]);
    }
  }
  check_idle_rows(out, errors);
  return errors.result(is_exact ? 0 : gemm_bound(*inputs_, out.dtype()));
}

void GemmReference::check_idle_rows(const HostTensor& out, ErrorMeasure& errors) const {
  const std::size_t row_bytes = inputs_->n() * size_of(out.dtype());
  const std::vector<std::byte> poison(row_bytes, std::byte{0xFF});
  const HostTensor& addend = inputs_->addend;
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
