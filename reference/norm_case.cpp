#include "reference/norm_case.hpp"

#include <sstream>

#include "quantkernels/formats.hpp"
#include "reference/norm.hpp"
#include "reference/random.hpp"

namespace quantkernels::reference {
namespace {

// Of a seed or an offset that is on the device, this much stays on the host.
constexpr std::uint64_t host_share = 5;

/// Collects the tensors that a case has.
struct Listing {
  void add(const char* name, bool is_present, DType type, const Dims& shape) {
    if (is_present) views[name] = {nullptr, type, shape};
  }
  void matrix(const char* name, bool is_present) { add(name, is_present, of.type, of.shape); }
  void vector(const char* name, NormVector form) {
    add(name, form != NormVector::absent, form == NormVector::fp32 ? DType::fp32 : of.type,
        {of.width()});
  }
  void statistics() {
    const DType type = of.type == DType::fp64 ? DType::fp64 : DType::fp32;
    add("mean", of.kind == NormKind::layer, type, of.leading_shape());
    add("rstd", true, type, of.leading_shape());
  }
  void scales() {
    if (of.block.size() > 0) add("scales", true, DType::fp32, scales_shape(of.shape, of.block));
  }

  const NormCase& of;
  NamedViews views{};
};

Tensor find(const NamedViews& views, const char* name) {
  const auto found = views.find(name);
  return found != views.end() ? found->second : Tensor();
}

Dropout dropout_of(const NormCase& of, const NamedViews& views) {
  const bool is_on_device = of.mask == MaskSource::device_seed;
  return {.probability = of.dropout,
          .mask = find(views, "mask"),
          .seed = is_on_device ? host_share : of.dropout_seed(),
          .offset = is_on_device ? host_share : of.dropout_offset(),
          .device_seed = find(views, "device_seed"),
          .device_offset = find(views, "device_offset")};
}

HostTensor device_share(std::uint64_t whole) {
  HostTensor tensor(DType::int64, {1});
  tensor.set_integer(0, static_cast<std::int64_t>(whole - host_share));
  return tensor;
}

/// Any byte but 0 keeps.
HostTensor random_mask(const NormCase& of, Random& random) {
  HostTensor mask(DType::int8, of.shape);
  for (std::byte& flag : mask.bytes()) {
    flag = static_cast<std::byte>(random.fraction() < of.dropout ? 0 : random.between(1, 255));
  }
  return mask;
}

/// The smaller ones saturate a few values.
HostTensor random_scales(const NormCase& of, Random& random) {
  HostTensor scales(DType::fp32, scales_shape(of.shape, of.block));
  for (std::int64_t index = 0; index < scales.size(); ++index) {
    scales.set(index, static_cast<float>(2 + 8 * random.fraction()) / largest_value(of.format));
  }
  return scales;
}

HostTensor random_input(const NormCase& of, const std::string& name, const Tensor& like,
                        Random& random) {
  if (name == "device_seed") return device_share(of.dropout_seed());
  if (name == "device_offset") return device_share(of.dropout_offset());
  if (name == "mask") return random_mask(of, random);
  if (name == "scales") return random_scales(of, random);
  const bool is_factor = name == "smoothing" || (name == "weight" && !of.is_zero_centered);
  const float mean = is_factor ? 1 : name == "input" ? of.input_mean : 0;
  HostTensor tensor = random_tensor(like.dtype(), like.shape(), random.bits(),
                                    {.mean = mean, .spread = is_factor ? 0.5F : 1});
  // Fills the mantissa, so that a detour through fp32 shows.
  for (std::int64_t index = 0; like.dtype() == DType::fp64 && index < tensor.size(); ++index) {
    tensor.set(index, tensor.get(index) * (1 + 1e-7 * random.fraction()));
  }
  return tensor;
}

}  // namespace

std::string NormCase::describe() const {
  std::ostringstream text;
  const auto join = [&](const Dims& dims) {
    for (int axis = 0; axis < dims.size(); ++axis) text << (axis > 0 ? "x" : "") << dims[axis];
  };
  join(shape);
  text << " " << to_string(type) << " " << to_string(kind) << " norm";
  NamedViews parts = reads();
  parts.merge(writes());
  for (const auto& [name, view] : parts) {
    if (name == "input" || name == "output" || name == "grad_output" || name == "scales") continue;
    text << ", " << (view.dtype() == DType::fp32 && type != DType::fp32 ? "fp32 " : "") << name;
  }
  if (is_zero_centered) text << ", zero-centred";
  if (dropout > 0) text << ", dropout " << dropout << (is_dropout_after ? " after" : " before");
  if (is_backward || format == DType::none) return text.str();
  text << ", to " << to_string(format) << (block.size() > 0 ? " in blocks of " : "");
  join(block);
  text << (scales_given ? ", given" : "") << (pow2 ? ", pow2" : "");
  if (hadamard != 0) text << ", Hadamard " << hadamard;
  return text.str();
}

NamedViews NormCase::reads() const {
  Listing list{*this};
  list.matrix("input", true);
  list.vector("weight", weight);
  list.vector("smoothing", smoothing);
  list.add("mask", mask == MaskSource::given, DType::int8, shape);
  list.add("device_seed", mask == MaskSource::device_seed, DType::int64, {1});
  list.add("device_offset", mask == MaskSource::device_seed, DType::int64, {1});
  if (is_backward) {
    list.statistics();
    list.matrix("grad_output", true);
    list.matrix("grad_sum", has_sum);
  } else {
    list.vector("bias", bias);
    list.vector("input_bias", input_bias);
    list.matrix("residual", has_residual);
    if (scales_given) list.scales();
  }
  return list.views;
}

NamedViews NormCase::writes() const {
  Listing list{*this};
  if (is_backward) {
    list.matrix("grad_input", true);
    list.matrix("grad_residual", has_residual);
    list.vector("grad_weight", weight);
    list.vector("grad_bias", bias);
    list.vector("grad_input_bias", input_bias);
    for (const std::string& name : left_out) list.views.erase(name);
  } else {
    list.add("output", true, format != DType::none ? format : type, shape);
    list.matrix("sum", has_sum);
    list.add("amax", has_amax, DType::fp32, {1});
    if (has_statistics) list.statistics();
    if (!scales_given) list.scales();
  }
  return list.views;
}

NamedTensors NormCase::random_inputs() const {
  Random random(seed);
  NamedTensors inputs;
  for (const auto& [name, like] : reads()) inputs[name] = random_input(*this, name, like, random);
  if (is_backward) set_statistics(*this, inputs);
  return inputs;
}

NormArgs NormCase::forward_args(const NamedViews& views) const {
  return {.kind = kind,
          .input = find(views, "input"),
          .input_bias = find(views, "input_bias"),
          .residual = find(views, "residual"),
          .weight = find(views, "weight"),
          .bias = find(views, "bias"),
          .smoothing = find(views, "smoothing"),
          .output = {find(views, "output"), find(views, "scales"), block},
          .sum = find(views, "sum"),
          .mean = find(views, "mean"),
          .rstd = find(views, "rstd"),
          .amax = find(views, "amax"),
          .eps = eps,
          .zero_centered_weight = is_zero_centered,
          .dropout = dropout_of(*this, views),
          .dropout_after = is_dropout_after,
          .scales_given = scales_given,
          .pow2 = pow2,
          .max_value = max_value,
          .hadamard = hadamard};
}

NormBackwardArgs NormCase::backward_args(const NamedViews& views) const {
  return {.kind = kind,
          .input = find(views, "input"),
          .weight = find(views, "weight"),
          .smoothing = find(views, "smoothing"),
          .mean = find(views, "mean"),
          .rstd = find(views, "rstd"),
          .grad_output = find(views, "grad_output"),
          .grad_sum = find(views, "grad_sum"),
          .grad_input = find(views, "grad_input"),
          .grad_input_bias = find(views, "grad_input_bias"),
          .grad_residual = find(views, "grad_residual"),
          .grad_weight = find(views, "grad_weight"),
          .grad_bias = find(views, "grad_bias"),
          .zero_centered_weight = is_zero_centered,
          .dropout = dropout_of(*this, views),
          .dropout_after = is_dropout_after};
}

}  // namespace quantkernels::reference
