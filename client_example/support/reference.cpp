#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace {

using enum Recording::Axis;

constexpr std::int64_t product_budget = std::int64_t{1} << 31;
constexpr std::int64_t fewest_rows = 256;

std::vector<double> attend(const Recording& input, std::int64_t row) {
  const auto& q = input.q.shape;
  const auto& k = input.k.shape;
  const std::int64_t value_size = input.v.shape[head_size];
  const std::int64_t sequence = row / q[heads] / q[tokens];
  const std::int64_t query = row / q[heads] % q[tokens];
  const std::int64_t kv_head = row % q[heads] / (q[heads] / k[heads]);
  const auto kv_row = [&](std::int64_t key) {
    return (sequence * k[tokens] + key) * k[heads] + kv_head;
  };

  std::vector<double> out(value_size);
  // Under the causal mask, the last query is aligned with the last key.
  const std::int64_t keys = input.causal ? query + 1 + k[tokens] - q[tokens] : k[tokens];
  if (keys <= 0) return out;

  const float* q_row = &input.q.values[row * q[head_size]];
  std::vector<double> weights(keys);
  for (std::int64_t key = 0; key < keys; ++key) {
    const float* k_row = &input.k.values[kv_row(key) * k[head_size]];
    weights[key] =
        input.softmax_scale * std::transform_reduce(q_row, q_row + q[head_size], k_row, 0.0,
                                                    std::plus<double>(), std::multiplies<double>());
  }
  const double largest = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - largest);
  const double total = std::reduce(weights.begin(), weights.end());
  for (std::int64_t key = 0; key < keys; ++key) {
    const float* v_row = &input.v.values[kv_row(key) * value_size];
    const double share = weights[key] / total;
    for (std::int64_t column = 0; column < value_size; ++column) {
      out[column] += share * v_row[column];
    }
  }
  return out;
}

}  // namespace

Reference::Reference(const Recording& input)
    : total_rows_(input.q.shape.product() / input.q.shape[head_size]) {
  const std::int64_t products_per_row =
      input.k.shape[tokens] * (input.k.shape[head_size] + input.v.shape[head_size]);
  std::vector<std::int64_t> all(total_rows_);
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::int64_t> chosen;
  std::sample(all.begin(), all.end(), std::back_inserter(chosen),
              std::max(product_budget / products_per_row, fewest_rows),
              std::mt19937_64(total_rows_));
  for (const std::int64_t row : chosen) rows_.push_back({row, attend(input, row)});
}

double Reference::relative_error(const std::vector<float>& out) const {
  double difference = 0;
  double size = 0;
  for (const auto& [index, values] : rows_) {
    const float* actual = &out[index * values.size()];
    for (const double expected : values) {
      difference += std::pow(*actual++ - expected, 2);
      size += expected * expected;
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

std::string Reference::coverage() const {
  const bool has_all = std::ssize(rows_) == total_rows_;
  return (has_all ? "all " : std::to_string(rows_.size()) + " of ") + std::to_string(total_rows_) +
         " rows";
}
