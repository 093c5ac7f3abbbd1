// The module itself: errors, and what was built. The generator adds the operations.
#include <exception>
#include <optional>

#include "call.hpp"
#include "replay.hpp"

namespace quantkernels::python {
namespace {

PyObject* exception_type(Status status) {
  if (status == Status::invalid) return PyExc_ValueError;
  if (status == Status::unsupported || status == Status::not_built) {
    return PyExc_NotImplementedError;
  }
  return PyExc_RuntimeError;
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetString(exception_type(error.status()), error.what());
  }
}

auto describe_build() {
  const BuildInfo info = build_info();
  return std::tuple(info.version, info.dtypes, info.gpu_targets, info.gpu_runtime,
                    info.instance_filter);
}

auto describe_device(std::optional<int> gpu) {
  const DeviceInfo info = device_info(gpu ? Device::gpu(*gpu) : Device::cpu());
  const auto name_of = [](DType dtype) {
    return dtype == DType::none ? std::nullopt : std::optional(to_string(dtype));
  };
  return std::tuple(info.name, info.target, info.compute_units, info.is_built,
                    name_of(info.native_fp8), name_of(info.native_bf8));
}

}  // namespace
}  // namespace quantkernels::python

NB_MODULE(_native, module) {
  namespace python = quantkernels::python;
  python::import_torch();
  nanobind::register_exception_translator(python::translate_error);
  module.def("build_info", python::describe_build);
  module.def("device_info", python::describe_device);
  module.def("gpu_count", quantkernels::gpu_count);
  python::define_operations(module);
  python::define_layout_query(module);
  python::define_matrix_queries(module);
  python::define_replay(module);
  python::define_tuning(module);
}
