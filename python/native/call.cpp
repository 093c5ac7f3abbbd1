#include "call.hpp"

#include <cstdint>
#include <span>

#include "replay.hpp"

namespace quantkernels::python {
namespace {

using nb::dlpack::dltensor;

// Never released: a destructor would run after the interpreter has gone.
struct TorchFunctions {
  nb::handle to_dlpack;
  nb::handle current_stream;
  nb::handle thread_count;
  nb::handle allocate;
  nb::handle dense_copy;
  nb::handle index_error_address;
  IndexError* index_error = nullptr;  ///< Allocated by the first call on a GPU.
};

TorchFunctions& torch() {
  static TorchFunctions functions;
  return functions;
}

void* data_of(const dltensor& view) { return static_cast<char*>(view.data) + view.byte_offset; }

bool needs_copy(const dltensor& view, Use use, DType dtype) {
  if (use == Use::write) return false;
  if (reinterpret_cast<std::uintptr_t>(data_of(view)) % storage_bytes(dtype, 1) != 0) return true;
  const int last = view.ndim - 1;
  if ((use == Use::read && !is_four_bit(dtype)) || last < 0 || view.strides == nullptr)
    return false;
  const bool may_be_transposed = use == Use::read_matrix && !detail::format_of(dtype).is_quantized;
  if (may_be_transposed && last > 0 && view.strides[last - 1] == 1) return false;
  return view.shape[last] > 1 && view.strides[last] != 1;
}

Tensor tensor_from(const dltensor& view, DType dtype) {
  Dims shape = std::span(view.shape, view.ndim);
  const int last = view.ndim - 1;
  const bool has_pairs = is_four_bit(dtype) && last >= 0;  // PyTorch counts their bytes.
  if (has_pairs) shape[last] *= 2;
  if (view.strides == nullptr) return {data_of(view), dtype, shape};
  Dims strides = std::span(view.strides, view.ndim);
  for (int axis = 0; has_pairs && axis < last; ++axis) strides[axis] *= 2;
  if (has_pairs && view.shape[last] == 1) strides[last] = 1;
  return {data_of(view), dtype, shape, strides};
}

/// The GPU runtime that owns a DLPack device's memory; empty for the host's.
std::string_view runtime_of(nb::dlpack::device device) {
  if (device.device_type == nb::device::cuda::value) return "cuda";
  if (device.device_type == nb::device::rocm::value) return "hip";
  return {};
}

std::string attribute_text(nb::handle tensor, const char* attribute) {
  const nb::object value = tensor.attr(attribute);
  return nb::str(value).c_str();
}

}  // namespace

void import_torch() {
  const nb::module_ host = nb::module_::import_("quantkernels._core.host");
  const auto find = [&](const char* name) { return nb::getattr(host, name).release(); };
  torch() = {.to_dlpack = find("to_dlpack"),
             .current_stream = find("current_stream"),
             .thread_count = find("thread_count"),
             .allocate = find("allocate"),
             .dense_copy = find("dense_copy"),
             .index_error_address = find("index_error_address")};
}

nb::object to_dlpack(nb::handle tensor) { return torch().to_dlpack(tensor); }

Call::Call(std::string_view operation, const nb::tuple& slots, std::size_t count)
    : operation_(operation), slots_(slots) {
  if (slots.size() != count) fail(Status::invalid, {"give ", std::to_string(count), " slots"});
  capsules_.reserve(16);
}

DType Call::dtype() { return dtype_called(scalar<std::string_view>()); }

Tensor Call::tensor(std::string_view name, Use use) { return view_of(name, next(), use); }

Tensor Call::codes(std::string_view name, Use use) {
  const nb::handle values = next();
  return view_of(name, values, use, scalar<Format>());
}

Tensor Call::given_or_new(std::string_view name, Use use) {
  const nb::handle given = next();
  const nb::handle written = next();
  return given.is_none() ? view_of(name, written, Use::write) : view_of(name, given, use);
}

Operand Call::operand(std::string_view name, Use use) {
  const nb::handle values = next();
  nb::handle scales = next();
  const nb::handle new_scales = use == Use::write ? next() : nb::handle(Py_None);
  const Dims sizes = block();
  Operand result{.values = view_of(name, values, use, scalar<Format>()), .block = sizes};
  if (!new_scales.is_none()) scales = new_scales;
  if (!scales.is_none()) {
    result.scales = view_of(std::string(name) + ".scales", scales,
                            new_scales.is_none() ? Use::read : Use::write);
  }
  return result;
}

Operand Call::extended_operand(std::string_view name, Use use) {
  const auto part = [&](const char* member, nb::handle tensor, Format format) {
    if (tensor.is_none()) return Tensor();
    return view_of(std::string(name) + member, tensor, Use::read, format);
  };
  const nb::handle values = next();
  const nb::handle scales = next();
  const Dims sizes = block();
  return {.values = view_of(name, values, use, scalar<Format>()),
          .scales = part(".scales", scales, scalar<Format>()),
          .block = sizes,
          .extension = {part(".zero_points", next(), "int8"), part(".tensor_scale", next(), {}),
                        scalar<bool>() ? WeightLayout::interleaved : WeightLayout::plain}};
}

Operand Call::extended_output(std::string_view name) {
  struct GivenOrNew {
    nb::handle given;
    nb::handle written;
  };
  const auto part = [&](const char* member, GivenOrNew slots, Format format) {
    const bool is_given = slots.written.is_none();
    if (is_given && slots.given.is_none()) return Tensor();
    return view_of(std::string(name) + member, is_given ? slots.given : slots.written,
                   is_given ? Use::read : Use::write, format);
  };
  const nb::handle values = next();
  const GivenOrNew scales{next(), next()};
  const Dims sizes = block();
  return {.values = view_of(name, values, Use::write, scalar<Format>()),
          .scales = part(".scales", scales, scalar<Format>()),
          .block = sizes,
          .extension = {part(".zero_points", {next(), next()}, "int8"),
                        part(".tensor_scale", {next(), next()}, {})}};
}

Dims Call::block() {
  const nb::handle sizes = next();
  Dims result;
  if (sizes.is_none()) return result;
  for (const nb::handle size : nb::cast<nb::list>(sizes)) {
    result.push_back(nb::cast<std::int64_t>(size));
  }
  return result;
}

std::optional<Window> Call::window() {
  const auto sides = scalar<std::optional<std::tuple<std::int64_t, std::int64_t>>>();
  if (!sides) return std::nullopt;
  return Window{std::get<0>(*sides), std::get<1>(*sides)};
}

Rotary Call::rotary() {
  return {.positions = tensor("positions", Use::read),
          .cos = tensor("cos", Use::read_rows),
          .sin = tensor("sin", Use::read_rows),
          .layout = scalar<bool>() ? RotaryLayout::interleaved : RotaryLayout::half_split,
          .offset = scalar<std::int64_t>(),
          .axes = tensor("rotary_axes", Use::read)};
}

Dropout Call::dropout() {
  return {.probability = scalar<double>(),
          .mask = view_of("dropout_mask", next(), Use::read_rows, "int8"),
          .seed = static_cast<std::uint64_t>(scalar<std::int64_t>()),
          .offset = static_cast<std::uint64_t>(scalar<std::int64_t>()),
          .device_seed = tensor("seed", Use::read),
          .device_offset = tensor("offset", Use::read)};
}

std::vector<AttentionPart> Call::parts() {
  const auto outs = nb::cast<nb::list>(next());
  const auto lses = nb::cast<nb::list>(next());
  if (outs.size() != lses.size()) fail(Status::invalid, {"give as many lses as outs"});
  std::vector<AttentionPart> parts;
  for (std::size_t part = 0; part < outs.size(); ++part) {
    const Tensor out = view_of("outs", outs[part], Use::read_rows);
    parts.emplace_back(out, view_of("lses", lses[part], Use::read));
  }
  return parts;
}

DType Call::dtype_called(std::string_view name) const {
  if (const auto found = dtype_named(name)) return *found;
  fail(Status::invalid, {"'", name, "' names no type; use one such as e4m3"});
}

Tensor Call::view_of(std::string_view name, nb::handle tensor, Use use, Format format) {
  if (tensor.is_none()) return {};
  const View* replayed = nb::isinstance<View>(tensor) ? nb::inst_ptr<View>(tensor) : nullptr;
  if (replayed != nullptr) tensor = replayed->base();
  const dltensor& view = replayed != nullptr ? replayed->layout() : borrow(name, tensor);
  join_device(name, tensor, view.device);
  if (view.ndim > max_rank) {
    fail(Status::invalid, {name, " has ", std::to_string(view.ndim),
                           " axes; reshape it to at most ", std::to_string(max_rank)});
  }
  const DType type = format ? dtype_called(*format) : dtype_from(view.dtype);
  if (storage_bytes(type, 1) * 8 != view.dtype.bits) {
    fail(Status::unsupported, {name, " is ", attribute_text(tensor, "dtype"),
                               ", which the operation does not take; convert it first"});
  }
  return tensor_from(needs_copy(view, use, type) ? borrow(name, torch().dense_copy(tensor)) : view,
                     type);
}

const dltensor& Call::borrow(std::string_view name, nb::handle tensor) {
  try {
    capsules_.push_back(to_dlpack(tensor));
  } catch (const nb::python_error& error) {
    fail(Status::unsupported,
         {name, " is not dense (", nb::str(error.value()).c_str(), "); convert it first"});
  }
  return layout_in(capsules_.back());
}

void Call::join_device(std::string_view name, nb::handle tensor, nb::dlpack::device device) {
  if (!first_tensor_) {
    first_tensor_ = tensor;
    device_ = device;
  }
  const std::string_view runtime = runtime_of(device);
  if (runtime != runtime_of(device_) ||
      (!runtime.empty() && device.device_id != device_.device_id)) {
    fail(Status::invalid,
         {name, " is on ", attribute_text(tensor, "device"), ", but the tensors before it are on ",
          attribute_text(first_tensor_, "device"), "; move them to one device"});
  }
}

Context Call::current_context() const {
  const std::string_view runtime = runtime_of(device_);
  if (runtime.empty()) return {.threads = nb::cast<int>(torch().thread_count())};

  static const BuildInfo build = build_info();
  if (runtime != build.gpu_runtime) {
    fail(Status::not_built, {"the tensors are on ", runtime == "hip" ? "an AMD" : "an NVIDIA",
                             " GPU, which is not in this build (GPU_TARGETS=\"", build.gpu_targets,
                             "\"); reinstall with its target in GPU_TARGETS"});
  }
  if (torch().index_error == nullptr) {
    const nb::object address = torch().index_error_address();
    torch().index_error = static_cast<IndexError*>(PyLong_AsVoidPtr(address.ptr()));
  }
  const nb::object stream = torch().current_stream(device_.device_id);
  return {.device = Device::gpu(device_.device_id),
          .stream = PyLong_AsVoidPtr(stream.ptr()),
          .index_error = torch().index_error};
}

void* Call::allocate(std::size_t bytes) {
  return bytes == 0 ? nullptr
                    : data_of(borrow("workspace", torch().allocate(first_tensor_, bytes)));
}

void Call::fail(Status status, std::initializer_list<std::string_view> message) const {
  std::string text = std::string(operation_) + ": ";
  for (const std::string_view part : message) text += part;
  throw Error(status, text);
}

}  // namespace quantkernels::python
