#include "quantize/harness.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "reference/defined_activation.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using reference::Cast;
using reference::Random;
using reference::tensor_of;
using reference::with_last_axes_swapped;

std::string listed(const Dims& dims) {
  return testing::PrintToString(std::vector(dims.begin(), dims.end()));
}

Cast cast_of(const QuantizeCase& problem, DType format) {
  return Cast(format, problem.is_hybrid, problem.nan_to_zero);
}

Rounding rounding_of(const QuantizeCase& problem, DType format) {
  return problem.is_hybrid && format == DType::hif8 ? Rounding::hybrid : Rounding::by_format;
}

HostTensor input_of(const QuantizeCase& problem, DType dtype) {
  if (problem.data.is_present()) return problem.data;
  return varied_tensor(dtype, problem.shape, problem.seed, problem.has_faults);
}

HostTensor random_scales(const Blocking& blocking, const Dims& shape, std::uint64_t seed) {
  if (!blocking.has_scales()) return {};
  Random random(seed);
  HostTensor scales(DType::fp32, blocking.scales_shape(shape));
  for (std::int64_t index = 0; index < scales.size(); ++index) {
    scales.set(index, static_cast<float>(std::exp2(8 * random.fraction() - 6)));
  }
  return scales;
}

/// Poisoned, and absent if `like` is.
DeviceTensor output_like(Device device, const HostTensor& like, const Layout& layout = {}) {
  return like.is_present() ? DeviceTensor(device, like.dtype(), like.shape(), layout)
                           : DeviceTensor();
}

/// Runs the pinned instance, or each that accepts. `make()` gives fresh tensors.
template <class Make, class Verify>
int for_each_instance(const Context& context, const Make& make, const Verify& verify) {
  std::vector<std::string> names;
  auto tensors = make();
  const Plan found = plan(tensors.args, context);
  skip_if_left_out(found, {});
  if (context.instance.empty()) {
    EXPECT_TRUE(found) << found.refusal;
    for (const Candidate& candidate : instances(tensors.args, context)) {
      if (candidate.can_run()) names.emplace_back(candidate.instance);
    }
  } else if (found) {
    names.push_back(context.instance);
  }
  for (const std::string& name : names) {
    SCOPED_TRACE(name);
    if (name != names.front()) tensors = make();
    run_guarded(tensors.args,
                {.device = context.device, .instance = name, .threads = context.threads});
    verify(tensors);
  }
  return static_cast<int>(names.size());
}

struct Quantized {
  HostTensor codes;
  HostTensor scales;
};

struct QuantizeTensors {
  DeviceTensor input, up, codes, scales, copy, copy_scales, cu_seqlens, block_offsets;
  QuantizeArgs args;
};

Quantized expected(const QuantizeCase& problem, const HostTensor& real, const Blocking& blocking,
                   DType format) {
  const HostTensor scales =
      problem.scales_given
          ? random_scales(blocking, real.shape(), problem.seed)
          : computed_scales(real, blocking, format, problem.max_value, problem.pow2);
  return {quantized(real, blocking, scales, format, cast_of(problem, format)), scales};
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const QuantizeCase& problem) {
  stream << "shape " << listed(problem.shape) << ", block " << listed(problem.block) << ", strides "
         << listed(problem.real_layout.strides) << " and " << listed(problem.codes_layout.strides);
  if (problem.transposed) stream << ", transposed block " << listed(*problem.transposed);
  if (!problem.cu_seqlens.empty()) stream << ", cu_seqlens " << listed(problem.cu_seqlens);
  if (problem.hadamard != 0) stream << ", Hadamard " << problem.hadamard;
  return stream << (problem.scales_given ? ", given" : "") << ", activation "
                << to_string(problem.activation) << ", seed " << problem.seed;
}

HostTensor varied_tensor(DType dtype, const Dims& shape, std::uint64_t seed, bool has_faults) {
  Random random(seed);
  std::vector<float> values(shape.product());
  float size = 1;
  for (float& value : values) {
    const std::uint64_t bits = random.bits();
    if (bits % 61 == 0) size = std::ldexp(1.0F, static_cast<int>(bits / 61 % 12) - 8);
    // A ratio has a long tail, so a block's maximum is one element that nothing else is near.
    const auto part = [&](unsigned shift) { return static_cast<float>(bits >> shift & 0xFFFFFU); };
    value = size * (part(44) - 0x1p19F) / (part(24) + 0x1p8F);
  }
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const float fault : {infinity, -infinity, std::nanf(""), -std::nanf("")}) {
    if (has_faults && !values.empty()) values[random.bits() % values.size()] = fault;
  }
  return tensor_of(dtype, shape, values);
}

