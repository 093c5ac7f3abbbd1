// The backward norm's kernel. Blocks are persistent, so that there are few column sums to combine.
#pragma once

#include <cstdint>
#include <functional>

#include "gpu/portable/norm/column_sums.hpp"
#include "gpu/portable/norm/dropout.hpp"
#include "gpu/portable/norm/reduce.hpp"

namespace quantkernels::gpu::portable::norm {

struct BackwardParameters {
  RowLayout layout;
  SumLines lines;
  bool prefetches;  ///< The rows after next
  NormBackwardProblem problem;
};

template <class Tile>
class NormBackward {
 public:
  using Real = typename RowFragment<Tile>::Real;
  using Values = typename RowFragment<Tile>::Values;
  using Fetched = typename RowFragment<Tile>::Fetched;

  QK_DEVICE NormBackward(const BackwardParameters& parameters, const ThreadCoord<Tile>& coord)
      : layout_(parameters.layout),
        problem_(parameters.problem),
        per_column_(1 / static_cast<Real>(layout_.width)),
        coord_(coord),
        reducer_(layout_, coord),
        columns_(parameters.lines, layout_, coord) {}

  QK_DEVICE static void prefetch(const NormBackwardProblem& problem,
                                 const RowFragment<Tile>& fragment) {
    fragment.prefetch(problem.input);
    fragment.prefetch(problem.grad_output);
  }

  QK_DEVICE void held_rows(std::int64_t row, bool prefetches) {
    Inputs inputs;
    if constexpr (looks_ahead) {
      inputs = fetch(fragment_of(row));
      keep_weights();
    }
    for (; row < layout_.row_count; row += layout_.row_step) {
      const RowFragment<Tile> fragment = fragment_of(row);
      const FragmentDropout<Tile> dropout(problem_, fragment);
      if constexpr (!looks_ahead) inputs = fetch(fragment);
      Terms terms = terms_of(inputs);
      Fetched incoming;
      if constexpr (looks_ahead) {
        incoming = fetch_incoming(fragment);
        inputs = fetch(fragment_of(row + layout_.row_step));
        if (prefetches) prefetch(problem_, fragment_of(row + 2 * layout_.row_step));
      }
      apply_weights<true>(fragment, dropout, terms);
      if constexpr (!looks_ahead) incoming = fetch_incoming(fragment);
      store(fragment, dropout, terms, reduce(row_sums(terms)), incoming);
    }
    columns_.release(0);
    columns_.write_total();
  }

  /// Reads each row twice, and stores in the second pass alone, as it may overwrite the inputs.
  /// That pass takes one chunk down a batch of rows, whose column sums so stay in registers.
  QK_DEVICE void chunked_rows(std::int64_t first_row, int batch) {
    __shared__ RowSums batch_sums[max_batch][Tile::min_rows + 1];
    for (; first_row < layout_.row_count; first_row += batch * layout_.row_step) {
      const auto row = [&](int index) { return first_row + index * layout_.row_step; };
      int rows = 0;
      for (; rows < batch && row(rows) < layout_.row_count; ++rows) {
        const RowSums sums = measure(row(rows));
        if (coord_.rank == 0) batch_sums[rows][coord_.slot] = sums;
      }
      block_barrier();
      // Backward, what was read last is still in the cache.
      for (int chunk = layout_.chunks - 1; chunk >= 0; --chunk) {
        for (int index = rows - 1; index >= 0; --index) {
          const RowFragment<Tile> fragment = fragment_of(row(index), chunk);
          const FragmentDropout<Tile> dropout(problem_, fragment);
          const Inputs inputs = fetch(fragment);
          const Fetched incoming = fetch_incoming(fragment);
          Terms terms = terms_of(inputs);
          apply_weights<true>(fragment, dropout, terms);
          store(fragment, dropout, terms, batch_sums[index][coord_.slot], incoming);
        }
        columns_.release(chunk);
      }
      block_barrier();
    }
    columns_.write_total();
  }

  /// Whether the next row's loads are in flight while this one is worked on.
  static constexpr bool looks_ahead = Tile::holds_rows && Tile::has_spare_registers;
  static constexpr int kept_weight_bytes = looks_ahead ? Tile::max_threads * sizeof(Values) : 0;
  static constexpr int max_batch = 32 / Tile::min_rows;

 private:
  struct Inputs {
    Fetched z;
    Fetched gradient;
    Real mean;
    Real rstd;
  };

  struct Terms {
    Values normalized;  ///< ẑ
    Values gradient;    ///< The output's, and after `apply_weights`, g
    Real rstd;
  };

  struct RowSums {
    Real gradient;  ///< Σ g
    Real product;   ///< Σ g × ẑ

    QK_DEVICE RowSums operator+(const RowSums& other) const {
      return {gradient + other.gradient, product + other.product};
    }
  };

  QK_DEVICE RowFragment<Tile> fragment_of(std::int64_t first_row, int chunk = 0) const {
    return {layout_, coord_, first_row, chunk};
  }

  QK_DEVICE Inputs fetch(const RowFragment<Tile>& fragment) const {
    const auto statistic = [&](const RowTensor& tensor, bool is_used) -> Real {
      return is_used && fragment.row_exists() ? *fragment.template row_of<const Real>(tensor) : 0;
    };
    return {fragment.fetch(problem_.input), fragment.fetch(problem_.grad_output),
            statistic(problem_.mean, !problem_.is_rms), statistic(problem_.rstd, true)};
  }

