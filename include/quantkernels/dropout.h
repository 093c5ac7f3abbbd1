/* The arguments of a fused dropout. */
#ifndef QUANTKERNELS_DROPOUT_H
#define QUANTKERNELS_DROPOUT_H

#include "quantkernels/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Zeroes each element with `probability`, and divides the others by 1 - probability. Without a
 * mask, the seed, the offset and an element's index decide, alike on every device. A call uses
 * one offset, whatever its size. */
typedef struct qk_dropout {
  double probability; /* 0 to 1 */
  qk_tensor mask;     /* Optional int8, of the tensor's shape: 0 drops, and anything else keeps. */
  uint64_t seed;
  uint64_t offset;
  qk_tensor device_seed;   /* Optional, one int64: added to seed, so that a graph can change it. */
  qk_tensor device_offset; /* Optional, one int64: added to offset. */
  uint64_t reserved[4];    /* Zero */
} qk_dropout;

#ifdef __cplusplus
}
#endif

#endif
