// The interleaved layout of 4-bit codes, a bit at a time from its definition.
#pragma once

#include <cstdint>
#include <span>

#include "quantkernels/prepack.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {

HostTensor interleaved(const HostTensor& plain);

struct PrepackCase {
  DType type = DType::int4;
  Dims shape{5, 96};
  bool to_plain = false;
};

struct PrepackTrial {
  explicit PrepackTrial(const PrepackCase& problem);

  void draw();
  PrepackArgs args(const Placer& placer) const;
  Accuracy check(std::span<const HostTensor> written) const;

  PrepackCase problem;
  TrialTensor input, output;
  HostTensor expected;
};

}  // namespace quantkernels::reference