  QK_DEVICE Fetched fetch_incoming(const RowFragment<Tile>& fragment) const {
    return problem_.grad_sum.is_present ? fragment.fetch(problem_.grad_sum) : Fetched{};
  }

  QK_DEVICE static Terms terms_of(const Inputs& inputs) {
    Terms terms;
    unrolled<Tile::values>([&](int i) {
      terms.normalized.at[i] = (inputs.z[i] - inputs.mean) * inputs.rstd;
      terms.gradient.at[i] = inputs.gradient[i];
    });
    terms.rstd = inputs.rstd;
    return terms;
  }

  /// Takes the gradient back through the steps that follow ẑ.
  template <bool sums_columns>
  QK_DEVICE void apply_weights(const RowFragment<Tile>& fragment,
                               const FragmentDropout<Tile>& dropout, Terms& terms) {
    Values& gradient = terms.gradient;
    fragment.combine(gradient, problem_.smoothing, std::multiplies{});
    dropout.apply(DropoutPlace::after, gradient);
    if constexpr (sums_columns) {
      columns_.template add<weight_sum>(
          fragment, [&](int i) { return gradient.at[i] * terms.normalized.at[i]; });
      columns_.template add<bias_sum>(fragment, [&](int i) { return gradient.at[i]; });
    }
    if constexpr (looks_ahead) {
      unrolled<Tile::values / 4>([&](int at) {
        const FourWeights weights = kept_weights(at);
        unrolled<4>([&](int i) { gradient.at[4 * at + i] *= weights.at[i]; });
      });
    } else {
      multiply_by_weights(fragment, gradient);
    }
  }

  struct alignas(16) FourWeights {
    Real at[4];
  };

  /// Loads return in order, so weights from global memory would wait behind the next row.
  QK_DEVICE static FourWeights& kept_weights(int at) {
    __shared__ FourWeights weights[Tile::values / 4][Tile::max_threads];
    return weights[at][thread_index()];
  }

  QK_DEVICE void keep_weights() const {
    Values weights;
    unrolled<Tile::values>([&](int i) { weights.at[i] = 1; });
    multiply_by_weights(fragment_of(0), weights);
    unrolled<Tile::values>([&](int i) { kept_weights(i / 4).at[i % 4] = weights.at[i]; });
  }

  QK_DEVICE void multiply_by_weights(const RowFragment<Tile>& fragment, Values& values) const {
    const Real offset = problem_.weight_offset;
    fragment.combine(values, problem_.weight,
                     [&](Real value, Real weight) { return value * (weight + offset); });
  }

  QK_DEVICE static RowSums row_sums(const Terms& terms) {
    RowSums sums{};
    unrolled<Tile::values>([&](int i) {
      sums = sums + RowSums{terms.gradient.at[i], terms.gradient.at[i] * terms.normalized.at[i]};
    });
    return sums;
  }

  QK_DEVICE RowSums reduce(const RowSums& own) {
    phase_ ^= 1;
    return reducer_.sum(own, phase_);
  }

  QK_DEVICE RowSums measure(std::int64_t row) {
    RowSums sums{};
    for (int chunk = 0; chunk < layout_.chunks; ++chunk) {
      const RowFragment<Tile> fragment = fragment_of(row, chunk);
      const FragmentDropout<Tile> dropout(problem_, fragment);
      Terms terms = terms_of(fetch(fragment));
      apply_weights<false>(fragment, dropout, terms);
      sums = sums + row_sums(terms);
    }
    return reduce(sums);
  }

  QK_DEVICE void store(const RowFragment<Tile>& fragment, const FragmentDropout<Tile>& dropout,
                       const Terms& terms, const RowSums& sums, const Fetched& incoming) {
    const Real mean_gradient = problem_.is_rms ? 0 : sums.gradient * per_column_;
    const Real mean_product = sums.product * per_column_;
    Values dz;
    unrolled<Tile::values>([&](int i) {
      dz.at[i] = terms.rstd *
                 (terms.gradient.at[i] - mean_gradient - terms.normalized.at[i] * mean_product);
    });
    if (problem_.grad_sum.is_present)
      unrolled<Tile::values>([&](int i) { dz.at[i] += incoming[i]; });
    fragment.store(problem_.grad_residual, dz);
    dropout.apply(DropoutPlace::before, dz);
    fragment.store(problem_.grad_input, dz);
    columns_.template add<input_bias_sum>(fragment, [&](int i) { return dz.at[i]; });
  }

  const RowLayout& layout_;
  const NormBackwardProblem& problem_;
  Real per_column_;
  const ThreadCoord<Tile>& coord_;
  RowReducer<Tile> reducer_;
  ColumnSums<Tile> columns_;
  int phase_ = 0;
};

template <class Tile>
__global__ void __launch_bounds__(Tile::max_threads)
    norm_backward(const BackwardParameters parameters) {
  const ThreadCoord<Tile> coord(parameters.layout);
  const std::int64_t first_row = std::int64_t{block_index()} * parameters.layout.rows;
  NormBackward<Tile>::prefetch(parameters.problem, {parameters.layout, coord, first_row});
  pdl_wait_and_release();
  NormBackward<Tile> norm(parameters, coord);
  if constexpr (Tile::holds_rows) {
    norm.held_rows(first_row, parameters.prefetches);
  } else {
    norm.chunked_rows(first_row, parameters.lines.are_shared ? 1 : norm.max_batch);
  }
}

}  // namespace quantkernels::gpu::portable::norm
