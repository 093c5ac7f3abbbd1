// The shapes and the data of a GemmCase.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "gemm/harness.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

/// Each element is one of eight choices.
HostTensor drawn_from(const std::array<float, 8>& choices, DType dtype, const Dims& shape,
                      Random& random) {
  HostTensor tensor(dtype, shape);
  if (is_four_bit(dtype)) {
    std::vector<float> values(tensor.size());
    for (float& value : values) value = choices[random.bits() % 8];
    tensor.write(0, values);
    return tensor;
  }
  HostTensor codes(dtype, {8});
  codes.write(0, choices);
  const auto fill = [&]<class Word>(Word) {
    std::array<Word, 8> words{};
    std::memcpy(words.data(), codes.bytes().data(), sizeof(words));
    std::byte* elements = tensor.bytes().data();
    std::uint64_t bits = 0;
    for (std::int64_t index = 0, size = tensor.size(); index < size; ++index, bits /= 8) {
      if (index % 16 == 0) bits = random.bits();
      std::memcpy(elements + index * sizeof(Word), &words[bits % 8], sizeof(Word));
    }
  };
  switch (size_of(dtype)) {
    case 1: fill(std::uint8_t{}); break;
    case 2: fill(std::uint16_t{}); break;
    case 4: fill(std::uint32_t{}); break;
    default: fill(std::uint64_t{});
  }
  return tensor;
}

HostOperand draw(const Operand& like, GemmValues values, Random& random) {
  const DType dtype = like.values.dtype();
  if (dtype == DType::none) return {};
  if (values != GemmValues::exact) {
    const float mean = values == GemmValues::positive ? 3 : 0;
    return reference::random_gemm_operand(like, random.bits(),
                                          {.mean = mean, .headroom_octaves = 4});
  }
  const auto drawn_like = [&](const Tensor& part, const std::array<float, 8>& choices) {
    if (part.dtype() == DType::none) return HostTensor();
    return drawn_from(choices, part.dtype(), part.shape(), random);
  };
  constexpr std::array<float, 8> codes{-3, -2, -1, -1, 1, 1, 2, 3};
  constexpr std::array<float, 8> scales{0.125, 0.25, 0.5, 0.5, 2, 2, 4, 8};
  return {.values = drawn_like(like.values, codes),
          .scales = drawn_like(like.scales, scales),
          .block = like.block,
          .zero_points = drawn_like(like.extension.zero_points(), codes),
          .tensor_scale = drawn_like(like.extension.tensor_scale(), scales)};
}

Operand described_operand(DType dtype, std::optional<std::int64_t> matrices, std::int64_t rows,
                          std::int64_t depth, const std::optional<ScaleBlock>& scaled) {
  const Tensor values(nullptr, dtype, matrices ? Dims{*matrices, rows, depth} : Dims{rows, depth});
  if (!scaled) return values;
  const Dims block = matrices ? Dims{scaled->spans_groups ? 0 : 1, scaled->rows, scaled->depth}
                              : Dims{scaled->rows, scaled->depth};
  const Dims counts = scales_shape(values.shape(), block);
  const Dims wholes = matrices && !scaled->spans_groups ? Dims{*matrices} : Dims{};
  return {
      .values = values,
      .scales = {nullptr, scaled->type, counts},
      .block = block,
      .extension = {scaled->has_zero_points ? Tensor(nullptr, DType::int8, counts) : Tensor(),
                    scaled->has_tensor_scale ? Tensor(nullptr, DType::fp32, wholes) : Tensor()}};
}

void spoil_idle_rows(GemmInputs& inputs) {
  if (inputs.group_offsets.empty() && inputs.row_counts.empty()) return;
  HostOperand& a = inputs.a;
  const bool has_own_scales =
      a.scales.is_present() && a.block[0] == 1 && a.block[a.block.size() - 2] == 1;
  const std::vector<float> nans(inputs.k() + 1, std::nanf(""));
  const std::vector<std::int64_t> groups = inputs.groups_of_rows();
  for (std::int64_t row = 0; row < std::ssize(groups); ++row) {
    if (groups[row] >= 0) continue;
    a.values.write(row * inputs.k(), std::span(nans).first(inputs.k()));
    if (!has_own_scales) continue;
    const std::int64_t width = a.scales.size() / std::ssize(groups);
    a.scales.write(row * width, std::span(nans).first(width));
  }
}

void spoil_idle_columns(GemmInputs& inputs) {
  if (inputs.k_offsets.empty()) return;
  const std::vector<float> nans(inputs.k(), std::nanf(""));
  const std::int64_t end = inputs.k_offsets.back();
  for (HostTensor* values : {&inputs.a.values, &inputs.b.values}) {
    for (std::int64_t first = 0; first < values->size(); first += inputs.k()) {
      values->write(first, std::span(nans).first(inputs.k_offsets.front()));
      values->write(first + end, std::span(nans).subspan(end));
    }
  }
}

}  // namespace

