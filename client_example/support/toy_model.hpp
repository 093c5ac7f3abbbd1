// Stands in for a model and its scheduler: random Q, K and V, their pages, and exact attention.
#pragma once

#include <cstdint>
#include <vector>

#include "host_tensor.hpp"

/// The new tokens of every sequence, end to end, and where they belong.
struct Step {
  std::vector<float> qkv;  ///< [tokens, heads + 2 × kv heads, head size], in bf16's precision
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> slots;
  std::vector<std::int32_t> starts{0};
  std::vector<std::int32_t> lengths;
};

class ToyModel {
 public:
  static constexpr int sequences = 4;
  static constexpr int heads = 8;
  static constexpr int kv_heads = 2;
  static constexpr int fused_heads = heads + 2 * kv_heads;
  static constexpr int head_size = 128;
  static constexpr int page_size = 16;
  static constexpr int pages_each = 16;
  static constexpr int longest = pages_each * page_size;

  ToyModel();

  /// [sequences, pages_each], in no order
  const std::vector<std::int32_t>& page_table() const { return page_table_; }
  /// [longest, head size / 2]
  static HostTensor rotary_table(double (*function)(double));

  /// Gives each sequence that many more tokens.
  Step advance(const std::vector<int>& counts);
  /// The relative L2 error of the latest step's output, against float64 on unquantised values.
  double error_of(const std::vector<float>& out, const Step& step) const;

 private:
  std::vector<double> turned(int sequence, int position, int head) const;
  std::vector<double> attention(int sequence, int position, int head) const;

  std::vector<std::int32_t> page_table_;
  std::vector<HostTensor> tokens_;
  std::vector<std::int32_t> lengths_;
};
