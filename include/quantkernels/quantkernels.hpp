// The whole C++ API. It is inline over the C API and needs C++17.
#pragma once

#include "quantkernels/attention.hpp"
#include "quantkernels/call.hpp"
#include "quantkernels/delayed_scaling.hpp"
#include "quantkernels/device.hpp"
#include "quantkernels/dropout.hpp"
#include "quantkernels/dtype.hpp"
#include "quantkernels/error.hpp"
#include "quantkernels/formats.hpp"
#include "quantkernels/gemm.hpp"
#include "quantkernels/matrix.hpp"
#include "quantkernels/matrix_params.hpp"
#include "quantkernels/matrix_type.hpp"
#include "quantkernels/norm.hpp"
#include "quantkernels/quantize.hpp"
#include "quantkernels/tensor.hpp"
