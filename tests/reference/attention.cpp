#include "reference/attention.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <utility>

namespace quantkernels::reference {
namespace {

using Row = AttentionReference::Row;
using Run = AttentionReference::Run;

enum Axis { batch_axis, token_axis, head_axis, element_axis };

// Rows computed together, so that each key and value is decoded once for them all.
constexpr std::int64_t rows_per_task = 16;
constexpr double infinity = std::numeric_limits<double>::infinity();

std::int64_t extent(const HostOperand& operand, Axis axis) { return operand.values.shape()[axis]; }

void read_token(const HostOperand& operand, std::int64_t batch, std::int64_t token,
                std::int64_t head, std::span<double> real) {
  operand.read_row(
      (batch * extent(operand, token_axis) + token) * extent(operand, head_axis) + head, real);
}

double dot(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void add_multiple(std::span<double> sum, double weight, std::span<const double> value) {
#pragma omp simd
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += weight * value[i];
}

/// Turns a row's logits into its weights.
void softmax(std::span<double> logits, Row& row) {
  double largest = -infinity;
  for (const double logit : logits) {
    largest = std::max(largest, logit);
    row.largest_logit = std::max(row.largest_logit, std::abs(logit));
  }
  double sum = 0;
  for (double& logit : logits) {
    logit = std::exp(logit - largest);
    sum += logit;
  }
  for (double& weight : logits) weight /= sum;
  row.lse = largest + std::log(sum);
  row.sees_keys = !logits.empty();
}

void compute(const AttentionInputs& inputs, Run& run, std::int64_t first_row) {
  const std::int64_t count = std::min(rows_per_task, std::ssize(run.rows) - first_row);
  const std::span rows = std::span(run.rows).subspan(first_row, count);
  const std::int64_t head_size = extent(inputs.q, element_axis);
  const std::int64_t kv_head =
      run.head / (extent(inputs.q, head_axis) / extent(inputs.k, head_axis));
  const double scale = inputs.softmax_scale ? *inputs.softmax_scale : 1 / std::sqrt(head_size);

  std::vector<std::vector<double>> queries(count, std::vector<double>(head_size));
  std::vector<std::vector<double>> scores(count);
  for (std::int64_t row = 0; row < count; ++row) {
    const std::int64_t query = run.first_query + first_row + row;
    read_token(inputs.q, run.batch, query, run.head, queries[row]);
    scores[row].resize(inputs.visible_keys(query));
    rows[row].out.resize(extent(inputs.v, element_axis));
  }
  const std::int64_t keys = std::ssize(scores.back());

  std::vector<double> key(head_size);
  for (std::int64_t token = 0; token < keys; ++token) {
    read_token(inputs.k, run.batch, token, kv_head, key);
    for (std::int64_t row = 0; row < count; ++row) {
      if (token < std::ssize(scores[row])) scores[row][token] = scale * dot(queries[row], key);
    }
  }
  for (std::int64_t row = 0; row < count; ++row) softmax(scores[row], rows[row]);

  std::vector<double> value(extent(inputs.v, element_axis));
  for (std::int64_t token = 0; token < keys; ++token) {
    read_token(inputs.v, run.batch, token, kv_head, value);
    for (std::int64_t row = 0; row < count; ++row) {
      if (token < std::ssize(scores[row])) add_multiple(rows[row].out, scores[row][token], value);
    }
  }
}

std::vector<Run> choose_runs(const AttentionInputs& inputs, std::int64_t max_rows) {
  const std::int64_t queries = extent(inputs.q, token_axis);
  const std::int64_t heads = extent(inputs.q, head_axis);
  const std::int64_t all_heads = extent(inputs.q, batch_axis) * heads;
  if (queries == 0 || all_heads == 0) return {};

  // A tail too short to be measured alone joins the run before it.
  const std::int64_t tail_outputs = queries % rows_per_measure * extent(inputs.v, element_axis);
  const std::int64_t runs_per_head = std::max<std::int64_t>(
      queries / rows_per_measure + (tail_outputs >= outputs_per_measure ? 1 : 0), 1);
  const std::int64_t total = all_heads * runs_per_head;
  const std::int64_t wanted = max_rows / std::min(queries, rows_per_measure);
  const std::int64_t count = std::min(total, std::max<std::int64_t>(wanted, 2));

  std::vector<Run> runs;
  for (std::int64_t taken = 0; taken < count; ++taken) {
    const std::int64_t index = count == total ? taken : taken * (total - 1) / (count - 1);
    const std::int64_t head = index / runs_per_head;
    const std::int64_t first = index % runs_per_head * rows_per_measure;
    const bool is_last = (index + 1) % runs_per_head == 0;
    runs.push_back({head / heads, head % heads, first,
                    std::vector<Row>(is_last ? queries - first : rows_per_measure)});
  }
  return runs;
}

std::string name_of(const Run& run) {
  return "batch " + std::to_string(run.batch) + ", head " + std::to_string(run.head) +
         ", queries " + std::to_string(run.first_query) + " to " +
         std::to_string(run.first_query + std::ssize(run.rows) - 1);
}

bool is_close_lse(double got, const Row& want, DType input_type) {
  if (std::isnan(want.lse)) return std::isnan(got);
  const double bound = 2e-2 + (size_of(input_type) == 1 ? 1e-3 * want.largest_logit : 0);
  return got == want.lse || std::abs(got - want.lse) <= bound;
}

}  // namespace

Dims AttentionInputs::out_shape() const {
  Dims shape = q.values.shape();
  shape[element_axis] = extent(v, element_axis);
  return shape;
}

Dims AttentionInputs::lse_shape() const {
  return {extent(q, batch_axis), extent(q, head_axis), extent(q, token_axis)};
}

std::int64_t AttentionInputs::visible_keys(std::int64_t query) const {
  const std::int64_t keys = extent(k, token_axis);
  if (!causal) return keys;
  const std::int64_t offset =
      alignment == MaskAlignment::top_left ? 0 : keys - extent(q, token_axis);
  return std::clamp<std::int64_t>(query + offset + 1, 0, keys);
}

double attention_bound(DType input_type, DType out_type) {
  const double rounding = output_rounding_bound(out_type);
  switch (size_of(input_type)) {
    case 1: return 4e-2 + rounding;
    case 2: return 3e-3 + rounding;
    default: return 1e-5 + rounding;
  }
}

AttentionReference::AttentionReference(const AttentionInputs& inputs, std::int64_t max_rows)
    : input_type_(inputs.q.values.dtype()), runs_(choose_runs(inputs, max_rows)) {
  std::vector<std::pair<Run*, std::int64_t>> tasks;
  for (Run& run : runs_) {
    for (std::int64_t row = 0; row < std::ssize(run.rows); row += rows_per_task) {
      tasks.emplace_back(&run, row);
    }
  }
#pragma omp parallel for schedule(dynamic)
  for (const auto& task : tasks) compute(inputs, *task.first, task.second);
}

Accuracy AttentionReference::compare(const HostTensor& out, const HostTensor& lse) const {
  ErrorMeasure measure;
  std::vector<double> got(out.shape()[element_axis]);
  for (const Run& run : runs_) {
    measure.begin_part(name_of(run));
    for (std::int64_t row = 0; row < std::ssize(run.rows); ++row) {
      const Row& want = run.rows[row];
      const std::int64_t query = run.first_query + row;
      out.read(out.index_of({run.batch, query, run.head, 0}), got);
      for (std::size_t i = 0; i < got.size(); ++i) {
        if (want.sees_keys) {
          measure.add(got[i], want.out[i]);
        } else {
          measure.require_exactly(got[i], 0);
        }
      }
      if (!lse.is_present()) continue;
      const double got_lse = lse.at({run.batch, run.head, query});
      if (!is_close_lse(got_lse, want, input_type_)) {
        measure.report("the LSE of query " + std::to_string(query), got_lse, want.lse);
      }
    }
  }
  return measure.result(attention_bound(input_type_, out.dtype()));
}

}  // namespace quantkernels::reference
