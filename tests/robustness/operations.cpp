// A valid call of each operation, at any sizes.
#include <algorithm>
#include <cstdint>

#include "robustness/call.hpp"

namespace quantkernels::test {
namespace {

using enum DType;
using enum Use;

/// Sizes may be as large as their type allows, and these then wrap.
std::int64_t plus_one(std::int64_t size) { return static_cast<std::int64_t>(Wide{size} + 1); }
std::int64_t times(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(Wide{a} * b);
}

DType only_if(bool is_present, DType type) { return is_present ? type : none; }
DType index_type(Call& call) { return call.maybe() ? int64 : int32; }

/// Cuts `total` rows evenly.
void starts(Call& call, qk_tensor& field, DType type, std::int64_t pieces, std::int64_t total) {
  call.indices(field, type, {plus_one(pieces)}, [=](std::int64_t index) {
    return index == 0 ? 0 : static_cast<std::int64_t>(Wide{total} * index / pieces);
  });
}

Dims without_batch(bool is_packed, const Dims& dims) {
  return is_packed && dims.size() != 0 ? Dims(std::span(dims.begin() + 1, dims.end())) : dims;
}

Dims row_block(Call& call) { return call.maybe() ? Dims{1, 1, 128} : Dims{1, 1, 0}; }

void draw_seeded_dropout(Call& call, qk_dropout& dropout, bool drops) {
  dropout.probability = drops ? 0.25 : 0;
  call.tensor(dropout.mask, read, none, {});
  call.tensor(dropout.device_seed, read, only_if(drops, call.maybe(int64)), {});
  call.tensor(dropout.device_offset, read, only_if(drops, call.maybe(int64)), {1});
}

void draw_attention(Call& call) {
  qk_attention_args& args = call.args.attention;
  const auto [batch, rows, keys, kv_heads, width] = call.sizes;
  const std::int64_t heads = call.maybe() ? times(kv_heads, 2) : kv_heads;
  const DType input = call.type("input");
  const DType value = call.type("value", input);
  const bool packs_q = call.maybe();
  const bool is_paged = call.maybe();
  const bool packs_k = packs_q && !is_paged && call.maybe();
  const std::string& mode = call.instance.scale_mode;
  const auto block = [&](bool is_packed, std::int64_t tokens) {
    if (mode == "no_scale") return Dims{};
    return without_batch(is_packed, mode == "pertensor" ? Dims{0, 0, 0, 0} : Dims{1, tokens, 1, 0});
  };

  const Dims q = without_batch(packs_q, {batch, rows, heads, width});
  const std::int64_t pages_each = keys / 16 + 1;
  const Dims k = is_paged ? Dims{times(batch, pages_each), 16, kv_heads, width}
                          : without_batch(packs_k, {batch, keys, kv_heads, width});
  const Dims k_block = block(packs_k, is_paged ? 1 : 128);
  call.operand(args.q, read, input, q, block(packs_q, 128), packs_q ? batch : 0);
  call.operand(args.k, read, input == int8 ? int8 : value, k, k_block, packs_k ? batch : 0);
  call.operand(args.v, read, value, k, k_block, packs_k ? batch : 0);
  call.operand(args.out, written, fp32, q);
  call.tensor(args.lse, written, call.maybe(fp32), without_batch(packs_q, {batch, heads, rows}));

  const DType index = index_type(call);
  starts(call, args.cu_seqlens_q, only_if(packs_q, index), batch, rows);
  starts(call, args.cu_seqlens_k, only_if(packs_k, index), batch, keys);
  call.indices(args.kv_lengths, only_if(is_paged || (!packs_k && call.maybe()), index), {batch},
               [&](std::int64_t sequence) { return call.sizes.keys / (sequence + 1); });
  call.indices(args.page_table, only_if(is_paged, index), {batch, pages_each},
               [](std::int64_t entry) { return entry; });
  if (is_paged) args.max_seqlen_k = keys;

  const bool adjusts = call.maybe();
  call.tensor(args.bias, read, only_if(adjusts, call.maybe(fp32)), {rows, keys});
  call.tensor(args.alibi_slopes, read, only_if(adjusts, call.maybe(fp32)), {heads});
  call.tensor(args.sinks, read, call.maybe(fp32), {heads});
  call.tensor(args.k_mean, read, call.maybe(fp32), {1, 1, kv_heads, width});
  call.enumeration(args.mask_alignment, 2, true);
  args.causal = call.maybe();
  args.has_window = call.maybe();
  args.window_left = args.has_window * 40;
  args.batch_invariant = call.maybe();
  args.fast_accumulate = call.maybe();
  draw_seeded_dropout(call, args.dropout, size_of(input) > 1 && value == input && call.maybe());
}

void draw_attention_backward(Call& call) {
  qk_attention_backward_args& args = call.args.attention_backward;
  const auto [batch, rows, keys, kv_heads, width] = call.sizes;
  const std::int64_t heads = call.maybe() ? times(kv_heads, 2) : kv_heads;
  const DType type = call.type("input");
  const bool is_packed = call.maybe();
  const Dims q = without_batch(is_packed, {batch, rows, heads, width});
  const Dims k = without_batch(is_packed, {batch, keys, kv_heads, width});
  const Dims lse = without_batch(is_packed, {batch, heads, rows});
  for (qk_tensor* each : {&args.q, &args.out, &args.grad_out}) call.tensor(*each, read, type, q);
  for (qk_tensor* each : {&args.k, &args.v}) call.tensor(*each, read, type, k);
  call.tensor(args.lse, read, fp32, lse);
  call.tensor(args.grad_lse, read, call.maybe(fp32), lse);
  call.tensor(args.grad_q, written, type, q);
  for (qk_tensor* each : {&args.grad_k, &args.grad_v}) call.tensor(*each, written, type, k);

  const DType index = index_type(call);
  starts(call, args.cu_seqlens_q, only_if(is_packed, index), batch, rows);
  starts(call, args.cu_seqlens_k, only_if(is_packed, index), batch, keys);
  const auto one = [](std::int64_t) { return 1; };
  for (qk_tensor* each : {&args.q_lengths, &args.kv_lengths, &args.left_padding}) {
    call.indices(*each, only_if(!is_packed, call.maybe(index)), {batch}, one);
  }
  const DType of_sinks = call.maybe(fp32);
  call.tensor(args.sinks, read, of_sinks, {heads});
  call.tensor(args.grad_sinks, written, call.maybe(of_sinks), {heads});
  call.tensor(args.bias, read, call.maybe(fp32), {rows, keys});
  call.tensor(args.grad_bias, written, call.maybe(fp32), {1, call.maybe() ? 1 : heads, rows, keys});
  call.tensor(args.alibi_slopes, read, call.maybe(fp32), {heads});
  call.enumeration(args.mask_alignment, 2, true);
  args.causal = call.maybe();
  draw_seeded_dropout(call, args.dropout, call.maybe());
}

void draw_gemm(Call& call) {
  qk_gemm_args& args = call.args.gemm;
  const auto [groups, m, n, heads, k] = call.sizes;
  const bool has_offsets = call.maybe();
  const bool is_flat = has_offsets || call.maybe();
  const std::int64_t depth = k > 32 && call.maybe() ? 32 : 128;
  const DType index_type = call.maybe() ? int64 : int32;
  const auto block = [&](bool lacks_groups, std::int64_t rows_each) {
    const std::string& mode = call.instance.scale_mode;
    if (mode == "no_scale") return Dims{};
    return without_batch(lacks_groups, mode == "pertensor" ? Dims{0, 0, 0}
                                       : mode == "rowwise" ? Dims{1, 1, 0}
                                                           : Dims{1, rows_each, depth});
  };
  const auto stored = [&](const char* role) {
    args.allow_tf32 = call.type(role) == none;  // tf32 is the one type that no tensor has.
    return args.allow_tf32 != 0 ? fp32 : call.type(role);
  };
  const bool has_one_b = is_flat && !has_offsets;
  const DType real = call.type("a") == fp64 ? fp64 : fp32;
  const DType out = real == fp32 && call.maybe() ? Call::built_or(e4m3, fp32) : real;
  call.enumeration(args.activation, 5, real == fp32 && n % 2 == 0 && call.maybe());
  call.enumeration(args.gate, 3, args.activation != QK_ACTIVATION_NONE);
  if (args.activation == QK_ACTIVATION_CLAMPED_SWIGLU) args.gate = QK_GATE_INTERLEAVED;
  call.operand(args.a, read, stored("a"), without_batch(is_flat, {groups, m, k}),
               block(is_flat, 1));
  Dims b_block = block(has_one_b, call.instance.scale_mode == "groupwise" ? 1 : 128);
  if (is_four_bit(stored("b")) && call.maybe()) {
    b_block[b_block.size() - 1] = call.random.among({0, 16, 64});
  }
  call.operand(args.b, read, stored("b"), without_batch(has_one_b, {groups, n, k}), b_block);
  const bool is_widened = storage_bytes(stored("b"), 2) < storage_bytes(stored("a"), 2);
  if (is_widened && args.b.scales.dtype != 0) call.extend(args.b, read);
  const bool may_reorder = is_widened && size_of(stored("a")) == 2;
  call.indices(args.k_order, only_if(may_reorder, call.maybe(index_type)), {k},
               [&](std::int64_t column) { return call.sizes.width - 1 - column; });
  const bool has_k_offsets = has_one_b && !is_widened && call.maybe();
  call.indices(args.k_offsets, only_if(has_k_offsets, index_type), {groups + 1},
               [&](std::int64_t group) { return group == 0 ? 0 : call.sizes.width; });
  const bool has_one_out = is_flat && !has_k_offsets;
  call.operand(args.out, written, out,
               without_batch(has_one_out, {groups, m, args.gate != 0 ? n / 2 : n}),
               out == e4m3 && call.maybe() ? without_batch(has_one_out, {1, 1, 128}) : Dims{});
  args.scales_given = args.out.scales.dtype != 0 && call.maybe();
  call.tensor(args.bias, read, call.maybe(real), {n});
  starts(call, args.group_offsets, only_if(has_offsets, index_type), groups, m);
  call.indices(args.row_counts, only_if(!is_flat, call.maybe(index_type)), {groups},
               [&](std::int64_t group) { return call.sizes.rows / (group + 1); });
  args.accumulate = out == real && args.activation == QK_ACTIVATION_NONE && call.maybe();
  args.batch_invariant = call.maybe();
}

/// Returns the values' shape.
Dims draw_codes(Call& call, qk_operand& codes, Use use, DType type, qk_tensor& cu_seqlens) {
  const auto [batch, rows, keys, heads, width] = call.sizes;
  if (is_groupwise(call.instance)) {
    const std::int64_t group = call.has_features ? call.random.among({0, 6, 16, 32, 128}) : 32;
    call.operand(codes, use, type, {batch, rows, width},
                 {1, use == read && call.maybe() ? 8 : 1, group});
    codes.scales.dtype = QK_DTYPE_E8M0;
    call.extend(codes, use == read ? read : either);
    call.tensor(cu_seqlens, read, none, {});
    return {batch, rows, width};
  }
  const bool is_packed = call.maybe();
  const Dims shape = is_packed ? Dims{rows, heads, width} : Dims{batch, rows, width};
  const Dims block = is_packed      ? Dims{8, 1, 0}
                     : call.maybe() ? Dims{call.maybe(), 128, call.maybe() ? 128 : 0}
                                    : row_block(call);
  call.operand(codes, use, type, shape, block, is_packed ? batch : 0);
  starts(call, cu_seqlens, only_if(is_packed, int32), batch, rows);
  return shape;
}

/// The largest order that divides the width. An instance that needs one always gets it.
std::int64_t draw_rotation(Call& call) {
  if (call.instance.kernel.find("rotated") == std::string::npos && !call.maybe()) return 0;
  for (const std::int64_t order : {128, 64, 32}) {
    if (call.sizes.width % order == 0) return order;
  }
  return 0;
}

void draw_quantize(Call& call) {
  qk_quantize_args& args = call.args.quantize;
  const DType codes = call.type("output");
  const Dims shape = draw_codes(call, args.output, written, codes, args.cu_seqlens);
  call.tensor(args.input, read, call.type("input"), shape);
  call.enumeration(args.rounding, 4);
  const bool is_plain = !is_groupwise(call.instance);
  call.enumeration(args.activation, 4, is_plain);
  call.tensor(args.up, read, only_if(args.activation != 0, call.maybe(call.type("input"))), shape);
  call.operand(args.transposed, written,
               only_if(is_plain && args.cu_seqlens.rank == 0, call.maybe(codes)),
               {shape[0], shape[2], shape[1]}, call.maybe() ? row_block(call) : Dims{});
  args.scales_given = call.maybe() && (!is_plain || args.transposed.scales.dtype != 0);
  args.hadamard = is_plain ? draw_rotation(call) : 0;
  args.tensor_scale_given = call.extension.tensor_scale.dtype != 0 && call.maybe();
  call.enumeration(args.scale_rounding, 2,
                   args.output.scales.dtype == QK_DTYPE_E8M0 && args.scales_given == 0 &&
                       call.extension.zero_points.dtype == 0);
}

void draw_dequantize(Call& call) {
  qk_dequantize_args& args = call.args.dequantize;
  const Dims shape = draw_codes(call, args.input, read, call.type("input"), args.cu_seqlens);
  call.tensor(args.output, written, call.type("output"), shape);
}

void draw_prepack(Call& call) {
  qk_prepack_args& args = call.args.prepack;
  const auto [batch, rows, keys, heads, width] = call.sizes;
  const Dims shape = without_batch(call.maybe(), {batch, rows, times(width, 32)});
  call.tensor(args.input, read, call.type("input"), shape);
  call.tensor(args.output, written, call.type("input"), shape);
  call.enumeration(args.input_layout, 2, true);
  call.enumeration(args.output_layout, 2);
  args.output_layout = 1 - args.input_layout;
}

void draw_quant_max(Call& call) {
  qk_quant_max_args& args = call.args.quant_max;
  const auto [batch, rows, keys, heads, width] = call.sizes;
  call.tensor(args.input, read, call.type("input"), {batch, rows, width});
  call.tensor(args.multiplier, read, fp32, {});
  call.tensor(args.output, written, call.type("output"), {batch, rows, width});
  call.tensor(args.amax, written, call.maybe() ? call.type("input") : fp32, {1});
  call.tensor(args.scale, written, call.maybe(fp32), {});
  call.tensor(args.transposed, written, call.maybe(call.type("output")), {batch, width, rows});
  call.enumeration(args.rounding, 4);
}

void draw_update_multipliers(Call& call) {
  qk_update_multipliers_args& args = call.args.update_multipliers;
  const Dims each{call.sizes.rows};
  call.tensor(args.history, written, fp32, {call.sizes.rows, call.sizes.width});
  call.tensor(args.multipliers, written, fp32, each);
  call.tensor(args.max_values, read, call.maybe(fp32), each);
  call.tensor(args.scales, written, call.maybe(fp32), each);
  call.enumeration(args.dtype, QK_DTYPE_INT8 + 1);
  args.dtype = static_cast<qk_dtype>(call.type("format"));
}

/// What the two directions of a norm share.
struct NormDraft {
  template <class Args>
  NormDraft(Call& call, Args& args, Use statistics_use)
      : type(call.type("input")),
        shape{call.sizes.batch, call.sizes.rows, call.sizes.width},
        columns{call.sizes.width} {
    const DType statistic = type == fp64 ? fp64 : fp32;
    call.enumeration(args.kind, 2, true);
    is_layer = args.kind == QK_NORM_LAYER;
    call.tensor(args.input, read, type, shape);
    call.tensor(args.weight, read, call.maybe(type), columns);
    call.tensor(args.smoothing, read, call.maybe(fp32), columns);
    call.tensor(args.mean, statistics_use, only_if(is_layer, statistic), {shape[0], shape[1]});
    call.tensor(args.rstd, statistics_use, statistic, {shape[0], shape[1]});
    const bool drops = call.maybe();
    args.dropout.probability = drops ? 0.25 : 0;
    call.tensor(args.dropout.mask, read, only_if(drops, call.maybe(int8)), shape);
    call.tensor(args.dropout.device_seed, read, only_if(drops, call.maybe(int64)), {});
    call.tensor(args.dropout.device_offset, read, only_if(drops, call.maybe(int64)), {1});
  }

