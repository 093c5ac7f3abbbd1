#include "call.hpp"

namespace quantkernels::python {
namespace {

/// Copies only what the library cannot read: it takes the wider types transposed too.
Operand matrix(Call& call, std::string_view name, const TorchOperand& parts) {
  const Operand operand = call.operand(name, parts, Use::read);
  const Tensor& values = operand.values;
  const int rank = values.rank();
  const auto is_adjacent = [&](int axis) { return values.strides()[axis] == 1; };
  if (rank < 2 || is_adjacent(rank - 1) || (size_of(values.dtype()) > 1 && is_adjacent(rank - 2))) {
    return operand;
  }
  return call.operand(name, parts, Use::read_rows);
}

void gemm(const TorchOperand& a, const TorchOperand& b, TorchTensor out, TorchTensor bias,
          TorchTensor group_offsets, TorchTensor row_counts, bool accumulate, bool fast_accumulate,
          bool batch_invariant, bool allow_tf32) {
  Call call("gemm");
  call.run(GemmArgs{.a = matrix(call, "a", a),
                    .b = matrix(call, "b", b),
                    .out = call.tensor("out", out, Use::write),
                    .bias = call.tensor("bias", bias, Use::read),
                    .group_offsets = call.tensor("group_offsets", group_offsets, Use::read_rows),
                    .row_counts = call.tensor("row_counts", row_counts, Use::read_rows),
                    .accumulate = accumulate,
                    .fast_accumulate = fast_accumulate,
                    .batch_invariant = batch_invariant,
                    .allow_tf32 = allow_tf32});
}

const Binding binding([](nb::module_& module) { module.def("gemm", gemm); });

}  // namespace
}  // namespace quantkernels::python
