#include "reference/moe.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "reference/gemm.hpp"
#include "reference/quantize.hpp"
#include "reference/random.hpp"

namespace quantkernels::reference {
namespace {

bool is_quantized(DType type) { return detail::format_of(type).is_quantized; }
DType only_if(bool is_present, DType type) { return is_present ? type : DType::none; }

std::vector<std::int64_t> draw_ids(const MoeCase& problem) {
  Random random(problem.seed);
  std::vector<std::int64_t> tickets;
  for (std::int64_t expert = 0; expert < problem.experts; ++expert) {
    tickets.insert(tickets.end(), random.between(4, 28), expert);
  }
  std::vector<std::int64_t> ids;
  while (std::ssize(ids) < problem.tokens * problem.top_k) {
    const std::int64_t id =
        tickets.empty() ? QK_NO_EXPERT : tickets[random.bits() % tickets.size()];
    const std::int64_t place = std::ssize(ids) % problem.top_k;
    if (problem.routing == Routing::one_expert) {
      ids.push_back(problem.experts - 1);
    } else if (problem.routing == Routing::awkward) {
      ids.push_back(id % 2 == 0 ? id : QK_NO_EXPERT);
    } else if (place >= problem.experts || std::count(ids.end() - place, ids.end(), id) == 0) {
      ids.push_back(id);
    }
  }
  return ids;
}

/// Of each input with one expert's matrix, in its order of K, and with its bias.
std::vector<Row> products(const TrialMatrices& matrices, std::int64_t expert,
                          std::vector<Row> inputs) {
  const std::int64_t size = matrices.values.shape[1];
  if (matrices.k_order.is_present()) {
    const Row order = row_of(matrices.k_order.contents, expert);
    for (Row& input : inputs) {
      const Row given = input;
      std::ranges::transform(order, input.begin(),
                             [&](double column) { return given.at(std::llround(column)); });
    }
  }
  const Row bias = matrices.bias.is_present() ? row_of(matrices.bias.contents, expert) : Row(size);
  std::vector<Row> results(inputs.size(), bias);
#pragma omp parallel for if (size * matrices.values.shape[2] > 1 << 20)
  for (std::int64_t row = 0; row < size; ++row) {
    const Row weights = matrices.row(expert * size + row);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      results[index][row] +=
          std::inner_product(weights.begin(), weights.end(), inputs[index].begin(), 0.0);
    }
  }
  return results;
}

Row intermediate_of(const Row& sums, const MoeCase& problem) {
  Row row(problem.intermediate);
  for (std::size_t at = 0; at < row.size(); ++at) {
    row[at] = problem.gate == GateLayout::none ? activation_of(problem.activation, sums[at])
              : problem.gate == GateLayout::first
                  ? gated(problem.activation, sums[at], sums[row.size() + at])
                  : gated(problem.activation, sums[2 * at], sums[2 * at + 1]);
  }
  return problem.hadamard != 0 ? hadamard_rotated(row, problem.hadamard) : row;
}

double bound_of(const MoeCase& problem) {
  switch (problem.type) {
    case DType::fp32: return 3e-5 + output_rounding_bound(problem.out_type);
    case DType::fp16:
    case DType::bf16: return 1e-2;
    case DType::int8: return 3e-2;
    case DType::e4m3:
    case DType::e4m3fnuz: return 4e-2;
    default: return 8e-2;
  }
}

}  // namespace

TrialMatrices::TrialMatrices(const MoeCase& problem, bool is_weight, const Dims& shape)
    : values{is_weight ? problem.weight_type : problem.type, shape}, block(problem.block) {
  if (is_weight) {
    const Dims& each = problem.weight_block;
    block = each.size() == 2 ? Dims{1, each[0], each[1]} : each;
    const DType real = is_quantized(problem.type) ? problem.out_type : problem.type;
    bias = {only_if(problem.has_bias, real), {shape[0], shape[1]}};
    k_order = {only_if(problem.has_k_order, problem.id_type), {shape[0], shape[2]}};
    tensor_scale = {only_if(problem.has_tensor_scales, DType::fp32), {shape[0]}};
  }
  if (block.size() == 0) return;
  // e4m3 scales are for NVFP4's weights.
  const bool has_own_type = is_weight || problem.scale_type != DType::e4m3;
  scales = {has_own_type ? problem.scale_type : DType::fp32, scales_shape(shape, block)};
  zero_points = {only_if(is_weight && problem.has_zero_points, DType::int8), scales.shape};
}

