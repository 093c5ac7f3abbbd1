// Calls that were recorded once, and are made again on other tensors of the same layout.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace quantkernels::python {

namespace nb = nanobind;

/// Stands in a slot for a tensor that lies `offset` bytes into one of a replay's, and so saves
/// PyTorch making that view on each call.
class View {
 public:
  View(nb::handle like, std::size_t base_index, std::size_t offset);

  void move_to(nb::handle base, const nb::dlpack::dltensor& layout);

  std::size_t base_index() const { return base_index_; }
  nb::handle base() const { return base_; }
  const nb::dlpack::dltensor& layout() const { return layout_; }

 private:
  std::size_t base_index_;
  std::size_t offset_;
  std::vector<std::int64_t> shape_, strides_;
  nb::dlpack::dltensor layout_;
  nb::handle base_;
};

/// A capsule of `to_dlpack` that no one has renamed still owns the tensor, and begins with this.
const nb::dlpack::dltensor& layout_in(nb::handle capsule);

void define_replay(nb::module_& module);

}  // namespace quantkernels::python
