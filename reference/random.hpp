// Seeded data that is the same for any number of threads.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// SplitMix64.
  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ mixed >> 30U) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ mixed >> 27U) * 0x94D049BB133111EBU;
    return mixed ^ mixed >> 31U;
  }

  /// In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }
  /// Both ends included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool coin() { return bits() % 2 == 0; }
  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[bits() % choices.size()];
  }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

 private:
  std::uint64_t state_;
};

/// Normally distributed real values.
struct Distribution {
  float mean = 0;
  float spread = 1;
  /// Each scale is up to this many octaves larger than its block needs. The real values stay as
  /// they are, so the only thing that changes a result is applying the wrong scale.
  float headroom_octaves = 0;
  /// Each block's real values are up to this many octaves larger or smaller.
  float size_octaves = 0;
};

HostTensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed,
                         const Distribution& distribution = {});

/// With an empty `block` the operand has no scales.
HostOperand random_operand(DType dtype, const Dims& shape, const Dims& block, std::uint64_t seed,
                           const Distribution& distribution = {});

}  // namespace quantkernels::reference
