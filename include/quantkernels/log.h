/* Receiving the lines that QK_VERBOSE prints. */
#ifndef QUANTKERNELS_LOG_H
#define QUANTKERNELS_LOG_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gets one line at a time, without its newline, on the thread that made the call. It must not call
 * the library. */
typedef void (*qk_logger)(const char* line, void* user_data);

/* From now on every line goes to `log`, whether or not QK_VERBOSE is set. Null restores standard
 * error. Once this returns, the previous logger is not called again. */
QK_API void qk_set_logger(qk_logger log, void* user_data);

#ifdef __cplusplus
}
#endif

#endif
