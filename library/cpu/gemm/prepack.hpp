// prepack on the CPU, which converts for a GPU. Its own GEMM is fastest on the plain layout.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/integers.hpp"
#include "cpu/threads.hpp"
#include "problem/prepack.hpp"

namespace quantkernels::cpu::gemm {

template <class Config>
struct Prepack {
  using Problem = PrepackProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& launch) {
    constexpr std::int64_t item_chunks = 4096;
    const auto reorder = [&](std::int64_t item, int /*worker*/) {
      const std::int64_t end = std::min((item + 1) * item_chunks, problem.chunks);
      for (std::int64_t index = item * item_chunks; index < end; ++index) {
        Interleaved::Chunk chunk;
        std::memcpy(&chunk, problem.address(problem.input, index), sizeof(chunk));
        chunk = problem.reordered(chunk);
        std::memcpy(problem.address(problem.output, index), &chunk, sizeof(chunk));
      }
    };
    parallel_for(ceil_div(problem.chunks, item_chunks), launch.threads, reorder);
  }
};

}  // namespace quantkernels::cpu::gemm
