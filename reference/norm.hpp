// Layer norm and RMS norm in float64, forward and backward, from their definitions.
#pragma once

#include "reference/accuracy.hpp"
#include "reference/norm_case.hpp"

namespace quantkernels::reference {

/// Gives a backward call's inputs the mean and rstd of their "input".
void set_statistics(const NormCase& of, NamedTensors& inputs);

/// Measures every output, 64 rows at a time, by its ExcessError.
Accuracy compare_norm(const NormCase& of, const NamedTensors& inputs, const NamedTensors& outputs);

}  // namespace quantkernels::reference
