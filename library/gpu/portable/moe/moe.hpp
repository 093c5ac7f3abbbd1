// moe's own steps on any GPU. A thread takes one vector of a token's columns, through all its
// slots.
#pragma once

#include <cstdint>
#include <limits>

#include "base/divisor.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/moe/sort.hpp"
#include "gpu/portable/row_vector.hpp"
#include "problem/moe.hpp"

namespace quantkernels::gpu::portable::moe {

struct TokenVectors {
  static constexpr int threads = 128;

  struct Own {
    int token;  ///< -1 for a thread with nothing to do
    int vector;
  };

  std::int64_t first_block;
  Divisor per_token;
  MoeProblem problem;

  QK_DEVICE Own own() const {
    const auto [token, vector] =
        per_token.divide((first_block + block_index()) * threads + thread_index());
    return {token < problem.tokens ? static_cast<int>(token) : -1, static_cast<int>(vector)};
  }

  QK_DEVICE int row_of(int token, int place) const {
    return place < problem.top_k ? problem.rows_of_slots[token * problem.top_k + place]
                                 : MoeProblem::no_row;
  }
};

/// A thread has this many slots' loads in flight.
inline constexpr int slots_at_once = 4;

template <class Target>
__global__ void __launch_bounds__(TokenVectors::threads) gather_kernel(const TokenVectors work) {
  using Bytes = StoredVector<std::uint8_t, moe_row_alignment>;
  const MoeProblem& problem = work.problem;
  const auto [token, vector] = work.own();
  pdl_wait_and_release();
  if (token < 0) return;

  const int first_byte = vector * moe_row_alignment;
  const Bytes bytes = Bytes::read(problem.x + token * problem.x_stride + first_byte, 0,
                                  problem.hidden * size_of(problem.x_type) - first_byte);
  for (int first = 0; first < problem.top_k; first += slots_at_once) {
    int rows[slots_at_once];
    QK_UNROLL for (int at = 0; at < slots_at_once; ++at) rows[at] = work.row_of(token, first + at);
    QK_UNROLL for (const int row : rows) {
      if (row < 0) continue;
      store_words(problem.permuted + row * problem.permuted_stride + first_byte, bytes.words);
      // No block of scales is narrower than a vector.
      if (vector < problem.x_scales.columns) problem.x_scales.copy_one(token, row, vector);
    }
  }
}

template <class Result>
QK_DEVICE RowVector<> weighted_sum(const TokenVectors& work, int token, int column) {
  const MoeProblem& problem = work.problem;
  RowVector<> sums{};
  for (int first = 0; first < problem.top_k; first += slots_at_once) {
    float weights[slots_at_once];
    StoredVector<Result> results[slots_at_once]{};
    QK_UNROLL for (int at = 0; at < slots_at_once; ++at) {
      const int row = work.row_of(token, first + at);
      weights[at] = row == MoeProblem::bad_row ? std::numeric_limits<float>::quiet_NaN() : 0;
      if (row < 0) continue;
      weights[at] = problem.weights.at(token, first + at);
      results[at] = StoredVector<Result>::read(problem.results.address<Result>(row) + column, 0,
                                               problem.hidden - column);
    }
    QK_UNROLL for (int at = 0; at < slots_at_once; ++at) {
      const RowVector<> values = results[at].widened();
      QK_UNROLL for (int index = 0; index < vector_size; ++index) {
        sums.at[index] = __builtin_fmaf(weights[at], values.at[index], sums.at[index]);
      }
    }
  }
  return sums;
}

template <class Target>
__global__ void __launch_bounds__(TokenVectors::threads) combine_kernel(const TokenVectors work) {
  const MoeProblem& problem = work.problem;
  const TokenVectors::Own own = work.own();
  const int column = own.vector * vector_size;
  pdl_wait_and_release();
  if (own.token < 0) return;

  RowVector<> sums{};
  with_built_type<float, Fp16, Bf16>(problem.results.type, [&]<class Result>() QK_INLINED {
    sums = weighted_sum<Result>(work, own.token, column);
  });
  with_built_type<float, Fp16, Bf16>(problem.out.type, [&]<class Out>() QK_INLINED {
    store_vector(problem.out.address<Out>(own.token) + column, sums, problem.hidden - column);
  });
}

template <class Config>
class Moe {
 public:
  using Problem = MoeProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& call) {
    if (problem.step == MoeStep::combine) {
      launch_vectors<combine_kernel<Target>>(problem, ceil_div(problem.hidden, vector_size), call);
    } else if (problem.slots() > 0) {
      sort_slots<Target>(problem, call);
      launch_vectors<gather_kernel<Target>>(problem, problem.permuted_stride / moe_row_alignment,
                                            call);
    }
  }

 private:
  using Target = typename Config::Target;

  template <auto kernel>
  static void launch_vectors(const Problem& problem, std::int64_t per_token, const Launch& call) {
    TokenVectors work{0, Divisor(per_token), problem};
    launch_blocks<Target, kernel>(ceil_div(problem.tokens * per_token, work.threads), work.threads,
                                  call, work);
  }
};

}  // namespace quantkernels::gpu::portable::moe
