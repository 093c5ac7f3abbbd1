/* The whole C API. */
#ifndef QUANTKERNELS_QUANTKERNELS_H
#define QUANTKERNELS_QUANTKERNELS_H

#include "quantkernels/attention.h"
#include "quantkernels/core.h"
#include "quantkernels/delayed_scaling.h"
#include "quantkernels/device.h"
#include "quantkernels/dropout.h"
#include "quantkernels/gemm.h"
#include "quantkernels/matrix.h"
#include "quantkernels/norm.h"
#include "quantkernels/quantize.h"

#endif