void expect_same_bits(const HostTensor& got, const HostTensor& want, const char* what) {
  ASSERT_EQ(got.size(), want.size()) << what;
  if (got.size() == 0 ||
      std::memcmp(got.bytes().data(), want.bytes().data(), got.bytes().size()) == 0)
    return;
  const std::int64_t bytes = storage_bytes(want.dtype(), 1);
  const int per_byte = is_four_bit(want.dtype()) ? 2 : 1;
  const std::int64_t index =
      (std::ranges::mismatch(got.bytes(), want.bytes()).in1 - got.bytes().begin()) / bytes;
  const auto bits = [&](const HostTensor& of) {
    std::uint32_t word = 0;
    std::memcpy(&word, &of.bytes()[index * bytes], bytes);
    return (testing::Message() << std::hex << word).GetString();
  };
  ADD_FAILURE() << what << " at " << listed(want.position_of(index * per_byte)) << " is 0x"
                << bits(got) << ", but should be 0x" << bits(want);
}

int QuantizeSubject::check_quantize(const QuantizeCase& problem) const {
  SCOPED_TRACE(problem);
  const HostTensor input = input_of(problem, real);
  const HostTensor up =
      problem.has_up ? varied_tensor(real, problem.shape, ~problem.seed) : HostTensor();
  const HostTensor x =
      defined_rotation(defined_activation(problem.activation, input, up), problem.hadamard);
  const Quantized want = expected(problem, x, problem.blocking(), format);
  Quantized want_copy;
  if (problem.transposed && problem.transposed->size() > 0) {
    want_copy = expected(problem, with_last_axes_swapped(x), {*problem.transposed}, format);
  } else if (problem.transposed) {
    want_copy.codes = with_last_axes_swapped(want.codes);
  }

  const Device device = context.device;
  const auto place_scales = [&](const HostTensor& scales, const Layout& layout) {
    return problem.scales_given ? DeviceTensor(device, scales, layout)
                                : output_like(device, scales, layout);
  };
  const auto make = [&] {
    QuantizeTensors on{{device, input, problem.real_layout},
                       {device, up},
                       output_like(device, want.codes, problem.codes_layout),
                       place_scales(want.scales, problem.scales_layout),
                       output_like(device, want_copy.codes, problem.transposed_layout),
                       place_scales(want_copy.scales, {}),
                       {device, tensor_of(problem.cu_seqlens), {.is_tight = true}},
                       {device, tensor_of(problem.block_offsets), {.is_tight = true}},
                       {}};
    on.args = {
        .input = on.input.view(),
        .output = {on.codes.view(), on.scales.view(), problem.block, on.block_offsets.view()},
        .scales_given = problem.scales_given,
        .rounding = rounding_of(problem, format),
        .nan_to_zero = problem.nan_to_zero,
        .pow2 = problem.pow2,
        .max_value = problem.max_value,
        .activation = problem.activation,
        .up = on.up.view(),
        .transposed = {on.copy.view(), on.copy_scales.view(), problem.transposed.value_or(Dims())},
        .cu_seqlens = on.cu_seqlens.view(),
        .hadamard = problem.hadamard};
    return on;
  };
  return for_each_instance(context, make, [&](const QuantizeTensors& on) {
    if (want.scales.is_present()) expect_same_bits(on.scales.read(), want.scales, "the scale");
    expect_same_bits(on.codes.read(), want.codes, "the code");
    if (want_copy.scales.is_present())
      expect_same_bits(on.copy_scales.read(), want_copy.scales, "the copy's scale");
    if (problem.transposed) expect_same_bits(on.copy.read(), want_copy.codes, "the copy's code");
    EXPECT_TRUE(on.input.is_unchanged() && on.up.is_unchanged());
  });
}

