#include "toy_model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "linear.hpp"

namespace {

constexpr int pairs = ToyModel::head_size / 2;

double angle(int position, int pair) { return position * std::pow(1e4, -1.0 * pair / pairs); }

}  // namespace

ToyModel::ToyModel() : page_table_(std::size_t{sequences} * pages_each), lengths_(sequences) {
  std::iota(page_table_.begin(), page_table_.end(), 0);
  std::ranges::shuffle(page_table_, std::mt19937(page_table_.size()));
  for (unsigned sequence = 0; sequence < sequences; ++sequence) {
    for (float& value :
         tokens_.emplace_back(normal({longest, fused_heads, head_size}, sequence)).values) {
      value = static_cast<float>(qk::Bf16::from(value));
    }
  }
}

HostTensor ToyModel::rotary_table(double (*function)(double)) {
  HostTensor table{{longest, pairs}, {}};
  for (int index = 0; index < longest * pairs; ++index) {
    table.values.push_back(static_cast<float>(function(angle(index / pairs, index % pairs))));
  }
  return table;
}

Step ToyModel::advance(const std::vector<int>& counts) {
  constexpr std::int64_t width = std::int64_t{fused_heads} * head_size;
  Step step;
  for (int sequence = 0; sequence < sequences; ++sequence) {
    for (int done = 0; done < counts[sequence]; ++done) {
      const int position = lengths_[sequence]++;
      const int page = page_table_[sequence * pages_each + position / page_size];
      const auto row = tokens_[sequence].values.begin() + position * width;
      step.qkv.insert(step.qkv.end(), row, row + width);
      step.positions.push_back(position);
      step.slots.push_back(page * page_size + position % page_size);
    }
    step.starts.push_back(step.starts.back() + counts[sequence]);
  }
  step.lengths = lengths_;
  return step;
}

/// Heads are numbered through Q, K and V. V gets no RoPE.
std::vector<double> ToyModel::turned(int sequence, int position, int head) const {
  const auto first =
      tokens_[sequence].values.begin() + (std::int64_t{position} * fused_heads + head) * head_size;
  static const HostTensor cosines = rotary_table(std::cos);
  static const HostTensor sines = rotary_table(std::sin);
  std::vector<double> row(first, first + head_size);
  for (int pair = 0; head < heads + kv_heads && pair < pairs; ++pair) {
    const double cos = cosines.values[position * pairs + pair];
    const double sin = sines.values[position * pairs + pair];
    row[pair] = first[pair] * cos - first[pair + pairs] * sin;
    row[pair + pairs] = first[pair + pairs] * cos + first[pair] * sin;
  }
  return row;
}

std::vector<double> ToyModel::attention(int sequence, int position, int head) const {
  const int key_head = heads + head / (heads / kv_heads);
  const std::vector<double> query = turned(sequence, position, head);
  std::vector<double> out(head_size);
  double total = 0;
  for (int seen = 0; seen <= position; ++seen) {
    const std::vector<double> key = turned(sequence, seen, key_head);
    const std::vector<double> value = turned(sequence, seen, key_head + kv_heads);
    const double weight = std::exp(
        std::inner_product(query.begin(), query.end(), key.begin(), 0.0) / std::sqrt(head_size));
    for (int column = 0; column < head_size; ++column) out[column] += weight * value[column];
    total += weight;
  }
  for (double& value : out) value /= total;
  return out;
}

double ToyModel::error_of(const std::vector<float>& out, const Step& step) const {
  double squared_error = 0;
  double squared_size = 0;
  auto got = out.begin();
  for (int sequence = 0; sequence < sequences; ++sequence) {
    for (int row = step.starts[sequence] * heads; row < step.starts[sequence + 1] * heads; ++row) {
      for (const double exact : attention(sequence, step.positions[row / heads], row % heads)) {
        squared_error += std::pow(*got++ - exact, 2);
        squared_size += exact * exact;
      }
    }
  }
  return std::sqrt(squared_error / squared_size);
}
