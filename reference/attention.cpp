#include "reference/attention.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <utility>

#include "reference/casts.hpp"

namespace quantkernels::reference {
namespace {

using Row = AttentionReference::Row;
using Run = AttentionReference::Run;

// Rows computed together, so that each key and value is decoded once for them all.
constexpr std::int64_t rows_per_task = 16;
constexpr double infinity = std::numeric_limits<double>::infinity();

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

/// A row while it is computed.
struct Query {
  std::int64_t index;
  Tokens seen;
  std::vector<double> real;
  std::vector<double> scores;  ///< One for each key that it sees: logits, and then weights.
};

void adjust_logits(const AttentionInputs& inputs, const Run& run, Query& query) {
  const std::int64_t batch = run.sequence.index;
  const double cap = inputs.softcap;
  const double slope =
      inputs.alibi_slopes.is_present() ? broadcast_at(inputs.alibi_slopes, {batch, run.head}) : 0;
  const std::int64_t diagonal = inputs.diagonal_key(run.sequence, query.index);
  std::int64_t key = query.seen.begin;
  for (double& logit : query.scores) {
    if (cap != 0) logit = cap * std::tanh(logit / cap);
    logit += inputs.bias_at({batch, run.head, query.index, key});
    logit -= slope * static_cast<double>(std::abs(diagonal - key++));
  }
}

/// Turns a row's logits into its weights.
void softmax(std::span<double> logits, double sink, Row& row) {
  row.sees_keys = std::ranges::any_of(logits, [](double logit) { return logit != -infinity; });
  row.lse = sink;
  if (!row.sees_keys) return;
  const double largest = std::max(sink, std::ranges::max(logits));
  double sum = std::exp(sink - largest);
  for (double& logit : logits) {
    logit = std::exp(logit - largest);
    sum += logit;
  }
  for (double& weight : logits) weight /= sum;
  row.lse = largest + std::log(sum);
}

void compute(const AttentionInputs& inputs, Run& run, std::int64_t first_row) {
  const std::int64_t count = std::min(rows_per_task, std::ssize(run.rows) - first_row);
  const std::span rows = std::span(run.rows).subspan(first_row, count);
  const std::int64_t kv_head = run.head / (inputs.heads() / inputs.kv_heads());
  const double scale = inputs.scale();
  const double sink = inputs.sinks.is_present() ? inputs.sinks.get(run.head) : -infinity;

  std::vector<Query> queries;
  for (std::int64_t row = 0; row < count; ++row) {
    const std::int64_t index = run.first_query + first_row + row;
    const Tokens seen = inputs.visible_keys(run.sequence, index);
    queries.push_back({index, seen, std::vector<double>(inputs.head_size()), {}});
    inputs.read_query(run.sequence, index, run.head, queries.back().real);
    rows[row].out.resize(inputs.value_size());
  }
  const Tokens keys{queries.front().seen.begin, queries.back().seen.end};

  std::vector<double> key(inputs.head_size());
  for (std::int64_t token = keys.begin; token < keys.end; ++token) {
    inputs.read_key(run.sequence, token, kv_head, key);
    for (std::int64_t row = 0; row < count; ++row) {
      if (!queries[row].seen.contains(token)) continue;
      const double logit = queries[row].scores.emplace_back(scale * dot(queries[row].real, key));
      rows[row].largest_logit = std::max(rows[row].largest_logit, std::abs(logit));
    }
  }
  for (std::int64_t row = 0; row < count; ++row) {
    adjust_logits(inputs, run, queries[row]);
    softmax(queries[row].scores, sink, rows[row]);
  }

  std::vector<double> value(inputs.value_size());
  for (std::int64_t token = keys.begin; token < keys.end; ++token) {
    inputs.read_value(run.sequence, token, kv_head, value);
    for (std::int64_t row = 0; row < count; ++row) {
      const Query& query = queries[row];
      if (!query.seen.contains(token) || !rows[row].sees_keys) continue;
      const double kept =
          inputs.dropout.probability == 0
              ? 1
              : inputs.dropout_factor({run.sequence.index, run.head, query.index, token});
      add_multiple(rows[row].out, kept * query.scores[token - query.seen.begin], value);
    }
  }
}

std::vector<Run> choose_runs(const AttentionInputs& inputs, std::int64_t max_rows) {
  const auto runs_per_head = [&](std::int64_t queries) {
    // A tail too short to be measured alone joins the run before it.
    const bool has_tail = queries % rows_per_measure * inputs.value_size() >= outputs_per_measure;
    return std::max<std::int64_t>(queries / rows_per_measure + (has_tail ? 1 : 0),
                                  queries > 0 ? 1 : 0);
  };
  std::vector<std::int64_t> starts{0};
  std::int64_t all_rows = 0;
  for (std::int64_t batch = 0; batch < inputs.batches(); ++batch) {
    const std::int64_t queries = inputs.sequence(batch).queries.size();
    starts.push_back(starts.back() + inputs.heads() * runs_per_head(queries));
    all_rows += inputs.heads() * queries;
  }
  const std::int64_t total = starts.back();
  if (total == 0) return {};
  const std::int64_t count =
      std::min(total, std::max<std::int64_t>(max_rows / (all_rows / total), 2));

  std::vector<Run> runs;
  for (std::int64_t taken = 0; taken < count; ++taken) {
    const std::int64_t number = count == total ? taken : taken * (total - 1) / (count - 1);
    const auto start = std::prev(std::ranges::upper_bound(starts, number));
    const SequenceTokens sequence = inputs.sequence(start - starts.begin());
    const std::int64_t per_head = runs_per_head(sequence.queries.size());
    const auto [head, place] = std::div(number - *start, per_head);
    const std::int64_t first = place * rows_per_measure;
    const std::int64_t rows =
        place + 1 == per_head ? sequence.queries.size() - first : rows_per_measure;
    runs.push_back({sequence, head, first, std::vector<Row>(rows)});
  }
  return runs;
}

std::string name_of(const Run& run) {
  return "batch " + std::to_string(run.sequence.index) + ", head " + std::to_string(run.head) +
         ", queries " + std::to_string(run.first_query) + " to " +
         std::to_string(run.first_query + std::ssize(run.rows) - 1);
}

bool is_close_lse(double got, const Row& want, DType input_type) {
  if (std::isnan(want.lse)) return std::isnan(got);
  const double bound = 2e-2 + (size_of(input_type) == 1 ? 1e-3 * want.largest_logit : 0);
  return got == want.lse || std::abs(got - want.lse) <= bound;
}

/// The finite values of an 8-bit format, in order; none for a wider one.
std::vector<double> grid_of(DType format) {
  std::vector<double> grid;
  for (int code = 0; code < 256 && size_of(format) == 1; ++code) {
    if (const double value = code_value(format, code); std::isfinite(value)) grid.push_back(value);
  }
  std::ranges::sort(grid);
  return grid;
}

/// Of the numbers that a saturating cast to the grid turns into `got`, the nearest to `want`.
double unround(std::span<const double> grid, double got, double want) {
  if (grid.empty() || std::isnan(got)) return got;
  const auto [first, end] = std::ranges::equal_range(grid, got);
  const double least = first == grid.begin() ? -infinity : (got + *std::prev(first)) / 2;
  const double most = end == grid.end() ? infinity : (got + *end) / 2;
  return std::isnan(want) ? got : std::clamp(want, least, most);
}

/// The same for fp16's subnormals, whose rounding no relative bound covers. A sink that outweighs
/// every key leaves such outputs.
double unround_subnormal(DType type, double got, double want) {
  if (type != DType::fp16 || !(std::abs(got) < 0x1p-14) || std::isnan(want)) return got;
  return std::clamp(want, got - 0x1p-25, got + 0x1p-25);
}

}  // namespace

double attention_bound(DType narrowest_input, DType out_type) {
  const double rounding = output_rounding_bound(out_type);
  switch (size_of(narrowest_input)) {
    case 1: return 4e-2 + rounding;
    case 2: return 3e-3 + rounding;
    default: return 1e-5 + rounding;
  }
}

AttentionReference::AttentionReference(const AttentionInputs& inputs, std::int64_t max_rows)
    : narrowest_input_(inputs.k.values.dtype()),
      out_scales_(inputs.out_scales),
      runs_(choose_runs(inputs, max_rows)) {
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
  const int rank = out.shape().size();
  const std::vector<double> grid = grid_of(out.dtype());
  ErrorMeasure measure;
  std::vector<double> got(out.shape()[rank - 1]);
  for (const Run& run : runs_) {
    measure.begin_part(name_of(run));
    const std::int64_t batch = run.sequence.index;
    const double scale =
        out_scales_.is_present() ? broadcast_at(out_scales_, {0, 0, run.head, 0}) : 1;
    std::int64_t query = run.first_query;
    for (const Row& want : run.rows) {
      const std::int64_t token = run.sequence.queries.begin + query;
      out.read(out.index_of(rank == 4 ? Dims{batch, token, run.head, 0} : Dims{token, run.head, 0}),
               got);
      for (std::size_t i = 0; i < got.size(); ++i) {
        if (want.sees_keys) {
          const double value = unround_subnormal(out.dtype(), got[i], want.out[i]);
          measure.add(unround(grid, value, want.out[i] / scale) * scale, want.out[i]);
        } else {
          measure.require_exactly(got[i], 0);
        }
      }
      if (lse.is_present()) {
        const double got_lse = broadcast_at(lse, {batch, run.head, token});
        if (!is_close_lse(got_lse, want, narrowest_input_)) {
          measure.report("the LSE of query " + std::to_string(query), got_lse, want.lse);
        }
      }
      ++query;
    }
  }
  return measure.result(attention_bound(narrowest_input_, out.dtype()));
}

}  // namespace quantkernels::reference
