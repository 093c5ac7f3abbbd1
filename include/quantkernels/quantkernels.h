/* The whole C API. */
#ifndef QUANTKERNELS_QUANTKERNELS_H
#define QUANTKERNELS_QUANTKERNELS_H

#include "quantkernels/append_kv.h"
#include "quantkernels/attention.h"
#include "quantkernels/attention_backward.h"
#include "quantkernels/core.h"
#include "quantkernels/delayed_scaling.h"
#include "quantkernels/device.h"
#include "quantkernels/dropout.h"
#include "quantkernels/gemm.h"
#include "quantkernels/log.h"
#include "quantkernels/matrix.h"
#include "quantkernels/merge_attention.h"
#include "quantkernels/moe.h"
#include "quantkernels/norm.h"
#include "quantkernels/prepack.h"
#include "quantkernels/quantize.h"
#include "quantkernels/quantize_heads.h"
#include "quantkernels/tuning.h"

#endif
