#include "reference/append_kv.hpp"

#include <algorithm>
#include <complex>
#include <numeric>

#include "reference/random.hpp"

namespace quantkernels::reference {
namespace {

Row with_rotary(const AppendTrial& trial, Row row, std::int64_t token) {
  const AppendCase& problem = trial.problem;
  for (std::int64_t pair = 0; pair < problem.pairs; ++pair) {
    const auto axis =
        static_cast<std::int64_t>(problem.axes == 0 ? 0 : trial.rotary_axes.contents.get(pair));
    const auto position =
        static_cast<std::int64_t>(trial.positions.contents.get(axis * problem.tokens + token));
    const std::complex turn(trial.cos.contents.at({position, pair}),
                            trial.sin.contents.at({position, pair}));
    double& x = row[problem.rotary_offset + (problem.is_interleaved ? 2 * pair : pair)];
    double& y =
        row[problem.rotary_offset + (problem.is_interleaved ? 2 * pair + 1 : problem.pairs + pair)];
    const std::complex turned = std::complex(x, y) * turn;
    x = turned.real();
    y = turned.imag();
  }
  return row;
}

Row expected_row(const AppendTrial& trial, const TrialTensor& input, std::int64_t token,
                 std::int64_t head) {
  const std::int64_t heads = input.shape[1];
  Row row = row_of(input.contents, token * heads + head);
  if (&input == &trial.v) return row;
  row = with_rotary(trial, row, token);
  if (trial.problem.hadamard) row = hadamard_rotated(row);
  if (&input == &trial.k && trial.k_mean.is_present()) {
    const Row mean = row_of(trial.k_mean.contents, token % trial.problem.means * heads + head);
    std::ranges::transform(row, mean, row.begin(), std::minus());
  }
  if (!trial.smoothing.is_present()) return row;
  const Row factors = row_of(trial.smoothing.contents, head / (heads / trial.problem.kv_heads));
  std::ranges::transform(row, factors, row.begin(), [&](double value, double factor) {
    return &input == &trial.k ? value / factor : value * factor;
  });
  return row;
}

void check_part(const AppendTrial& trial, const std::string& name, const TrialTensor& input,
                const TrialOperand& before, std::span<const HostTensor> after,
                RoundingCheck& check) {
  if (!input.is_present()) return;
  const HostOperand got{after[0], after[1], before.block};
  const std::int64_t heads = input.shape[1];
  const std::int64_t size = input.shape[2];
  const bool computes_scales = before.scales.is_present() && !trial.problem.token_scales_given &&
                               before.block[before.block.size() - 3] == 1;
  std::vector<bool> has_row(got.values.size() / size);
  std::vector<bool> has_scale(got.scales.size());
  for (std::int64_t token = 0; token < trial.problem.tokens; ++token) {
    const auto slot =
        &input == &trial.q ? token : static_cast<std::int64_t>(trial.slots.contents.get(token));
    for (std::int64_t head = 0; slot >= 0 && head < heads; ++head) {
      const Row want = expected_row(trial, input, token, head);
      const double slack = 2e-6 * std::max(largest_size(want), 4.0);
      const std::int64_t row = slot * heads + head;
      const double scale =
          got.scales.is_present() ? got.scales.get(got.scale_index(row * size)) : 1;
      has_row[row] = true;
      if (computes_scales) {
        has_scale[row] = true;
        check.require_scale(name + "'s scale", scale, largest_size(want), slack,
                            got.values.dtype());
      }
      check.require_row(name, got.values, row, want, slack, scale);
    }
  }
  check.require_unchanged(name, got.values, before.values.contents, has_row);
  check.require_unchanged(name + ".scales", got.scales, before.scales.contents, has_scale);
}

}  // namespace

AppendTrial::AppendTrial(const AppendCase& described) : problem(described) {
  const AppendCase& c = problem;
  const std::int64_t pages = c.tokens / std::max<std::int64_t>(c.page_size, 1) + 2;
  k = {c.type, {c.tokens, c.kv_heads, c.head_size}};
  k_cache = {c.key_type, {pages, c.page_size, c.kv_heads, c.head_size}, c.cache_block};
  slots = {c.index_type, {c.tokens}};
  if (c.value_size > 0) {
    v = {c.type, {c.tokens, c.kv_heads, c.value_size}};
    v_cache = {c.value_type, {pages, c.page_size, c.kv_heads, c.value_size}, c.cache_block};
  }
  if (c.heads > 0) {
    q = {c.type, {c.tokens, c.heads, c.head_size}};
    q_out = {c.query_type, q.shape, c.query_block};
  }
  if (c.pairs > 0) {
    positions = c.axes == 0 ? slots : TrialTensor{c.index_type, {c.axes, c.tokens}};
    if (c.axes > 0) rotary_axes = {c.index_type, {c.pairs}};
    cos = sin = {c.has_fp32_table ? DType::fp32 : c.type, {table_rows, c.pairs}};
  }
  if (c.means > 0) k_mean = {DType::fp32, {c.means, 1, c.kv_heads, c.head_size}};
  if (c.has_smoothing) smoothing = {DType::fp32, {c.kv_heads, c.head_size}};
}

void AppendTrial::draw() {
  Random random(problem.seed);
  for (TrialTensor* tensor : {&q, &k, &v, &cos, &sin, &k_mean}) tensor->draw_normal(random.bits());
  for (TrialOperand* output : {&k_cache, &v_cache, &q_out}) {
    output->values.poison();
    output->scales.draw_scales(random.bits());
  }
  std::vector<std::int64_t> free(k_cache.values.shape[0] * problem.page_size);
  std::iota(free.begin(), free.end(), 0);
  for (std::int64_t token = 0; token < problem.tokens; ++token) {
    std::swap(free[token], free[random.between(token, std::ssize(free) - 1)]);
    if (problem.skips_tokens && token % 5 == 3) free[token] = QK_NO_SLOT;
  }
  free.resize(problem.tokens);
  slots.set_indices(free);
  const auto draw_indices = [&](TrialTensor& indices, std::int64_t end) {
    std::vector<std::int64_t> drawn(indices.is_present() ? indices.shape.product() : 0);
    for (std::int64_t& index : drawn) index = random.between(0, end - 1);
    indices.set_indices(drawn);
  };
  draw_indices(positions, table_rows);
  draw_indices(rotary_axes, problem.axes);
  smoothing.draw_factors(random.bits());
}

AppendKvArgs AppendTrial::args(const Placer& place) const {
  return {.k = place(k, false),
          .v = place(v, false),
          .slots = place(slots, false),
          .k_cache = k_cache.place(place),
          .v_cache = v_cache.place(place),
          .q = place(q, false),
          .q_out = q_out.place(place),
          .rotary = {.positions = place(positions, false),
                     .cos = place(cos, false),
                     .sin = place(sin, false),
                     .layout = problem.is_interleaved ? RotaryLayout::interleaved
                                                      : RotaryLayout::half_split,
                     .offset = problem.rotary_offset,
                     .axes = place(rotary_axes, false)},
          .hadamard = problem.hadamard,
          .k_mean = place(k_mean, false),
          .token_scales_given = problem.token_scales_given,
          .smoothing = place(smoothing, false)};
}

Accuracy AppendTrial::check(std::span<const HostTensor> written) const {
  RoundingCheck check;
  check_part(*this, "k_cache", k, k_cache, written, check);
  check_part(*this, "v_cache", v, v_cache, written.subspan(2), check);
  check_part(*this, "q_out", q, q_out, written.subspan(4), check);
  return check.result();
}

}  // namespace quantkernels::reference
