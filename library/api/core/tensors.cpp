#include "api/core/tensors.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "api/core/boundary.hpp"
#include "base/integers.hpp"
#include "base/messages.hpp"
#include "dispatch/choose.hpp"
#include "formats/built_types.hpp"
#include "formats/interleaved.hpp"
#include "quantkernels/prepack.h"

namespace quantkernels::api::inline core {
namespace {

// Above any address space, and low enough that kernels can round sizes up without overflow.
constexpr std::int64_t max_extent = std::int64_t{1} << 56;

/// a × b + c, or false if that passes `max_extent`.
bool multiply_add(std::int64_t a, std::int64_t b, std::int64_t& c) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && !__builtin_add_overflow(product, c, &c) &&
         c <= max_extent;
}

bool is_negative(std::int64_t number) { return number < 0; }
bool is_nonzero(std::uint64_t number) { return number != 0; }

bool is_lone(std::span<const std::int64_t> shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size == 1; });
}

void check_packing(const OperandArgument& operand, const Argument& cu_seqlens) {
  const Argument& values = operand.values;
  cu_seqlens.require_rank(1, "[sequences + 1]");
  if (cu_seqlens.is_empty()) {
    fail(Status::invalid, "{} is empty; give each sequence's start, and then the last one's end",
         cu_seqlens.name());
  }
  if (values.rank() == 0) {
    fail(Status::invalid, "{} has no axes, but {} divides its first", values.name(),
         cu_seqlens.name());
  }
  if (values.size(0) > std::numeric_limits<std::int32_t>::max()) {
    fail(Status::unsupported, "{} has more tokens than {} can count; split the call",
         values.described(), cu_seqlens.name());
  }

  const Argument& offsets = operand.block_offsets;
  if (!offsets.is_present()) return;
  offsets.require_index_list("[sequences]");
  if (operand.block[0] == 0) {
    fail(Status::invalid, "{} is given, but block {} has no blocks along the tokens; leave it out",
         offsets.name(), listed(operand.block));
  }
  if (offsets.size(0) != cu_seqlens.size(0)) {
    offsets.require_shape(std::array{cu_seqlens.size(0) - 1}, cu_seqlens.described());
  }
}

/// How many rows of scales a varlen operand needs.
std::int64_t varlen_scale_rows(const OperandArgument& operand, std::int64_t sequences) {
  const std::int64_t given = operand.scales.rank() > 0 ? operand.scales.size(0) : 1;
  if (operand.block_offsets.is_present()) return given;
  if (operand.block[0] == 0) return given == 1 ? 1 : sequences;
  return operand.values.size(0) / operand.block[0] + sequences;
}

void check_scales_shape(const OperandArgument& operand, const Argument* cu_seqlens) {
  std::array<std::int64_t, QK_MAX_RANK> storage{};
  const std::span needed(storage.data(), operand.block.size());
  for (int axis = 0; axis < operand.values.rank(); ++axis) {
    const std::int64_t block = operand.block[axis];
    needed[axis] = block == 0 ? 1 : ceil_div(operand.values.size(axis), block);
  }
  if (cu_seqlens != nullptr) needed[0] = varlen_scale_rows(operand, cu_seqlens->size(0) - 1);
  const auto shape = operand.scales.shape();
  if (std::ranges::equal(shape, needed) || (is_lone(shape) && is_lone(needed))) return;
  const std::string packing =
      cu_seqlens != nullptr ? formatted(" of {} sequences", cu_seqlens->size(0) - 1) : "";
  operand.scales.require_shape(needed, formatted("{}{} in blocks of {}", operand.values.described(),
                                                 packing, listed(operand.block)));
}

void check_extension(const OperandArgument& operand, Extension extension) {
  const auto& [values, scales, block_offsets, zero_points, tensor_scale, block, is_interleaved] =
      operand;
  for (const Argument* part : {&zero_points, &tensor_scale}) {
    if (!part->is_present()) continue;
    if (extension == Extension::refused) {
      fail(Status::unsupported, "{} is given, but this operand takes none; leave it out",
           part->name());
    }
    if (!scales.is_present()) {
      fail(Status::invalid, "{} is given, but {} is missing; give both", part->name(),
           scales.name());
    }
  }
  if (zero_points.is_present()) {
    if (format_of(values.dtype()).kind != FormatKind::integer) {
      fail(Status::unsupported, "{} is given, but {} is {}; use int4 or int8, or leave them out",
           zero_points.name(), values.name(), values.dtype());
    }
    zero_points.require_type({DType::int8});
    zero_points.require_shape(scales.shape(), scales.name());
  }
  if (tensor_scale.is_present()) {
    tensor_scale.require_type({DType::fp32});
    if (is_lone(tensor_scale.shape())) return;
    tensor_scale.require_shape(values.shape().first(std::max(values.rank() - 2, 0)),
                               "one for each matrix of " + values.described());
  }
}

}  // namespace

std::string listed(std::span<const std::int64_t> numbers) {
  return formatted("[{}]", fmt::join(numbers, ", "));
}