void TrialMatrices::draw(std::uint64_t seed, float spread) {
  const Operand like{values.described(),
                     scales.described(),
                     block,
                     {},
                     {zero_points.described(), tensor_scale.described()}};
  drawn = random_gemm_operand(like, seed, {.spread = spread, .headroom_octaves = 1});
  values.contents = drawn.values;
  scales.contents = drawn.scales;
  zero_points.contents = drawn.zero_points;
  tensor_scale.contents = drawn.tensor_scale;
  bias.draw_normal(seed + 1);
  k_order.contents = random_k_order(k_order.described(), seed + 2);
}

Operand TrialMatrices::place(const Placer& placer) const {
  return {placer(values, false),
          placer(scales, false),
          block,
          {},
          {placer(zero_points, false), placer(tensor_scale, false)}};
}

Row TrialMatrices::row(std::int64_t index) const {
  Row real(values.shape[values.shape.size() - 1]);
  if (!real.empty()) drawn.read_row(index, real);
  return real;
}

MoeTrial::MoeTrial(const MoeCase& problem)
    : problem(problem),
      x(problem, false, {problem.tokens, problem.hidden}),
      gate_up(problem, true,
              {problem.experts, problem.intermediate * (problem.gate == GateLayout::none ? 1 : 2),
               problem.hidden}),
      down(problem, true, {problem.experts, problem.hidden, problem.intermediate}),
      ids{problem.id_type, {problem.tokens, problem.top_k}},
      weights{problem.routing_weight_type, ids.shape},
      out{problem.out_type, x.values.shape} {}

void MoeTrial::draw() {
  const auto spread_for = [](std::int64_t depth) { return 2 / std::sqrt(depth + 1.0F); };
  x.draw(problem.seed + 10, 1);
  gate_up.draw(problem.seed + 20, spread_for(problem.hidden));
  down.draw(problem.seed + 30, spread_for(problem.intermediate));
  ids.set_indices(draw_ids(problem));
  weights.draw_between(problem.seed, 0.05, 1);
  for (std::int64_t slot = 0; slot < ids.contents.size(); ++slot) {
    if (ids.contents.get(slot) == QK_NO_EXPERT) weights.contents.set(slot, NAN);
  }
  out.poison();
}

MoeArgs MoeTrial::args(const Placer& placer) const {
  return {.x = x.place(placer),
          .gate_up = gate_up.place(placer),
          .down = down.place(placer),
          .expert_ids = placer(ids, false),
          .expert_weights = placer(weights, false),
          .out = placer(out, true),
          .activation = problem.activation,
          .gate = problem.gate,
          .gate_up_bias = placer(gate_up.bias, false),
          .down_bias = placer(down.bias, false),
          .fast_accumulate = problem.fast_accumulate,
          .batch_invariant = problem.batch_invariant,
          .hadamard = problem.hadamard,
          .gate_up_k_order = placer(gate_up.k_order, false),
          .down_k_order = placer(down.k_order, false)};
}

Accuracy MoeTrial::check(std::span<const HostTensor> written) const {
  std::map<std::int64_t, Row> sums;                         // By token
  std::map<std::int64_t, std::vector<std::int64_t>> slots;  // By expert
  const std::int64_t count = std::min(problem.tokens, problem.checked_tokens);
  for (std::int64_t index = 0; index < count; ++index) {
    const std::int64_t token = index * (problem.tokens - 1) / std::max<std::int64_t>(count - 1, 1);
    sums[token].resize(problem.hidden);
    for (std::int64_t slot = token * problem.top_k; slot < (token + 1) * problem.top_k; ++slot) {
      slots[std::llround(ids.contents.get(slot))].push_back(slot);
    }
  }
  slots.erase(QK_NO_EXPERT);

  for (const auto& [expert, own] : slots) {
    std::vector<Row> rows;
    for (const std::int64_t slot : own) rows.push_back(x.row(slot / problem.top_k));
    rows = products(gate_up, expert, rows);
    for (Row& row : rows) row = intermediate_of(row, problem);
    rows = products(down, expert, rows);
    for (std::size_t index = 0; index < own.size(); ++index) {
      const double weight = weights.contents.get(own[index]);
      Row& sum = sums[own[index] / problem.top_k];
      for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += weight * rows[index][at];
    }
  }

  ErrorMeasure errors;
  std::int64_t measured = 0;
  for (const auto& [token, want] : sums) {
    if (measured++ % rows_per_measure == 0)
      errors.begin_part("the tokens from " + std::to_string(token));
    const bool has_no_expert = std::ranges::count(want, 0) == problem.hidden;
    for (std::int64_t at = 0; at < problem.hidden; ++at) {
      const double got = written[0].get(token * problem.hidden + at);
      has_no_expert ? errors.require_exactly(got, 0) : errors.add(got, want[at]);
    }
  }
  return errors.result(bound_of(problem));
}

}  // namespace quantkernels::reference
