// The forward norm's kernel. A row's threads keep it in registers if the tile has one chunk, and
// otherwise keep as much of it as fits in shared memory.
#pragma once

#include <cstdint>
#include <functional>

#include "gpu/arch/square_root.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/norm/output.hpp"

namespace quantkernels::gpu::portable::norm {

template <class Real>
struct ForwardParameters {
  RowLayout layout;
  std::int64_t first_row;
  int prefetching_blocks;  ///< Those that prefetch their rows before the PDL wait
  int kept_chunks;         ///< How many of each thread's chunks wait in shared memory
  Real per_column;         ///< 1 / width
  Real eps;
  NormProblem problem;
};

template <class Tile>
class NormForward {
 public:
  using Real = typename RowFragment<Tile>::Real;
  using Values = typename RowFragment<Tile>::Values;
  using Output = ForwardOutput<Tile>;

  QK_DEVICE NormForward(const ForwardParameters<Real>& parameters, const ThreadCoord<Tile>& coord)
      : layout_(parameters.layout),
        problem_(parameters.problem),
        kept_chunks_(parameters.kept_chunks),
        per_column_(parameters.per_column),
        eps_(parameters.eps),
        coord_(coord),
        reducer_(layout_, coord) {}

  QK_DEVICE void prefetch(std::int64_t first_row) const {
    const RowFragment<Tile> fragment(layout_, coord_, first_row);
    fragment.prefetch(problem_.input);
    fragment.prefetch(problem_.residual);
    if (block_index() != 0) return;
    fragment.prefetch(problem_.weight);
    fragment.prefetch(problem_.bias);
  }

  QK_DEVICE void held_rows(std::int64_t first_row) {
    const RowFragment<Tile> fragment(layout_, coord_, first_row);
    const FragmentDropout<Tile> dropout(problem_, fragment);
    Values values = gather(fragment, dropout);
    fragment.store(problem_.sum, values);

    if (!problem_.is_rms) {
      const Real mean = settle_mean(fragment, total(values));
      fragment.for_each_present([&](int i) { values.at[i] -= mean; });
    }
    const Real rstd = settle_rstd(fragment, squares(values));

    const Output output(problem_, coord_, fragment);
    output.normalize(values, rstd, dropout);
    const bool needs_row_amax = Output::needs_row_amax(problem_);
    const MagnitudeBits amax = needs_row_amax || problem_.has_amax ? output.largest(values) : 0;
    report_amax(amax);
    output.store(values, needs_row_amax ? reducer_.largest(amax) : 0);
  }

  QK_DEVICE void chunked_rows(std::int64_t first_row) {
    Moments own;
    for (int chunk = 0; chunk < layout_.chunks; ++chunk) {
      const RowFragment<Tile> fragment(layout_, coord_, first_row, chunk);
      const FragmentDropout<Tile> dropout(problem_, fragment);
      const Values values = gather(fragment, dropout);
      if (chunk < kept_chunks_) keep(chunk, values);
      own.add(fragment, values, problem_.is_rms);
    }
    const RowFragment<Tile> first(layout_, coord_, first_row);
    const Real mean = problem_.is_rms ? 0 : settle_mean(first, own.count * own.mean);
    const Real rstd = settle_rstd(first, own.squares_about(mean));

    // A row's scale takes one more pass. Only the last one stores, as it may overwrite the inputs.
    MagnitudeBits amax = 0;
    MagnitudeBits row_amax = 0;
    for (bool stores = !Output::needs_row_amax(problem_);; stores = true) {
      for (int chunk = 0; chunk < layout_.chunks; ++chunk) {
        const RowFragment<Tile> fragment(layout_, coord_, first_row, chunk);
        const FragmentDropout<Tile> dropout(problem_, fragment);
        Values values = chunk < kept_chunks_ ? kept(chunk) : gather(fragment, dropout);
        if (stores) fragment.store(problem_.sum, values);
        unrolled<Tile::values>([&](int i) { values.at[i] -= mean; });
        const Output output(problem_, coord_, fragment);
        output.normalize(values, rstd, dropout);
        amax = larger(amax, output.largest(values));
        if (stores) output.store(values, row_amax);
      }
      if (stores) return report_amax(amax);
      row_amax = reducer_.largest(amax);
    }
  }

 private:
  /// Of the values that one thread has seen, merged as by Chan, Golub and LeVeque.
  struct Moments {
    Real count = 0;
    Real mean = 0;
    Real own_squares = 0;

    QK_DEVICE Real squares_about(Real centre) const {
      return own_squares + count * (mean - centre) * (mean - centre);
    }