std::vector<GemmScaling> GemmSubject::scalings() const {
  constexpr std::nullopt_t none = std::nullopt;
  constexpr ScaleBlock whole{0, 0};
  constexpr ScaleBlock row{1, 0};
  constexpr ScaleBlock band{128, 0};
  constexpr ScaleBlock slice{0, 128};
  constexpr ScaleBlock group{1, 128};
  constexpr ScaleBlock square{128, 128};
  const auto shared = [](ScaleBlock block) {
    return ScaleBlock{block.rows, block.depth, true, block.type};
  };
  std::vector<GemmScaling> all{{}};
  if (has_fine_scales) {
    const DType type = b_type == DType::int4   ? DType::bf16
                       : a_type == DType::fp16 ? DType::e4m3
                                               : DType::e8m0;
    all = {{none, ScaleBlock{1, 32, false, type}}, {none, ScaleBlock{32, 64, true, type}}};
  } else if (has_whole_row_scales && size_of(a_type) == 1) {
    all = {{row, group}, {none, group}, {whole, shared(group)}, {band, row}, {row, square}};
  } else if (has_mx_scales) {
    const auto mx = [](int rows, int depth) { return ScaleBlock{rows, depth, false, DType::e8m0}; };
    const int rows = scale_mode == "blockscale" ? 128 : 1;
    all = {{mx(1, 32), mx(rows, 32)},
           {none, mx(rows, 32)},
           {row, mx(rows, 64)},
           {whole, mx(rows, 128)},
           {mx(128, 64), shared(mx(rows, 32))},
           {mx(1, 0), mx(rows, 32)}};
  } else if (scale_mode == "pertensor") {
    all = {{whole, whole}, {none, whole}, {whole, none}, {none, shared(whole)}};
  } else if (scale_mode == "rowwise") {
    all = {{row, row},   {none, row},  {row, whole},       {whole, row},
           {band, band}, {none, band}, {shared(row), none}};
  } else if (scale_mode == "blockscale") {
    all = {{group, square}, {none, square}, {square, shared(square)}, {row, square}, {group, whole},
           {slice, band},   {none, slice},  {shared(group), none}};
  } else if (scale_mode == "groupwise") {
    all = {{group, group}, {none, group}, {square, shared(group)},
           {group, row},   {row, group},  {whole, group}};
  }
  std::erase_if(all, [&](const GemmScaling& scaling) { return scaling.a && size_of(a_type) > 1; });
  return all;
}

std::vector<GemmScaling> GemmSubject::unusual_scalings() const {
  using enum DType;
  const auto block = [](int rows, int depth, DType type = fp32) {
    return ScaleBlock{.rows = rows, .depth = depth, .type = type};
  };
  std::vector<GemmScaling> all;
  if (scale_mode == "pertensor") {
    all = {{block(0, 0, fp16), block(0, 0, bf16)}, {block(0, 0, e8m0), block(0, 0, e4m3)}};
  } else if (scale_mode == "rowwise") {
    all = {{block(64, 0), block(32, 0)},
           {block(1, 0, bf16), block(1, 0, fp16)},
           {block(32, 0, fp16), block(64, 0, bf16)},
           {block(1, 0, e4m3), block(1, 0, e8m0)}};
  } else if (scale_mode == "blockscale") {
    all = {{block(32, 128), block(128, 128)},
           {block(1, 128), block(128, 128, bf16)},
           {block(1, 32), block(128, 64)},
           {block(64, 64, fp16), block(128, 0)},
           {block(1, 128, bf16), block(128, 32, fp16)},
           {block(1, 128, e8m0), block(128, 128, e8m0)}};
  } else if (scale_mode == "groupwise") {
    all = {{block(1, 128), block(32, 128)},          {block(1, 128, fp16), block(1, 128)},
           {block(1, 64), block(64, 64, bf16)},      {block(1, 128), block(1, 32, fp16)},
           {block(1, 32, e8m0), block(1, 32, e8m0)}, {block(1, 64, e4m3), block(1, 128, e4m3)}};
  }
  if (size_of(a_type) == 1) return all;
  std::erase_if(all, [&](const GemmScaling& scaling) {
    return scale_mode == "blockscale" && scaling.b->depth == 0;
  });
  for (GemmScaling& scaling : all) scaling.a.reset();
  return all;
}

