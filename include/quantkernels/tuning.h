/* Choosing instances by the times that `qk-profile tune` measured. */
#ifndef QUANTKERNELS_TUNING_H
#define QUANTKERNELS_TUNING_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One entry of a tuning file. It and its strings live until the visitor returns. */
typedef struct qk_tuning_entry {
  size_t struct_size;
  const char* device;  /* "NVIDIA H100 80GB HBM3 (sm_90, 132 units)" */
  const char* problem; /* "gemm --m 64 --n 4096 ..." */
  const char* instance;
  const char* why_skipped; /* Null when the entry is in use. */
} qk_tuning_entry;

typedef void (*qk_tuning_visitor)(const qk_tuning_entry* entry, void* user_data);

/* From now on, in every thread, a problem that the file lists gets the file's instance. This
 * replaces any earlier file, QK_TUNING_FILE's too, unless it fails. `visit` may be null. */
QK_API qk_status qk_load_tuning(const char* path, qk_tuning_visitor visit, void* user_data);

/* Returns to the library's own choices. */
QK_API qk_status qk_clear_tuning(void);

#ifdef __cplusplus
}
#endif

#endif
