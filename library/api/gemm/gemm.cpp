// Turns GEMM's arguments into a GemmProblem.
#include "problem/gemm.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "api/core/operation.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::gemm {
namespace {

// A matrix's axes are its tensor's last two.
int row_axis(const Argument& matrix) { return matrix.rank() - 2; }
int column_axis(const Argument& matrix) { return matrix.rank() - 1; }
bool is_stack(const Argument& matrix) { return matrix.rank() == 3; }
std::int64_t rows_of(const Argument& matrix) { return matrix.size(row_axis(matrix)); }
std::int64_t columns_of(const Argument& matrix) { return matrix.size(column_axis(matrix)); }

void check_extents(const Argument& matrix) {
  if (std::ranges::max(matrix.shape()) <= max_gemm_extent) return;
  fail(Status::unsupported, "{} has an axis longer than {}; split the call", matrix.described(),
       max_gemm_extent);
}

void check_operand(const Argument& matrix, std::string_view rows) {
  if (matrix.rank() != 2 && matrix.rank() != 3) {
    fail(Status::invalid, "{} has shape {}, but needs [{}, K] or [G, {}, K]", matrix.name(),
         listed(matrix.shape()), rows, rows);
  }
  check_extents(matrix);
  const bool may_be_transposed =
      !matrix.is_quantized() && (rows_of(matrix) == 1 || matrix.stride(row_axis(matrix)) == 1);
  if (!may_be_transposed) matrix.require_adjacent_last_axis();
}

void check_types(DType a, DType b) {
  if (accepted::gemm::pair(a, b)) return;
  fail(Status::unsupported,
       "a is {} and b is {}; use FP8 for both, int8, fp16, bf16, fp32 or fp64 for both, a "
       "16-bit a with an e4m3 or int8 b, or a 16-bit, e4m3 or int8 a with a 4-bit b",
       a, b);
}

void check_indices(const Argument& indices, std::int64_t count, const Argument& stack) {
  indices.require_type({DType::int32, DType::int64});
  if (indices.rank() != 1 || indices.size(0) != count) {
    indices.require_shape(std::array{count}, stack.described());
  }
  indices.require_adjacent_last_axis();
}

/// Returns G.
std::int64_t check_groups(const Argument& a, const Argument& b, const Argument& offsets,
                          const Argument& counts) {
  if (offsets.is_present() && counts.is_present()) {
    fail(Status::invalid, "group_offsets and row_counts are both given; leave one out");
  }
  if (offsets.is_present()) {
    a.require_rank(2, "[M, K], with group_offsets");
    b.require_rank(3, "[G, N, K], with group_offsets");
    check_indices(offsets, b.size(0) + 1, b);
  } else if (is_stack(b) && (!is_stack(a) || a.size(0) != b.size(0))) {
    fail(Status::invalid, "{} holds {} matrices, but a has shape {}; give it as many, or give {}",
         b.described(), b.size(0), listed(a.shape()), "group_offsets");
  }
  if (counts.is_present()) {
    a.require_rank(3, "[G, capacity, K], with row_counts");
    check_indices(counts, a.size(0), a);
  }
  return is_stack(a) ? a.size(0) : is_stack(b) ? b.size(0) : 1;
}

/// For groups along K. Returns G.
std::int64_t check_k_groups(const Argument& a, const Argument& b, const Argument& out,
                            const Argument& k_offsets, const Argument& row_groups) {
  if (row_groups.is_present()) {
    fail(Status::invalid, "k_offsets and {} are both given; leave one out", row_groups.name());
  }
  a.require_rank(2, "[M, K], with k_offsets");
  b.require_rank(2, "[N, K], with k_offsets");
  out.require_rank(3, "[G, M, N], with k_offsets");
  if (format_of(b.dtype()).bits != format_of(a.dtype()).bits) {
    fail(Status::unsupported, "k_offsets is given, but a is {} and b is {}; use types of one width",
         a.dtype(), b.dtype());
  }
  check_extents(out);
  check_indices(k_offsets, out.size(0) + 1, out);
  return out.size(0);
}

/// How many elements along an axis share a scale: 0 for all, or -1 for a size that no kernel takes.
/// 1 and 128 count as such even if they span the axis, so that M does not change the mode.
int block_along(const OperandArgument& operand, int axis, int least) {
  const std::int64_t block = operand.block[axis];
  const bool is_per_row = block == 1 && axis == row_axis(operand.values);
  if (is_per_row || block == gemm_scale_block) return static_cast<int>(block);
  if (block == 0 || block >= operand.values.size(axis)) return 0;
  const bool is_taken = block >= least && block < gemm_scale_block && gemm_scale_block % block == 0;
  return is_taken ? static_cast<int>(block) : -1;
}

/// `least_k` is the shortest block along K.
ScaleFormat scaling_of(const OperandArgument& operand, int least_k = 32) {
  if (!operand.scales.is_present()) return {};
  const Argument& values = operand.values;
  operand.require_quantized();
  const int rows = block_along(operand, row_axis(values), 32);
  const int columns = block_along(operand, column_axis(values), least_k);
  const bool joins_some_groups =
      is_stack(values) && operand.block[0] > 1 && operand.block[0] < values.size(0);
  if (rows < 0 || columns < 0 || joins_some_groups) {
    fail(Status::unsupported,
         "{}.block is {}; use 0, 32, 64 or 128 along the last two axes, or 1 along rows, and 0 or "
         "1 along G; a 4-bit b may also have 16 along K",
         values.name(), listed(operand.block));
  }
  // An instance reads scales of any type, so they do not change the mode.
  return {DType::fp32, rows, columns};
}

/// A 4-bit b has one set of instances, which read scales of any block.
GemmQuantScale mode_for(const ScaleFormat& a, const ScaleFormat& b, DType b_type) {
  return is_four_bit(b_type) ? GemmQuantScale::GROUPWISE : scale_mode_for<GemmQuantScale>({a, b});
}

/// Only the kernels that widen b take its extension, or an order of K.
void check_weight_options(const Argument& a, const OperandArgument& b, const Argument& k_order,
                          std::int64_t groups) {
  const DType b_type = b.values.dtype();
  const bool is_narrower = format_of(b_type).bits < format_of(a.dtype()).bits;
  for (const Argument* part : {&b.zero_points, &b.tensor_scale}) {
    if (is_narrower || !part->is_present()) continue;
    fail(Status::unsupported, "{} is given, but a is {} and b is {}; use an a that is wider than b",
         part->name(), a.dtype(), b_type);
  }
  if (!k_order.is_present()) return;
  if (!is_narrower || a.is_quantized()) {
    fail(Status::unsupported,
         "k_order is given, but a is {} and b is {}; it is for a 16-bit a with a narrower b, so "
         "reorder a's columns first",
         a.dtype(), b_type);
  }
  k_order.require_type({DType::int32, DType::int64});
  if (k_order.rank() == 2) {
    k_order.require_shape(std::array{groups, columns_of(a)}, "[G, K]");
  } else {
    k_order.require_shape(std::array{columns_of(a)}, "[K]");
  }
}

void check_activation(const qk_gemm_args& args, const Argument& b) {
  if (args.activation < QK_ACTIVATION_NONE || args.activation > QK_ACTIVATION_CLAMPED_SWIGLU) {
    fail(Status::invalid, "activation is {}; use a QK_ACTIVATION_* value", args.activation);
  }
  if (args.gate < QK_GATE_NONE || args.gate > QK_GATE_INTERLEAVED) {
    fail(Status::invalid, "gate is {}; use a QK_GATE_* value", args.gate);
  }
  if (args.gate == QK_GATE_NONE) {
    if (args.activation != QK_ACTIVATION_CLAMPED_SWIGLU) return;
    fail(Status::invalid,
         "activation is clamped_swiglu, but gate is none; choose first or interleaved");
  }
  if (args.activation == QK_ACTIVATION_NONE) {
    fail(Status::invalid, "gate is set, but activation is none; choose one, such as silu");
  }
  if (rows_of(b) % 2 != 0) {
    fail(Status::invalid, "gate is set, but {} has an odd N; give it as many up rows as gate rows",
         b.described());
  }
}

void check_out(const Argument& out, const Argument& a, const Argument& b, std::int64_t groups,
               int rank, GemmQuantScale mode, bool is_gated) {
  const std::array shape{groups, rows_of(a), rows_of(b) / (is_gated ? 2 : 1)};
  const auto needed = std::span(shape).last(rank);
  if (!std::ranges::equal(out.shape(), needed)) {
    out.require_shape(needed, formatted("{} times {}{}", a.described(), b.described(),
                                        is_gated ? " with a gate" : ""));
  }
  out.require_adjacent_last_axis();
  if (a.dtype() == DType::fp64) {
    out.require_type({DType::fp64});
  } else if (a.dtype() == DType::int8 && mode == GemmQuantScale::NO_SCALE) {
    out.require_type(DType::int32, accepted::gemm::rounded_out);
  } else {
    out.require_type(accepted::gemm::rounded_out);
  }
  out.require_built_type();
}

void check_epilogue(const qk_gemm_args& args, const Argument& out) {
  const bool is_activated = args.activation != QK_ACTIVATION_NONE;
  if (is_activated && (out.dtype() == DType::fp64 || out.dtype() == DType::int32)) {
    fail(Status::unsupported, "activation is set, but out is {}; activations are computed in fp32",
         out.dtype());
  }
  if (args.accumulate != 0 && (is_activated || out.is_quantized())) {
    fail(Status::unsupported, "accumulate is set, but {}; add in a separate step",
         is_activated ? "so is activation" : "out has 8 bits");
  }
}

ScaleFormat out_scaling_of(const OperandArgument& out, bool scales_given) {
  out.scales.require_present_if(scales_given, "scales_given");
  out.require_scales_if_integer();
  const ScaleFormat scaling = scaling_of(out);
  if (!out.scales.is_present() || scales_given) return scaling;
  const bool joins_groups = is_stack(out.values) && out.block[0] != 1;
  if (scaling.rows != 1 || scaling.columns != gemm_scale_block || joins_groups) {
    fail(
        Status::unsupported,
        "out.block is {}, but computed scales need blocks of 1 x {}; use those, or give the scales",
        listed(out.block), gemm_scale_block);
  }
  return scaling;
}

void check_bias(const Argument& bias, const Argument& out, std::int64_t groups, std::int64_t n) {
  if (!bias.is_present()) return;
  if (bias.rank() == 2) {
    bias.require_shape(std::array{groups, n}, "[G, N]");
  } else {
    bias.require_shape(std::array{n}, "[N]");
  }
  if (out.is_quantized()) {
    bias.require_type({DType::fp32, DType::fp16, DType::bf16});
    bias.require_built_type();
  } else if (format_of(out.dtype()).is_half) {
    bias.require_type({out.dtype(), DType::fp32});
  } else {
    bias.require_type({out.dtype()});
  }
}

Matrices matrices(const Argument& tensor, bool keeps_lone_row_stride = false) {
  const int rows = row_axis(tensor);
  const bool has_columns = columns_of(tensor) > 1 && !tensor.is_empty();
  const std::int64_t column_stride = has_columns ? tensor.stride(column_axis(tensor)) : 1;
  return {tensor.data(), is_stack(tensor) ? tensor.stride(0) : 0,
          keeps_lone_row_stride ? tensor.strides()[rows] : tensor.stride(rows), column_stride};
}

Matrices bias_rows(const Argument& bias) {
  if (!bias.is_present()) return {};
  return {bias.data(), bias.rank() == 2 ? bias.stride(0) : 0, 0, bias.stride(bias.rank() - 1)};
}

/// `scales` are the operand's scales or its zero points.
MatrixScales matrix_scales(const OperandArgument& operand, const Argument& scales,
                           const ScaleFormat& scaling) {
  if (!scales.is_present()) return {};
  const auto shift_of = [](unsigned block) { return std::countr_zero(block); };
  return {.data = scales.data(),
          .group_stride = is_stack(operand.values) ? scales.stride(0) : 0,
          .row_stride = scales.stride(row_axis(operand.values)),
          .k_stride = scales.stride(column_axis(operand.values)),
          .row_shift = scaling.rows > 0 ? shift_of(scaling.rows) : 0,
          .k_shift = scaling.columns > 0 ? shift_of(scaling.columns) : MatrixScales::usual_shift,
          .type = scales.dtype()};
}

MatrixScales tensor_scales(const Argument& scales) {
  return {.data = scales.data(), .group_stride = scales.stride(0)};
}

Indices order_of(const Argument& k_order) {
  if (!k_order.is_present()) return {};
  return {k_order.data(), k_order.rank() == 2 ? k_order.stride(0) : 0,
          k_order.stride(k_order.rank() - 1), k_order.dtype()};
}

/// Empty for the usual scales, so that stored tuning keys still match.
std::string unusual_scale_options(const GemmProblem& problem) {
  const DType type =
      problem.b_scales.type != DType::fp32 ? problem.b_scales.type : problem.a_scales.type;
  const int block = problem.scale_block_k();
  return (block != gemm_scale_block ? formatted(" --scale-block {}", block) : "") +
         (type != DType::fp32 ? formatted(" --scale-type {}", type) : "") +
         (problem.has_zero_points() ? " --zero-points" : "") +
         (problem.is_b_interleaved ? " --prepacked" : "");
}

struct Gemm {
  using Args = qk_gemm_args;
  using Problem = GemmProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    require_zero("reserved", args.reserved);
    const OperandArgument a("a", args.a, nullptr, accepted::gemm::scales);
    const OperandArgument b("b", args.b, nullptr, accepted::gemm::scales, Extension::with_layout);
    const OperandArgument out("out", args.out);
    const Argument bias("bias", args.bias);
    const Argument offsets("group_offsets", args.group_offsets);
    const Argument counts("row_counts", args.row_counts);
    const Argument k_order("k_order", args.k_order);
    const Argument k_offsets("k_offsets", args.k_offsets);