Argument::Argument(std::string_view name, const qk_tensor& tensor, std::string_view member)
    : name_(name), member_(member), tensor_(&tensor) {
  if (!is_present()) {
    if (data() == nullptr && rank() == 0) return;
    fail(Status::invalid, "{} has data or a shape but no dtype; set its dtype", this->name());
  }
  if (format_of(dtype()).kind == FormatKind::none) {
    fail(Status::invalid, "{} has dtype {}; use a QK_DTYPE_* value", this->name(), tensor.dtype);
  }
  if (rank() < 0 || rank() > QK_MAX_RANK) {
    fail(Status::invalid, "{} has rank {}; use 0 to {}", this->name(), rank(), QK_MAX_RANK);
  }
  if (rank() == 0 && tensor.shape[0] > 1) {
    fail(Status::invalid, "{} has rank 0, but shape[0] is {}; set its rank", this->name(),
         tensor.shape[0]);
  }
  if (!is_aligned(data(), storage_bytes(dtype(), 1))) {
    fail(Status::invalid, "{} is at {}, but {} data must be aligned to {} bytes", this->name(),
         data(), dtype(), size_of(dtype()));
  }
  check_layout();
  if (is_four_bit(dtype())) check_nibbles();
}

void Argument::check_nibbles() const {
  if (rank() == 0 || shape().back() % 2 != 0) {
    fail(Status::invalid, "{} is {}, two to a byte; give its last axis an even size", described(),
         dtype());
  }
  require_adjacent_last_axis();
  for (int axis = 0; axis < rank() - 1 && !is_empty(); ++axis) {
    if (stride(axis) % 2 == 0) continue;
    fail(Status::invalid, "{} is {} with strides {}; count elements, and start each row on a byte",
         name(), dtype(), listed(strides()));
  }
}

void Argument::check_layout() {
  if (std::ranges::any_of(shape(), is_negative)) {
    fail(Status::invalid, "{} has shape {}, but sizes cannot be negative", name(), listed(shape()));
  }
  std::int64_t elements = 1;  // Counting an empty axis as one, so that the others are bounded too.
  std::int64_t span = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if (stride(axis) < 0) {
      fail(Status::unsupported, "{} has strides {}, but they cannot be negative; copy it first",
           name(), listed(strides()));
    }
    const std::int64_t steps = std::max<std::int64_t>(size(axis) - 1, 0);
    if (!multiply_add(steps, elements, elements) || !multiply_add(steps, stride(axis), span)) {
      fail(Status::invalid, "{} with strides {} covers more than 2^56 elements; check both",
           described(), listed(strides()));
    }
  }
  const bool has_elements = std::ranges::find(shape(), 0) == shape().end();
  span_bytes_ = has_elements ? storage_bytes(dtype(), span) : 0;
}

std::string Argument::name() const { return formatted("{}{}", name_, member_); }

std::string Argument::described() const { return formatted("{} {}", name(), listed(shape())); }

bool Argument::is_same_view(const Argument& other) const {
  if (data() == nullptr || data() != other.data() || dtype() != other.dtype()) return false;
  for (int axis = 0; axis < rank(); ++axis) {
    if (stride(axis) != other.stride(axis)) return false;
  }
  return true;
}

void Argument::require_present() const {
  if (!is_present()) fail(Status::invalid, "{} is missing; give it a tensor", name());
}

void Argument::require_present_if(bool is_set, std::string_view flag) const {
  if (!is_set || is_present()) return;
  fail(Status::invalid, "{} is set, but {} is missing; give it a tensor", flag, name());
}

void Argument::require_rank(int rank, std::string_view axes) const {
  if (this->rank() == rank) return;
  fail(Status::invalid, "{} has shape {}, but needs the {} {} {}", name(), listed(shape()), rank,
       rank == 1 ? "axis" : "axes", axes);
}

void Argument::require_type(std::initializer_list<DType> allowed) const {
  if (std::ranges::find(allowed, dtype()) != allowed.end()) return;
  fail(Status::unsupported, "{} is {}; use {}{}", name(), dtype(),
       allowed.size() > 1 ? "one of " : "", fmt::join(allowed, ", "));
}

void Argument::require_type(DType usual, std::initializer_list<DType> others) const {
  if (dtype() == usual || std::ranges::find(others, dtype()) != others.end()) return;
  fail(Status::unsupported, "{} is {}; use one of {}, {}", name(), dtype(), usual,
       fmt::join(others, ", "));
}

void Argument::require_built_type() const {
  if (dtype() == DType::fp32 || is_enabled(dtype())) return;
  fail(Status::not_built, "{} is {}, but {}", name(), dtype(), dispatch::why_not_built(dtype()));
}

void Argument::require_shape(std::span<const std::int64_t> shape, std::string_view reason) const {
  if (std::ranges::equal(this->shape(), shape)) return;
  fail(Status::invalid, "{} has shape {}, but {} needs {}", name(), listed(this->shape()), reason,
       listed(shape));
}

void Argument::require_adjacent_last_axis() const {
  const int last = rank() - 1;
  if (is_empty() || size(last) == 1 || stride(last) == 1) return;
  fail(Status::unsupported, "{} has strides {}, but the last must be 1; make it contiguous", name(),
       listed(strides()));
}