std::vector<GemmScaling> GemmSubject::weight_scalings() const {
  using enum DType;
  if (!has_narrower_b()) return {};
  std::vector<GemmScaling> all = unusual_scalings();
  all.push_back(scalings().front());
  std::erase_if(all, [](const GemmScaling& scaling) { return !scaling.b; });
  if (is_four_bit(b_type)) {
    const auto of_a = [&](ScaleBlock block) {
      return size_of(a_type) == 1 ? std::optional(block) : std::nullopt;
    };
    all.insert(all.end(), {{of_a({1, 0}), ScaleBlock{1, 16, false, e4m3}},
                           {of_a({1, 32}), ScaleBlock{1, 16}},
                           {of_a({0, 0}), ScaleBlock{32, 16, true, bf16}},
                           {of_a({1, 128}), ScaleBlock{1, 0, false, fp16}},
                           {std::nullopt, ScaleBlock{0, 0}}});
  }
  for (std::size_t index = 0; index < all.size(); ++index) {
    all[index].b->has_zero_points = (b_type == int4 || b_type == int8) && index % 3 != 2;
    all[index].b->has_tensor_scale = index % 3 != 1;
  }
  return all;
}

std::vector<DType> GemmSubject::out_types() const {
  if (a_type == DType::fp64) return {DType::fp64};
  std::vector<DType> types = output_types();
  if (a_type == DType::int8 && scale_mode == "no_scale") types.insert(types.begin(), DType::int32);
  return types;
}

GemmArgs GemmSubject::described(const GemmCase& problem) const {
  const auto indices = [&](const std::vector<std::int32_t>& list) {
    return list.empty() ? Tensor() : Tensor(nullptr, problem.index_type, {std::ssize(list)});
  };
  const auto batch = problem.counts.empty() ? problem.batch : std::ssize(problem.counts);
  const auto groups = problem.offsets.empty() ? batch : std::ssize(problem.offsets) - 1;
  const auto outs = problem.k_offsets.empty() ? batch : std::ssize(problem.k_offsets) - 1;
  const GemmScaling scaling = problem.scaling.value_or(scalings().front());
  const DType out_type = problem.out_type != DType::none ? problem.out_type : out_types().front();
  const DType usual_bias_type = size_of(out_type) == 1 ? DType::fp32 : out_type;
  const std::int64_t columns = problem.gate == GateLayout::none ? problem.n : problem.n / 2;
  const Tensor bias(nullptr, problem.bias_type != DType::none ? problem.bias_type : usual_bias_type,
                    problem.bias == GemmBias::per_group
                        ? Dims{groups.value_or(outs.value_or(1)), problem.n}
                        : Dims{problem.n});
  const std::int64_t k = problem.k + (is_four_bit(b_type) ? problem.k % 2 : 0);
  const Tensor k_order(
      nullptr, problem.index_type,
      problem.k_order == GemmOrder::shuffled_per_group ? Dims{groups.value_or(1), k} : Dims{k});
  Operand b =
      described_operand(b_type, problem.shares_b ? std::nullopt : groups, problem.n, k, scaling.b);
  b.extension = {b.extension.zero_points(), b.extension.tensor_scale(),
                 problem.is_prepacked ? WeightLayout::interleaved : WeightLayout::plain};
  return {.a = described_operand(a_type, batch, problem.m, k, scaling.a),
          .b = b,
          .out = described_operand(out_type, outs, problem.m, columns, problem.out_block),
          .bias = problem.bias == GemmBias::none ? Tensor() : bias,
          .group_offsets = indices(problem.offsets),
          .row_counts = indices(problem.counts),
          .accumulate = problem.accumulate,
          .fast_accumulate = fast_accumulate,
          .batch_invariant = problem.batch_invariant,
          .allow_tf32 = allow_tf32,
          .activation = problem.activation,
          .gate = problem.gate,
          .scales_given = problem.scales_given,
          .k_order = problem.k_order == GemmOrder::natural ? Tensor() : k_order,
          .k_offsets = indices(problem.k_offsets)};
}

GemmInputs GemmSubject::inputs(const GemmCase& problem) const {
  const GemmArgs like = described(problem);
  Random random(problem.seed + problem.m * 1'000'003 + problem.n * 1009 + problem.k);
  GemmInputs drawn{
      .a = draw(like.a, problem.values, random),
      .b = draw(like.b, problem.values, random),
      .bias = draw(like.bias, problem.values, random).values,
      .addend = draw(problem.accumulate ? like.out : Operand(), problem.values, random).values,
      .group_offsets = problem.offsets,
      .row_counts = problem.counts,
      .k_order = reference::random_k_order(like.k_order, problem.seed),
      .k_offsets = problem.k_offsets,
      .fast_accumulate = fast_accumulate,
      .allow_tf32 = allow_tf32,
      .activation = problem.activation,
      .gate = problem.gate,
      .out_block = like.out.block,
      .given_scales =
          draw(problem.scales_given ? like.out : Operand(), GemmValues::exact, random).scales};
  spoil_idle_rows(drawn);
  spoil_idle_columns(drawn);
  return drawn;
}

}  // namespace quantkernels::test