    check_operand(a.values, "M");
    check_operand(b.values, "N");
    const std::int64_t depth = columns_of(a.values);
    if (columns_of(b.values) != depth) {
      fail(Status::invalid, "{} has K = {}, but {} has K = {}; both have K last",
           a.values.described(), depth, b.values.described(), columns_of(b.values));
    }
    check_types(a.values.dtype(), b.values.dtype());
    const Argument& row_groups = offsets.is_present() ? offsets : counts;
    const std::int64_t groups =
        k_offsets.is_present()
            ? check_k_groups(a.values, b.values, out.values, k_offsets, row_groups)
            : check_groups(a.values, b.values, offsets, counts);
    const ScaleFormat a_scaling = scaling_of(a);
    const ScaleFormat b_scaling = scaling_of(b, is_four_bit(b.values.dtype()) ? 16 : 32);
    const GemmQuantScale mode = mode_for(a_scaling, b_scaling, b.values.dtype());
    check_weight_options(a.values, b, k_order, groups);
    if (a.values.dtype() == DType::int8 && !scales_vary_along_k(mode) && depth > max_int8_k) {
      fail(Status::unsupported,
           "K is {}, and past {} an int8 sum might overflow; split K and use accumulate", depth,
           max_int8_k);
    }
    check_activation(args, b.values);
    check_out(out.values, a.values, b.values, groups, k_offsets.is_present() ? 3 : a.values.rank(),
              mode, args.gate != QK_GATE_NONE);
    check_epilogue(args, out.values);
    const bool scales_given = args.scales_given != 0;
    const ScaleFormat out_scaling = out_scaling_of(out, scales_given);
    check_bias(bias, out.values, groups, rows_of(b.values));
    memory.reads({a.values, a.scales, b.values, b.scales, bias, offsets, counts});
    memory.reads({b.zero_points, b.tensor_scale, k_order, k_offsets});
    memory.writes({out.values});
    scales_given ? memory.reads({out.scales}) : memory.writes({out.scales});

