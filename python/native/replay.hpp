// Calls that were recorded once, and are made again on other tensors of the same layout.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace quantkernels::python {

namespace nb = nanobind;

/// Stands in a slot for a tensor that begins where one of a replay's does, and so saves PyTorch
/// making that view on each call.
class View {
 public:
  View(nb::handle like, std::size_t base_index);

  /// Whether a tensor has the class, type, device, shape and strides of `like`.
  bool is_like(nb::handle tensor, const nb::dlpack::dltensor& layout) const;
  void move_to(nb::handle base, const nb::dlpack::dltensor& layout);

  std::size_t base_index() const { return base_index_; }
  nb::handle base() const { return base_; }
  const nb::dlpack::dltensor& layout() const { return layout_; }

 private:
  std::size_t base_index_;
  nb::object class_;
  std::vector<std::int64_t> shape_, strides_;
  nb::dlpack::dltensor layout_;
  nb::handle base_;
};

/// A capsule of `to_dlpack` that no one has renamed still owns the tensor, and begins with this.
const nb::dlpack::dltensor& layout_in(nb::handle capsule);

void define_replay(nb::module_& module);

}  // namespace quantkernels::python
