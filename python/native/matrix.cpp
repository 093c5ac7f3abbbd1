#include "call.hpp"

namespace quantkernels::python {
namespace {

nb::list as_tuples(const std::vector<MatrixCombination>& rows) {
  nb::list tuples;
  for (const MatrixCombination& row : rows) {
    const nb::object scale_type =
        row.is_scaled() ? nb::cast(short_name(row.scale_type)) : nb::none();
    tuples.append(nb::make_tuple(row.max_msize, row.max_nsize, row.max_ksize, row.msize, row.nsize,
                                 row.ksize, short_name(row.atype), short_name(row.btype),
                                 short_name(row.ctype), short_name(row.dtype), row.target,
                                 row.instruction, row.used_by, scale_type, row.scale_block));
  }
  return tuples;
}

nb::list of_target(std::string_view target) { return as_tuples(matrix_combinations(target)); }

nb::list of_device(std::optional<int> gpu) {
  return as_tuples(matrix_combinations(gpu ? Device::gpu(*gpu) : Device::cpu()));
}

}  // namespace

void define_matrix_queries(nb::module_& module) {
  module.def("target_matrix_combinations", of_target);
  module.def("device_matrix_combinations", of_device);
}

}  // namespace quantkernels::python