int QuantizeSubject::check_quant_max(const QuantizeCase& problem) const {
  SCOPED_TRACE(problem);
  const HostTensor input = input_of(problem, real);
  const HostTensor want =
      multiplied_and_cast(input, problem.multiplier, format, cast_of(problem, format));
  const HostTensor want_copy = problem.transposed ? with_last_axes_swapped(want) : HostTensor();
  const DType amax_type = problem.has_narrow_amax ? real : DType::fp32;
  const float earlier = problem.earlier_amax.value_or(0);
  const float amax = largest_magnitude(input);
  const HostTensor want_amax = tensor_of(amax_type, {1},
                                         {std::isnan(earlier) ? std::nanf("")
                                          : earlier > amax    ? earlier
                                                              : amax});
  // Without the scale, a call that accumulates takes a path of its own.
  const HostTensor want_scale =
      problem.seed % 2 == 0 ? tensor_of(DType::fp32, {1}, {1 / problem.multiplier}) : HostTensor();

  struct Tensors {
    DeviceTensor input, multiplier, codes, copy, amax, scale;
    QuantMaxArgs args;
  };
  const Device device = context.device;
  const auto make = [&] {
    Tensors on{{device, input, problem.real_layout},
               {device, tensor_of(DType::fp32, {1}, {problem.multiplier})},
               output_like(device, want, problem.codes_layout),
               output_like(device, want_copy, problem.transposed_layout),
               // An amax that is overwritten must not win by being large.
               {device,
                tensor_of(amax_type, {1}, {problem.earlier_amax.value_or(std::nanf(""))}),
                {.offset = 1}},
               output_like(device, want_scale),
               {}};
    on.args = {.input = on.input.view(),
               .multiplier = on.multiplier.view(),
               .output = on.codes.view(),
               .amax = on.amax.view(),
               .scale = on.scale.view(),
               .transposed = on.copy.view(),
               .accumulate_amax = problem.earlier_amax.has_value(),
               .rounding = rounding_of(problem, format),
               .nan_to_zero = problem.nan_to_zero};
    return on;
  };
  return for_each_instance(context, make, [&](const Tensors& on) {
    expect_same_bits(on.codes.read(), want, "the code");
    expect_same_bits(on.amax.read(), want_amax, "amax");
    if (want_scale.is_present()) expect_same_bits(on.scale.read(), want_scale, "the scale");
    if (problem.transposed) expect_same_bits(on.copy.read(), want_copy, "the copy's code");
    EXPECT_TRUE(on.input.is_unchanged() && on.multiplier.is_unchanged());
  });
}

int QuantizeSubject::check_dequantize(const QuantizeCase& problem) const {
  SCOPED_TRACE(problem);
  HostTensor codes = problem.data;
  if (!codes.is_present()) {
    codes = HostTensor(format, problem.shape);
    Random random(problem.seed);
    for (std::byte& code : codes.bytes()) code = static_cast<std::byte>(random.bits());
  }
  const HostTensor scales = random_scales(problem.blocking(), problem.shape, problem.seed);
  const HostTensor want = dequantized(codes, problem.blocking(), scales, real);

  struct Tensors {
    DeviceTensor codes, scales, output, cu_seqlens, block_offsets;
    DequantizeArgs args;
  };
  const Device device = context.device;
  const auto make = [&] {
    Tensors on{{device, codes, problem.codes_layout},
               {device, scales, problem.scales_layout},
               output_like(device, want, problem.real_layout),
               {device, tensor_of(problem.cu_seqlens), {.is_tight = true}},
               {device, tensor_of(problem.block_offsets), {.is_tight = true}},
               {}};
    on.args = {.input = {on.codes.view(), on.scales.view(), problem.block, on.block_offsets.view()},
               .output = on.output.view(),
               .cu_seqlens = on.cu_seqlens.view()};
    return on;
  };
  return for_each_instance(context, make, [&](const Tensors& on) {
    expect_same_bits(on.output.read(), want, "the value");
    EXPECT_TRUE(on.codes.is_unchanged() && on.scales.is_unchanged());
  });
}

QuantizeSubject subject_number(Device device, std::uint64_t number) {
  std::vector<DType> formats{DType::e4m3,     DType::e5m2, DType::e4m3fnuz,
                             DType::e5m2fnuz, DType::hif8, DType::int8};
  std::erase_if(formats, [](DType format) { return !is_enabled(format); });
  if (formats.empty()) skip("DTYPES has no 8-bit type");
  const std::vector<DType> reals = output_types();
  return {{.device = device},
          reals[number / formats.size() % reals.size()],
          formats[number % formats.size()]};
}

}  // namespace quantkernels::test
