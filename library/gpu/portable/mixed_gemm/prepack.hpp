// prepack on any GPU. A thread reorders one chunk.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/row_vector.hpp"
#include "problem/prepack.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

struct PrepackParameters {
  static constexpr int threads = 256;

  std::int64_t first_block;
  PrepackProblem problem;
};

template <class Target>
__global__ void __launch_bounds__(PrepackParameters::threads)
    prepack_kernel(const PrepackParameters parameters) {
  using Bytes = StoredVector<std::uint8_t, Interleaved::chunk_bytes>;
  const PrepackProblem& problem = parameters.problem;
  const std::int64_t index =
      (parameters.first_block + block_index()) * PrepackParameters::threads + thread_index();
  pdl_wait_and_release();
  if (index >= problem.chunks) return;
  const Bytes given = Bytes::read(problem.address(problem.input, index), 0, sizeof(Bytes));
  const auto chunk = problem.reordered(detail::bit_cast<Interleaved::Chunk>(given));
  std::uint8_t* const to = problem.address(problem.output, index);
  if (is_aligned(to, sizeof(Bytes))) return store_words(to, detail::bit_cast<Bytes>(chunk).words);
  const auto bytes = detail::bit_cast<Bytes::Elements>(chunk);
  QK_UNROLL for (int at = 0; at < Interleaved::chunk_bytes; ++at) to[at] = bytes.at[at];
}

template <class Config>
struct Prepack {
  using Problem = PrepackProblem;
  using Target = typename Config::Target;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& call) {
    PrepackParameters parameters{0, problem};
    launch_blocks<Target, prepack_kernel<Target>>(ceil_div(problem.chunks, parameters.threads),
                                                  parameters.threads, call, parameters);
  }
};

}  // namespace quantkernels::gpu::portable::mixed_gemm