    const Argument& bounds = k_offsets.is_present() ? k_offsets : row_groups;
    // A row stride's alignment can decide the instance, so one row must be treated like many.
    const bool batch_invariant = args.batch_invariant != 0;
    return {.groups = static_cast<int>(groups),
            .m = static_cast<int>(rows_of(a.values)),
            .n = static_cast<int>(rows_of(b.values)),
            .k = static_cast<int>(depth),
            .a_type = a.values.dtype(),
            .b_type = b.values.dtype(),
            .out_type = out.values.dtype(),
            .bias_type = bias.dtype(),
            .scale_mode = mode,
            .a = matrices(a.values, batch_invariant),
            .b = matrices(b.values),
            .out = matrices(out.values),
            .bias = bias_rows(bias),
            .a_scales = matrix_scales(a, a.scales, a_scaling),
            .b_scales = matrix_scales(b, b.scales, b_scaling),
            .out_scales = matrix_scales(out, out.scales, out_scaling),
            .out_largest = out.values.is_quantized() ? largest_value(out.values.dtype()) : 0,
            .activation = static_cast<Activation>(args.activation),
            .gate = static_cast<GateLayout>(args.gate),
            .group_bounds = {bounds.data(), 1, 0, bounds.dtype()},
            .has_group_offsets = offsets.is_present(),
            .has_row_counts = counts.is_present(),
            .has_k_offsets = k_offsets.is_present(),
            .accumulate = args.accumulate != 0,
            .fast_accumulate = args.fast_accumulate != 0,
            .batch_invariant = batch_invariant,
            .allow_tf32 = args.allow_tf32 != 0,
            .scales_given = scales_given,
            .is_b_interleaved = b.is_interleaved,
            .b_zero_points = matrix_scales(b, b.zero_points, b_scaling),
            .b_tensor_scales = tensor_scales(b.tensor_scale),
            .k_order = order_of(k_order)};
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    const auto flag = [](bool is_set, const char* text) { return is_set ? text : ""; };
    const bool is_scaled = problem.scale_mode != GemmQuantScale::NO_SCALE;
    const bool shares_b = problem.groups > 1 && !problem.has_group_offsets &&
                          !problem.has_k_offsets && problem.b.group_stride == 0;
    const auto is_row_major = [](const MatrixScales& scales) {
      return scales.row_shift == 0 && scales.k_stride == 1 && scales.row_stride > 1;
    };
    return formatted(
        "--m {} --n {} --k {} --groups {} --type {} --b-type {} --scale {} --out-type {}"
        "{}{}{}{}{}{}{}{}{}",
        problem.m, problem.n, problem.k, problem.groups, problem.a_type, problem.b_type,
        is_scaled ? to_string(problem.scale_mode) : "no_scale", problem.out_type,
        flag(problem.has_group_offsets, " --offsets"), flag(problem.has_row_counts, " --counts"),
        flag(problem.has_k_offsets, " --k-offsets"), flag(shares_b, " --shared-b"),
        flag(is_row_major(problem.a_scales) || is_row_major(problem.b_scales),
             " --row-major-scales"),
        flag(problem.a.is_transposed(), " --transpose-a"),
        flag(problem.b.is_transposed(), " --transpose-b"),
        flag(problem.bias_type != DType::none, " --bias"), unusual_scale_options(problem));
  }
};

