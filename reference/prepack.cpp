#include "reference/prepack.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "reference/random.hpp"

namespace quantkernels::reference {

HostTensor interleaved(const HostTensor& plain) {
  HostTensor result(plain.dtype(), plain.shape());
  for (std::size_t bit = 0; bit < 8 * plain.bytes().size(); ++bit) {
    const std::size_t code = bit / 4 % 32;
    const std::size_t word = bit / 128 * 4 + code % 8 / 2;
    const std::size_t place = 32 * word + (2 + code / 8 * 4 + code % 2 * 16 + bit % 4) % 32;
    result.bytes()[place / 8] |= (plain.bytes()[bit / 8] >> bit % 8 & std::byte{1}) << place % 8;
  }
  return result;
}

PrepackTrial::PrepackTrial(const PrepackCase& problem)
    : problem(problem), input{problem.type, problem.shape}, output{problem.type, problem.shape} {}

void PrepackTrial::draw() {
  input.contents = {problem.type, problem.shape};
  Random random(1);
  for (std::byte& byte : input.contents.bytes()) byte = static_cast<std::byte>(random.bits());
  expected = interleaved(input.contents);
  if (problem.to_plain) std::swap(input.contents, expected);
  output.poison();
}

PrepackArgs PrepackTrial::args(const Placer& placer) const {
  using enum WeightLayout;
  return {placer(input, false), placer(output, true), problem.to_plain ? interleaved : plain,
          problem.to_plain ? plain : interleaved};
}

Accuracy PrepackTrial::check(std::span<const HostTensor> written) const {
  RoundingCheck check;
  const auto [got, wanted] = std::ranges::mismatch(written[0].bytes(), expected.bytes());
  if (got != written[0].bytes().end()) {
    check.require_near("a byte of output", std::to_integer<int>(*got),
                       std::to_integer<int>(*wanted), 0);
  }
  return check.result();
}

}  // namespace quantkernels::reference
