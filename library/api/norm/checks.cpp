#include "api/norm/checks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "api/core/dropout.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::norm {

NormInput::NormInput(const qk_tensor& input) : input_("input", input) {
  input_.require_present();
  input_.require_type(accepted::norm::input);
  if (input_.rank() == 0) {
    fail(Status::invalid, "input has no axes; give it the shape [..., width]");
  }
  if (input_.size(leading_axes()) > QK_NORM_MAX_WIDTH) {
    fail(Status::unsupported, "{} is too wide; the last axis has at most {} elements",
         input_.described(), QK_NORM_MAX_WIDTH);
  }
  input_.require_adjacent_last_axis();
  for (int axis = 0; axis < leading_axes(); ++axis) rows_ *= input_.size(axis);
}

bool NormInput::is_rms(qk_norm_kind kind) {
  if (kind != QK_NORM_LAYER && kind != QK_NORM_RMS) {
    fail(Status::invalid, "kind is {}; use QK_NORM_LAYER or QK_NORM_RMS", kind);
  }
  return kind == QK_NORM_RMS;
}

RowTensor NormInput::rows_of(const Argument& tensor) const {
  RowTensor rows{.data = tensor.data(), .is_present = tensor.is_present()};
  if (tensor.is_empty()) return rows;
  RowTensor::Axis outermost{1, 0};
  for (int axis = leading_axes() - 1; axis >= 0; --axis) {
    const RowTensor::Axis next{input_.size(axis), tensor.stride(axis)};
    if (next.size <= 1) continue;
    if (outermost.size == 1) {
      outermost = next;
    } else if (next.stride == outermost.size * outermost.stride) {
      outermost.size *= next.size;
    } else {
      rows.inner[rows.inner_axes++] = outermost;
      outermost = next;
    }
  }
  rows.stride = outermost.stride;
  return rows;
}

RowTensor NormInput::matrix(const Argument& tensor) const {
  if (!tensor.is_present()) return {};
  tensor.require_shape(input_.shape(), "input");
  tensor.require_adjacent_last_axis();
  return rows_of(tensor);
}

RowTensor NormInput::alike(const Argument& tensor) const {
  if (tensor.is_present() && tensor.dtype() != input_.dtype()) {
    fail(Status::unsupported, "{} is {}, but input is {}; give them one type", tensor.name(),
         tensor.dtype(), input_.dtype());
  }
  return matrix(tensor);
}

RowTensor NormInput::statistic(const Argument& tensor) const {
  if (!tensor.is_present()) return {};
  tensor.require_type({input_.dtype() == DType::fp64 ? DType::fp64 : DType::fp32});
  tensor.require_shape(input_.shape().first(leading_axes()), "one value for each row of input");
  return rows_of(tensor);
}

ColumnVector NormInput::vector(const Argument& tensor) const {
  if (!tensor.is_present()) return {};
  if (tensor.dtype() != DType::fp32 && tensor.dtype() != input_.dtype()) {
    fail(Status::unsupported, "{} is {}, but input is {}; use fp32 or the input's type",
         tensor.name(), tensor.dtype(), input_.dtype());
  }
  tensor.require_shape(input_.shape().last(1), "one value for each column of input");
  tensor.require_adjacent_last_axis();
  return {tensor.data(), true, tensor.dtype() == DType::fp32};
}

NormDropout NormInput::dropout(const qk_dropout& given, bool is_after, MemoryUse& memory) const {
  const SeededDropout seeded = dropout_of(given, memory);
  const Argument mask("dropout.mask", given.mask);
  if (mask.is_present()) mask.require_type({DType::int8});
  memory.reads({mask});
  const DropoutPlace place = is_after ? DropoutPlace::after : DropoutPlace::before;
  return {seeded, given.probability > 0 || mask.is_present() ? place : DropoutPlace::none,
          matrix(mask)};
}

void refuse_for_rms(const NormRows& problem, std::initializer_list<Argument> tensors) {
  for (const Argument& tensor : tensors) {
    if (!problem.is_rms || !tensor.is_present()) continue;
    fail(Status::invalid, "{} is given, but RMS norm has no mean and no bias; leave it out",
         tensor.name());
  }
}

void use_in_place(MemoryUse& memory, std::initializer_list<Argument> read,
                  std::initializer_list<Argument> written) {
  for (const Argument& tensor : read) {
    const auto replaces = [&](const Argument& other) { return tensor.is_same_view(other); };
    if (std::ranges::none_of(written, replaces)) memory.reads({tensor});
  }
  memory.writes(written);
}

std::string flag_option(bool is_set, const char* name) {
  return is_set ? formatted(" --{}", name) : "";
}

std::string norm_profile_options(const NormRows& problem,
                                 std::initializer_list<ColumnVector> vectors) {
  const NormDropout& dropout = problem.dropout;
  std::string options =
      formatted("--kind {} --shape {},{} --type {}", problem.is_rms ? "rms" : "layer", problem.rows,
                problem.width, problem.type) +
      flag_option(problem.weight.is_present, "weight") +
      flag_option(problem.weight_offset != 0, "zero-centered") +
      flag_option(problem.smoothing.is_present, "smoothing") +
      flag_option(
          problem.type != DType::fp32 && std::ranges::any_of(vectors, &ColumnVector::is_fp32),
          "fp32-vectors");
  if (dropout.place == DropoutPlace::none) return options;
  return options + percent_option(dropout) +
         flag_option(dropout.place == DropoutPlace::after, "dropout-after") +
         flag_option(dropout.mask.is_present, "mask");
}

}  // namespace quantkernels::api::norm
