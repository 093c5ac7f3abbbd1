// One head's row on its way to attention, in fp32. The rows are short, and the compiler's own
// vectors serve them.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "formats/scales.hpp"
#include "numerics/hadamard.hpp"
#include "problem/attention.hpp"

namespace quantkernels::cpu::heads {

class HeadRow {
 public:
  template <class T>
  HeadRow(const T* from, int size) : size_(size) {
    std::transform(from, from + size, storage_.begin(), [](T x) { return static_cast<float>(x); });
  }

  float& operator[](int column) { return storage_[column]; }

  void rotate(const Hadamard& hadamard) {
    if (!hadamard.rotates()) return;
    for (int column = 0; column < size_; ++column) storage_[column] *= hadamard.factor(column);
    for (int distance = 1; distance < hadamard.order; distance *= 2) {
      for (int first = 0; first < size_; first += 2 * distance) {
        for (int low = first; low < first + distance; ++low) {
          const float high = storage_[low + distance];
          storage_[low + distance] = storage_[low] - high;
          storage_[low] += high;
        }
      }
    }
  }

  void subtract(const float* mean) {
    for (int column = 0; column < size_; ++column) storage_[column] -= mean[column];
  }

  void multiply(const float* factors, bool by_reciprocals = false) {
    for (int column = 0; column < size_; ++column) {
      storage_[column] *= by_reciprocals ? 1 / factors[column] : factors[column];
    }
  }

  void add_to(float* sums) const {
    for (int column = 0; column < size_; ++column) sums[column] += storage_[column];
  }

  MagnitudeBits amax() const {
    MagnitudeBits amax = 0;
    for (const float value : values()) amax = std::max(amax, magnitude_of(value));
    return amax;
  }

  template <class T>
  void store(T* to, float multiplier = 1) const {
    std::ranges::transform(values(), to, [&](float x) { return round_to<T>(x * multiplier); });
  }

 private:
  std::span<const float> values() const { return std::span(storage_).first(size_); }

  std::array<float, max_mla_head_size> storage_;
  int size_;
};

}  // namespace quantkernels::cpu::heads
