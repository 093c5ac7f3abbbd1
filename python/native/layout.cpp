#include "call.hpp"

namespace quantkernels::python {
namespace {

/// The slots are an extended operand's, and the activations' type.
bool prefers_interleaved(const nb::tuple& slots) {
  Call call("prepack", slots, 9);
  const Operand weight = call.extended_operand("weight", Use::read_rows);
  return fastest_layout(weight, call.dtype(), call.current_context().device) ==
         WeightLayout::interleaved;
}

}  // namespace

void define_layout_query(nb::module_& module) {
  module.def("prefers_interleaved", prefers_interleaved);
}

}  // namespace quantkernels::python
