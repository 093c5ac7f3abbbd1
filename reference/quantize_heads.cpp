#include "reference/quantize_heads.hpp"

#include <algorithm>
#include <utility>

namespace quantkernels::reference {
namespace {

// Of fp32 arithmetic on values of about 1 to 10.
constexpr double slack = 2e-5;

/// One head of one sequence.
struct Column {
  std::int64_t sequence;
  std::int64_t head;
  std::int64_t first;  ///< Among all the batch's tokens.
  std::int64_t length;
};

std::vector<Column> columns_of(const HeadsCase& problem) {
  std::vector<Column> columns;
  for (std::int64_t sequence = 0; sequence < problem.batches; ++sequence) {
    const auto start = [&](std::int64_t index) {
      return problem.starts.empty() ? index * problem.tokens : problem.starts[index];
    };
    for (std::int64_t head = 0; head < problem.heads; ++head) {
      columns.push_back({sequence, head, start(sequence), start(sequence + 1) - start(sequence)});
    }
  }
  return columns;
}

std::int64_t scale_index(const HeadsTrial& trial, const Column& column, std::int64_t token) {
  const Dims& block = trial.problem.block;
  const Dims& shape = trial.output.scales.shape;
  std::int64_t row = block[0] == 0 ? 0 : column.sequence;
  if (trial.problem.starts.empty()) {
    row = row * shape[1] + (block[1] == 0 ? 0 : token / block[1]);
  } else if (block[1] != 0) {
    row = column.first / block[1] + token / block[1] + (block[1] == 1 ? 0 : column.sequence);
  }
  return block[2] == 0 ? row : row * trial.problem.heads + column.head;
}

/// Rotated, and less the mean that the call used, which is checked too.
std::vector<Row> expected_rows(const HeadsTrial& trial, const Column& column,
                               const HostTensor& means, RoundingCheck& check) {
  const HeadsCase& problem = trial.problem;
  std::vector<Row> rows;
  Row average(problem.size);
  for (std::int64_t token = column.first; token < column.first + column.length; ++token) {
    const Row row = row_of(trial.input.contents, token * problem.heads + column.head);
    rows.push_back(problem.hadamard ? hadamard_rotated(row) : row);
    for (std::int64_t at = 0; at < problem.size; ++at) {
      average[at] += rows.back()[at] / static_cast<double>(column.length);
    }
  }
  if (!problem.has_mean) return rows;
  const std::int64_t mean_row = column.sequence * problem.heads + column.head;
  if (!problem.mean_given) check.require_row("mean", means, mean_row, average, slack);
  const Row mean = row_of(problem.mean_given ? trial.mean.contents : means, mean_row);
  for (Row& row : rows) std::ranges::transform(row, mean, row.begin(), std::minus());
  return rows;
}

Row with_factors(const HeadsTrial& trial, Row row, std::int64_t head) {
  if (!trial.factors.is_present()) return row;
  const std::int64_t group = trial.problem.heads / trial.problem.factor_rows;
  std::ranges::transform(row, row_of(trial.factors.contents, head / group), row.begin(),
                         std::multiplies());
  return row;
}

}  // namespace

HeadsTrial::HeadsTrial(HeadsCase described) : problem(std::move(described)) {
  HeadsCase& c = problem;
  if (c.starts.empty()) {
    input = {c.type, {c.batches, c.tokens, c.heads, c.size}};
    output = {c.codes, input.shape, c.block};
  } else {
    c.batches = std::ssize(c.starts) - 1;
    input = {c.type, {c.tokens, c.heads, c.size}};
    output = {c.codes, input.shape, {c.block[1], c.block[2], 0}};
    cu_seqlens = {DType::int32, {c.batches + 1}};
    const std::int64_t rows = c.block[1] == 1   ? c.tokens
                              : c.block[1] != 0 ? c.tokens / c.block[1] + c.batches
                              : c.block[0] != 0 ? c.batches
                                                : 1;
    output.scales.shape = {rows, output.scales.shape[1], 1};
  }
  if (c.has_mean) mean = {DType::fp32, {c.batches, 1, c.heads, c.size}};
  if (c.factor_rows > 0) factors = {DType::fp32, {c.factor_rows, c.size}};
}

void HeadsTrial::draw() {
  input.draw_normal(problem.seed, 0.5F);
  cu_seqlens.set_indices(problem.starts);
  output.values.poison();
  output.scales.poison();
  mean.poison();
  if (problem.scales_given) output.scales.draw_scales(problem.seed + 1);
  if (problem.mean_given) mean.draw_normal(problem.seed + 2);
  factors.draw_factors(problem.seed + 3);
}

QuantizeHeadsArgs HeadsTrial::args(const Placer& place) const {
  return {.input = place(input, false),
          .output = output.place(place),
          .hadamard = problem.hadamard,
          .mean = place(mean, true),
          .cu_seqlens = place(cu_seqlens, false),
          .scales_given = problem.scales_given,
          .mean_given = problem.mean_given,
          .channel_factors = place(factors, false)};
}

Accuracy HeadsTrial::check(std::span<const HostTensor> written) const {
  const HostTensor& values = written[0];
  const HostTensor& scales = written[1];
  RoundingCheck check;
  std::vector<bool> has_row(values.size() / problem.size);
  std::vector<bool> has_scale(scales.size(), !problem.scales_given && problem.block[1] != 1);
  std::vector<double> maxima(scales.size());
  for (const Column& column : columns_of(problem)) {
    const std::vector<Row> rows = expected_rows(*this, column, written[2], check);
    for (std::int64_t token = 0; token < column.length; ++token) {
      const std::int64_t row = (column.first + token) * problem.heads + column.head;
      const std::int64_t scale = scale_index(*this, column, token);
      const Row want = with_factors(*this, rows[token], column.head);
      check.require_row("output", values, row, want, slack, scales.get(scale));
      has_row[row] = true;
      has_scale[scale] = !problem.scales_given;
      maxima[scale] = std::max(maxima[scale], largest_size(want));
    }
  }
  for (std::int64_t scale = 0; scale < scales.size(); ++scale) {
    if (!has_scale[scale]) continue;
    check.require_scale("scale " + std::to_string(scale), scales.get(scale), maxima[scale], slack,
                        problem.codes);
  }
  check.require_unchanged("output", values, output.values.contents, has_row);
  check.require_unchanged("output.scales", scales, output.scales.contents, has_scale);
  return check.result();
}

}  // namespace quantkernels::reference