    QK_DEVICE void add(const RowFragment<Tile>& fragment, Values values, bool is_rms) {
      if (!fragment.has(0)) return;
      Real added = 0;
      unrolled<Tile::vectors>([&](int at) { added += fragment.has(at) ? Tile::vector_size : 0; });
      const Real next = is_rms ? 0 : mean + (total(values) - added * mean) / (count + added);
      fragment.for_each_present([&](int i) { values.at[i] -= next; });
      *this = {count + added, next, squares_about(next) + squares(values)};
    }
  };

  /// z = dropout(input + input_bias) + residual
  QK_DEVICE Values gather(const RowFragment<Tile>& fragment,
                          const FragmentDropout<Tile>& dropout) const {
    const auto input = fragment.fetch(problem_.input);
    Values z;
    // Without the steps in between, there are registers to have both loads in flight.
    if (problem_.residual.is_present && !problem_.input_bias.is_present &&
        problem_.dropout.place != DropoutPlace::before) {
      const auto residual = fragment.fetch(problem_.residual);
      unrolled<Tile::values>([&](int i) { z.at[i] = input[i] + residual[i]; });
      return z;
    }
    unrolled<Tile::values>([&](int i) { z.at[i] = input[i]; });
    fragment.combine(z, problem_.input_bias, std::plus{});
    dropout.apply(DropoutPlace::before, z);
    if (problem_.residual.is_present) {
      const auto residual = fragment.fetch(problem_.residual);
      unrolled<Tile::values>([&](int i) { z.at[i] += residual[i]; });
    }
    return z;
  }

  /// Four running sums hide the adder's latency.
  template <class Term>
  QK_DEVICE static Real sum_of(const Values& values, const Term& term) {
    Real sums[4]{};
    unrolled<Tile::values>([&](int i) { sums[i % 4] += term(values.at[i]); });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  QK_DEVICE static Real total(const Values& values) {
    return sum_of(values, [](Real value) { return value; });
  }

  QK_DEVICE static Real squares(const Values& values) {
    return sum_of(values, [](Real value) { return value * value; });
  }

  QK_DEVICE Real settle_mean(const RowFragment<Tile>& fragment, Real own_total) {
    const Real total = reducer_.sum(own_total, 0);
    const Real rough = total * per_column_;
    // The correction makes it exact where a quotient would be, so that a constant row gives 0.
    return save(fragment, problem_.mean,
                rough + (total - rough * static_cast<Real>(layout_.width)) * per_column_);
  }

  QK_DEVICE Real settle_rstd(const RowFragment<Tile>& fragment, Real own_squares) {
    return save(fragment, problem_.rstd,
                inverse_square_root(reducer_.sum(own_squares, 1) * per_column_ + eps_));
  }

  QK_DEVICE Real save(const RowFragment<Tile>& fragment, const RowTensor& statistic,
                      Real value) const {
    if (statistic.is_present && coord_.rank == 0 && fragment.row_exists())
      *fragment.template row_of<Real>(statistic) = value;
    return value;
  }

  /// The whole block calls it, once.
  QK_DEVICE void report_amax(MagnitudeBits own) const {
    if (!problem_.has_amax) return;
    const float before = thread_index() == 0 ? GlobalAtomics::load(problem_.amax) : 0;
    const MagnitudeBits amax = largest_in_block<Tile::Target::wave_size>(own, layout_.threads);
    if (thread_index() == 0) raise_amax<GlobalAtomics>(problem_.amax, before, amax);
  }

  /// Each thread has its own places in shared memory, so no barrier is needed.
  QK_DEVICE static Real& kept_value(int chunk, int index) {
    return (&shared_memory<Real>())[(chunk * Tile::values + index) * Tile::max_threads +
                                    thread_index()];
  }

  QK_DEVICE static void keep(int chunk, const Values& values) {
    unrolled<Tile::values>([&](int i) { kept_value(chunk, i) = values.at[i]; });
  }

  QK_DEVICE static Values kept(int chunk) {
    Values values;
    unrolled<Tile::values>([&](int i) { values.at[i] = kept_value(chunk, i); });
    return values;
  }

  const RowLayout& layout_;
  const NormProblem& problem_;
  int kept_chunks_;
  Real per_column_;
  Real eps_;
  const ThreadCoord<Tile>& coord_;
  RowReducer<Tile> reducer_;
};

template <class Tile>
__global__ void __launch_bounds__(Tile::max_threads)
    norm_forward(const ForwardParameters<typename RowFragment<Tile>::Real> parameters) {
  const RowLayout& layout = parameters.layout;
  const ThreadCoord<Tile> coord(layout);
  NormForward<Tile> norm(parameters, coord);
  const std::int64_t row = parameters.first_row + std::int64_t{block_index()} * layout.rows;
  if (block_index() < parameters.prefetching_blocks) norm.prefetch(row);
  pdl_wait_and_release();
  if constexpr (Tile::holds_rows) {
    norm.held_rows(row);
  } else {
    norm.chunked_rows(row);
  }
}

}  // namespace quantkernels::gpu::portable::norm