  DType type;
  Dims shape;
  Dims columns;
  bool is_layer;
};

void draw_norm(Call& call) {
  qk_norm_args& args = call.args.norm;
  const auto [type, shape, columns, is_layer] = NormDraft(call, args, written);
  const DType codes = call.maybe() ? int8 : e4m3;
  call.operand(args.output, written, call.maybe() ? Call::built_or(codes, type) : type, shape,
               row_block(call));
  call.tensor(args.input_bias, read, call.maybe(type), columns);
  call.tensor(args.bias, read, only_if(is_layer, call.maybe(type)), columns);
  call.tensor(args.residual, read, call.maybe(type), shape);
  call.tensor(args.sum, written, call.maybe(type), shape);
  call.tensor(args.amax, written, call.maybe(fp32), {1});
  const bool is_cast = args.output.values.dtype != args.input.dtype;
  args.hadamard = is_cast && type != fp64 ? draw_rotation(call) : 0;
}

void draw_norm_backward(Call& call) {
  qk_norm_backward_args& args = call.args.norm_backward;
  const auto [type, shape, columns, is_layer] = NormDraft(call, args, read);
  call.tensor(args.grad_output, read, type, shape);
  call.tensor(args.grad_sum, read, call.maybe(type), shape);
  call.tensor(args.grad_input, written, type, shape);
  call.tensor(args.grad_residual, written, call.maybe(type), shape);
  call.tensor(args.grad_weight, written, type, columns);
  call.tensor(args.grad_bias, written, only_if(is_layer, call.maybe(type)), columns);
  call.tensor(args.grad_input_bias, written, call.maybe(fp32), columns);
}

void draw_append_kv(Call& call) {
  qk_append_kv_args& args = call.args.append_kv;
  const auto [batch, tokens, keys, heads, width] = call.sizes;
  const DType input = call.type("input");
  const DType stored = call.type("codes", input);
  const Dims rows{tokens, heads, width};
  const Dims cache{tokens / 16 + 1, 16, heads, width};
  const Dims block = call.maybe() ? Dims{1, 1, 1, 0} : Dims{0, 0, 0, 0};
  const bool has_v = !call.maybe();
  const bool has_q = call.maybe();
  const bool turns = call.maybe();
  const auto in_order = [](std::int64_t token) { return token; };
  call.tensor(args.k, read, input, rows);
  call.tensor(args.v, read, only_if(has_v, input), rows);
  call.tensor(args.q, read, only_if(has_q, input), rows);
  call.operand(args.k_cache, written, stored, cache, block);
  call.operand(args.v_cache, written, only_if(has_v, stored), cache, block);
  call.operand(args.q_out, written, only_if(has_q, stored), rows, without_batch(true, block));
  call.indices(args.slots, index_type(call), {tokens}, in_order);
  call.indices(args.positions, only_if(turns, index_type(call)), {tokens}, in_order);
  call.tensor(args.cos, read, only_if(turns, fp32), {tokens, width / 2});
  call.tensor(args.sin, read, only_if(turns, fp32), {tokens, width / 2});
  call.tensor(args.k_mean, read, call.maybe(fp32), {1, 1, heads, width});
  call.enumeration(args.rotary_layout, 2, true);
  args.hadamard = call.maybe();
}

void draw_quantize_heads(Call& call) {
  qk_quantize_heads_args& args = call.args.quantize_heads;
  const auto [batch, tokens, keys, heads, width] = call.sizes;
  const bool is_packed = call.maybe();
  const Dims shape = without_batch(is_packed, {batch, tokens, heads, width});
  const Dims block = call.maybe() ? Dims{0, 0, 1, 0} : Dims{1, call.maybe() ? 1 : 128, 1, 0};
  call.tensor(args.input, read, call.type("input"), shape);
  call.operand(args.output, written, call.type("codes"), shape, without_batch(is_packed, block),
               is_packed ? batch : 0);
  call.tensor(args.mean, either, call.maybe(fp32), {batch, 1, heads, width});
  starts(call, args.cu_seqlens, only_if(is_packed, index_type(call)), batch, tokens);
  args.hadamard = call.maybe();
}

void draw_merge_attention(Call& call) {
  qk_merge_attention_args& args = call.args.merge_attention;
  const auto [batch, rows, keys, heads, width] = call.sizes;
  const bool is_packed = call.maybe();
  const Dims out = without_batch(is_packed, {batch, rows, heads, width});
  const Dims lse = without_batch(is_packed, {batch, heads, rows});
  args.parts = call.parts.data();
  args.part_count = call.maybe() ? 3 : 2;
  for (qk_attention_part& part : std::span(call.parts).first(args.part_count)) {
    call.tensor(part.out, read, call.type("input"), out);
    call.tensor(part.lse, read, fp32, lse);
  }
  call.tensor(args.out, written, call.maybe() ? call.type("input") : fp32, out);
  call.tensor(args.lse, written, call.maybe(fp32), lse);
}

void draw_route(Call& call) {
  qk_route_args& args = call.args.route;
  const auto [top_k, tokens, keys, heads, experts] = call.sizes;
  const Dims chosen{tokens, std::min(top_k, experts / 2)};
  call.tensor(args.logits, read, call.type("input"), {tokens, experts});
  call.tensor(args.expert_ids, written, index_type(call), chosen);
  call.tensor(args.expert_weights, written, call.maybe() ? call.type("input") : fp32, chosen);
  call.tensor(args.bias, read, call.maybe(fp32), {experts});
  call.enumeration(args.scoring, 2, true);
  args.renormalize = call.maybe();
  args.top_groups = call.maybe();
  args.groups = 2 * args.top_groups;
}

void draw_moe(Call& call) {
  qk_moe_args& args = call.args.moe;
  const auto [experts, tokens, inner, top_k, hidden] = call.sizes;
  const DType type = call.type("input");
  const bool is_mixed = size_of(type) == 2 && call.maybe();
  const DType stored = is_mixed ? Call::built_or(int8, type) : type;
  call.enumeration(args.activation, 4, true);
  call.enumeration(args.gate, 3, args.activation != QK_ACTIVATION_NONE);
  const std::int64_t gate_up_rows = times(inner, args.gate != QK_GATE_NONE ? 2 : 1);
  call.operand(args.x, read, type, {tokens, hidden}, call.maybe() ? Dims{0, 0} : Dims{1, 128});
  call.operand(args.gate_up, read, stored, {experts, gate_up_rows, hidden}, {1, 128, 128});
  call.operand(args.down, read, stored, {experts, hidden, inner}, row_block(call));
  if (stored != type) call.extend(args.down, read);
  call.indices(args.expert_ids, index_type(call), {tokens, top_k},
               [&](std::int64_t slot) { return std::min(slot % 4, call.sizes.batch) - 1; });
  call.tensor(args.expert_weights, read, fp32, {tokens, top_k});
  call.tensor(args.out, written, fp32, {tokens, hidden});
  call.tensor(args.gate_up_bias, read, call.maybe(fp32), {experts, gate_up_rows});
  call.tensor(args.down_bias, read, call.maybe(fp32), {experts, hidden});
  const auto first_column = [](std::int64_t) { return 0; };
  const DType order = only_if(stored != type, call.maybe(int32));
  call.indices(args.gate_up_k_order, order, {experts, hidden}, first_column);
  call.indices(args.down_k_order, order, {experts, inner}, first_column);
  args.hadamard = size_of(type) == 1 && inner % 32 == 0 && call.maybe() ? 32 : 0;
  args.batch_invariant = call.maybe();
}

}  // namespace

#define QK_OPERATION(name)                                                                         \
  Operation {                                                                                      \
    #name, sizeof(qk_##name##_args),                                                               \
        [](const void* args, const qk_context* context) {                                          \
          return qk_##name(static_cast<const qk_##name##_args*>(args), context);                   \
        },                                                                                         \
        [](const void* args, const qk_context* context, qk_plan* plan) {                           \
          return qk_##name##_plan(static_cast<const qk_##name##_args*>(args), context, plan);      \
        },                                                                                         \
        [](const void* args, const qk_context* context, qk_candidate_visitor visit, void* data) {  \
          return qk_##name##_instances(static_cast<const qk_##name##_args*>(args), context, visit, \
                                       data);                                                      \
        },                                                                                         \
        draw_##name                                                                                \
  }

std::span<const Operation> operations() {
  static constexpr std::array all{QK_OPERATION(append_kv),
                                  QK_OPERATION(attention),
                                  QK_OPERATION(attention_backward),
                                  QK_OPERATION(dequantize),
                                  QK_OPERATION(gemm),
                                  QK_OPERATION(merge_attention),
                                  QK_OPERATION(moe),
                                  QK_OPERATION(norm),
                                  QK_OPERATION(norm_backward),
                                  QK_OPERATION(prepack),
                                  QK_OPERATION(quant_max),
                                  QK_OPERATION(quantize),
                                  QK_OPERATION(quantize_heads),
                                  QK_OPERATION(route),
                                  QK_OPERATION(update_multipliers)};
  return all;
}

}  // namespace quantkernels::test