/// Whether a kernel that is made for such weights would take them, and not only one that takes any.
bool prefers_interleaved(const qk_operand& weights, DType a_type, qk_device device) {
  const Argument b("weights", weights.values);
  b.require_present();
  check_operand(b, "N");
  const DeviceProperties& properties = dispatch::properties_of(device);
  if (!format_of(a_type).is_half || !suits_interleaving(b)) return false;

  const auto one_row = [&](std::int64_t columns) {
    return Tensor(nullptr, a_type, is_stack(b) ? Dims{b.size(0), 1, columns} : Dims{1, columns});
  };
  qk_gemm_args args = GemmArgs{.a = one_row(columns_of(b)), .out = one_row(rows_of(b))}.to_c();
  args.b = weights;
  MemoryUse unchecked;
  GemmProblem problem = Gemm::validate(args, unchecked);
  problem.is_b_interleaved = true;
  const dispatch::Registry registry = dispatch::Registry::of(GemmProblem::operation);
  return std::ranges::any_of(
      dispatch::rank({registry, properties, &problem, problem.key()}), [&](const auto& verdict) {
        return verdict.refusal.empty() && verdict.instance->tier(&problem) == Tier::preferred;
      });
}

}  // namespace
}  // namespace quantkernels::api::gemm

QK_DEFINE_ENTRY_POINTS(gemm, gemm::Gemm)

qk_status qk_fastest_layout(const qk_operand* weights, qk_dtype a_type, qk_device device,
                            qk_layout* layout) {
  using namespace quantkernels::api;
  return guarded("fastest_layout", [&] {
    require_pointer("weights", weights);
    require_pointer("layout", layout);
    const qk_tensor of_that_type{nullptr, a_type, 1, {}, {}};
    const Argument a("a_type", of_that_type);
    *layout = gemm::prefers_interleaved(*weights, a.dtype(), device) ? QK_LAYOUT_INTERLEAVED
                                                                     : QK_LAYOUT_PLAIN;
  });
}
