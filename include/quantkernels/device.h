/* Finding devices, and memory for programs that do not call CUDA or HIP themselves.
 * Operations take any device memory, wherever it was allocated. */
#ifndef QUANTKERNELS_DEVICE_H
#define QUANTKERNELS_DEVICE_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* 0 in a CPU build, and where there is no driver. */
QK_API int32_t qk_gpu_count(void);

/* The first GPU that this build has kernels for, or else the CPU. */
QK_API qk_device qk_best_device(void);

/* The caller sets `struct_size`. The strings live as long as the library. */
typedef struct qk_device_info {
  size_t struct_size;
  const char* name;      /* "NVIDIA H100 80GB HBM3" */
  const char* target;    /* "sm_90", "gfx942", or the CPU's widest: "avx512" */
  int32_t compute_units; /* Multiprocessors, or the CPU's default number of threads. */
  int32_t is_built;      /* Whether this build has kernels for it. */
  /* The native E4M3 and E5M2 forms of its matrix units, and so the fastest to quantise to:
   * FNUZ on gfx942 and OCP elsewhere. QK_DTYPE_NONE where FP8 is widened to 16 bits or more. */
  qk_dtype native_fp8;
  qk_dtype native_bf8;
} qk_device_info;

QK_API qk_status qk_get_device_info(qk_device device, qk_device_info* info);

/* The memory is aligned to 256 bytes. Asking for no bytes gives null. */
QK_API qk_status qk_allocate(qk_device device, size_t bytes, void** memory);
QK_API qk_status qk_free(qk_device device, void* memory);

/* Copies within or between the host and the context's device, after the work queued on the
 * context's stream, and waits for the copy. */
QK_API qk_status qk_copy(void* to, const void* from, size_t bytes, const qk_context* context);

/* Waits for the work queued on the context's stream. */
QK_API qk_status qk_synchronize(const qk_context* context);

#ifdef __cplusplus
}
#endif

#endif