void Argument::require_index_list(std::string_view axis) const {
  if (!is_present()) return;
  require_rank(1, axis);
  require_type({DType::int32});
  require_adjacent_last_axis();
}

const qk_operand_extension& extension_of(std::string_view name, const qk_operand& operand) {
  static constexpr qk_operand_extension none{};
  if (std::ranges::any_of(std::span(operand.reserved).subspan(1), is_nonzero)) {
    fail(Status::unsupported, "{}.reserved is not zero; zero it, or upgrade the library", name);
  }
  if (operand.extension == nullptr) return none;
  const std::string owner = formatted("{}.extension", name);
  if (!is_aligned(operand.extension, alignof(qk_operand_extension))) {
    fail(Status::invalid, "{} is misaligned; zero it, or point it at a qk_operand_extension",
         owner);
  }
  if (operand.extension->struct_size < sizeof(none)) {
    fail(Status::invalid, "{}.struct_size is {}; set it to the struct's sizeof", owner,
         operand.extension->struct_size);
  }
  read_struct(owner, operand.extension);
  return *operand.extension;
}

bool suits_interleaving(const Argument& codes) {
  if (!is_four_bit(codes.dtype()) || codes.rank() == 0) return false;
  bool has_whole_chunks = codes.shape().back() % Interleaved::chunk_codes == 0;
  for (int axis = 0; axis < codes.rank() - 1 && !codes.is_empty(); ++axis) {
    has_whole_chunks &= codes.stride(axis) % Interleaved::chunk_codes == 0;
  }
  return has_whole_chunks && is_aligned(codes.data(), Interleaved::chunk_bytes);
}

void check_layout(const Argument& codes, std::string_view field, std::uint64_t layout) {
  if (layout > QK_LAYOUT_INTERLEAVED) {
    fail(Status::unsupported, "{} is {}; use a QK_LAYOUT_* value, or upgrade the library", field,
         layout);
  }
  if (layout == QK_LAYOUT_INTERLEAVED && !suits_interleaving(codes)) {
    fail(Status::invalid,
         "{} is interleaved, but {} is {} with strides {}; that needs 4-bit codes at a multiple of "
         "16 bytes, whose K and other strides are multiples of 32",
         field, codes.described(), codes.dtype(), listed(codes.strides()));
  }
}

bool is_given(std::string_view name, const qk_operand& operand) {
  return Argument(name, operand.values).is_present() ||
         Argument(name, operand.scales, ".scales").is_present() ||
         Argument(name, operand.block_offsets, ".block_offsets").is_present() ||
         std::ranges::any_of(operand.reserved, is_nonzero);
}

OperandArgument::OperandArgument(std::string_view name, const qk_operand& operand,
                                 const Argument* cu_seqlens,
                                 std::initializer_list<DType> scale_types, Extension extension)
    : values(name, operand.values),
      scales(name, operand.scales, ".scales"),
      block_offsets(name, operand.block_offsets, ".block_offsets"),
      zero_points(name, extension_of(name, operand).zero_points, ".zero_points"),
      tensor_scale(name, extension_of(name, operand).tensor_scale, ".tensor_scale"),
      block(operand.block, values.shape().size()),
      is_interleaved(extension_of(name, operand).layout != QK_LAYOUT_PLAIN) {
  values.require_present();
  if (is_interleaved && extension != Extension::with_layout) {
    fail(Status::unsupported, "{}.extension.layout is set, but this operand must be plain; zero it",
         name);
  }
  if (is_interleaved) {
    check_layout(values, formatted("{}.extension.layout", name), operand.extension->layout);
  }
  if (cu_seqlens != nullptr && !cu_seqlens->is_present()) cu_seqlens = nullptr;
  if (cu_seqlens != nullptr) {
    check_packing(*this, *cu_seqlens);
  } else if (block_offsets.is_present()) {
    fail(Status::unsupported, "{} has block_offsets, but is not a varlen batch; leave them out",
         name);
  }
  if (std::ranges::any_of(block, is_negative)) {
    fail(Status::invalid, "{}.block is {}; use positive sizes, or 0 to span an axis", name,
         listed(block));
  }
  if (scales.is_present()) {
    scales.require_type(scale_types);
    check_scales_shape(*this, cu_seqlens);
  } else if (std::ranges::any_of(block, is_nonzero)) {
    fail(Status::invalid, "{} has block {} but no scales; give both or neither", name,
         listed(block));
  }
  check_extension(*this, extension);
}

void OperandArgument::require_quantized() const {
  if (values.is_quantized()) return;
  fail(Status::unsupported, "{} is {} with scales; only 8-bit and 4-bit types take them",
       values.name(), values.dtype());
}

void OperandArgument::require_scales_if_integer() const {
  if (format_of(values.dtype()).kind != FormatKind::integer || scales.is_present()) return;
  fail(Status::invalid, "{} is {} with no scale, which would round it to whole numbers; give one",
       values.name(), values.dtype());
}

}  // namespace quantkernels::api::inline core
