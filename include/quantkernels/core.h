/* The types that every operation shares: tensors, operands, contexts and statuses.
 *
 * A struct whose first field is `struct_size` may grow in later releases. Zero it, then set that
 * field to its sizeof. Zero always means the default, so a program keeps its behaviour. */
#ifndef QUANTKERNELS_CORE_H
#define QUANTKERNELS_CORE_H

#include <stddef.h>
#include <stdint.h>

#define QK_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t qk_status;
enum {
  QK_OK = 0,
  QK_INVALID = 1,             /* The arguments are malformed or inconsistent. */
  QK_UNSUPPORTED = 2,         /* They are valid, but the library has no kernel for them. */
  QK_NOT_BUILT = 3,           /* A configure option left the kernel out. */
  QK_WORKSPACE_TOO_SMALL = 4, /* The plan gives the size that is needed. */
  QK_DEVICE_ERROR = 5         /* The driver failed, the device is missing, or memory ran out. */
};

/* Why this thread's latest failing call failed. Valid until its next failure. */
QK_API const char* qk_last_error(void);

typedef int32_t qk_dtype;
enum {
  QK_DTYPE_NONE = 0, /* Marks an optional tensor as absent. */
  QK_DTYPE_FP32 = 1,
  QK_DTYPE_FP16 = 2,
  QK_DTYPE_BF16 = 3,
  QK_DTYPE_FP64 = 4,
  QK_DTYPE_E4M3 = 5,
  QK_DTYPE_E5M2 = 6,
  QK_DTYPE_E4M3FNUZ = 7,
  QK_DTYPE_E5M2FNUZ = 8,
  QK_DTYPE_HIF8 = 9,
  QK_DTYPE_INT8 = 10,
  QK_DTYPE_INT32 = 11,
  QK_DTYPE_INT64 = 12,
  QK_DTYPE_BOOLEAN = 13, /* A byte, which is true unless it is 0 */
  QK_DTYPE_INT4 = 14,    /* -8 to 7, in two's complement */
  QK_DTYPE_E2M1 = 15,    /* FP4: a sign, and 0, 0.5, 1, 1.5, 2, 3, 4 or 6 */
  QK_DTYPE_E8M0 = 16     /* For scales: byte b is 2^(b - 127), and 255 is NaN. */
};

#define QK_MAX_RANK 8

/* A borrowed view of memory on the context's device. Strides count elements and are not negative.
 * `data` is aligned to one element. It may be null when the tensor is empty, and when planning.
 * 4-bit elements share a byte along the last axis, with the even index in the low nibble. That axis
 * has an even size and stride 1, and the other strides are even. */
typedef struct qk_tensor {
  void* data;
  qk_dtype dtype;
  int32_t rank;
  int64_t shape[QK_MAX_RANK];
  int64_t strides[QK_MAX_RANK];
} qk_tensor;

/* A row-major view with no gaps. A rank out of range is kept, for the library to refuse. */
static inline qk_tensor qk_dense_tensor(const void* data, qk_dtype dtype, int32_t rank,
                                        const int64_t* shape) {
  qk_tensor tensor = {(void*)data, dtype, rank, {0}, {0}};
  uint64_t stride = 1;
  for (int32_t axis = rank > 0 && rank <= QK_MAX_RANK ? rank - 1 : -1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = (int64_t)stride;
    stride *= (uint64_t)shape[axis];
  }
  return tensor;
}

/* More of an operand, which then stands for (value - zero point) x scale x tensor scale.
 * quantize's output, dequantize's input and gemm's b may have it. */
typedef struct qk_operand_extension {
  size_t struct_size;
  qk_tensor zero_points; /* Optional int8, in the shape of the scales; for int4 and int8 values */
  qk_tensor
      tensor_scale; /* Optional fp32: a lone one, or the values' shape less the last two axes */
  uint64_t layout;  /* Of gemm's b or dequantize's input: 0, or see prepack.h */
} qk_operand_extension;

/* Stands for value x scale. One scale covers `block[axis]` values along each axis, or the whole
 * axis where that is 0, so `scales` has the rank of `values` and ceil(size / block) entries per
 * axis. A lone scale may have any rank. Without scales, the values stand for themselves. */
typedef struct qk_operand {
  qk_tensor values;
  qk_tensor scales;
  int64_t block[QK_MAX_RANK];
  qk_tensor block_offsets; /* Optional int32, in a varlen batch: each sequence's first scale row. */
  union {
    uint64_t reserved[20];                 /* Zero, but for the pointer below */
    const qk_operand_extension* extension; /* Optional, in host memory; read during the call. */
  };
} qk_operand;

typedef int32_t qk_device_kind;
enum { QK_DEVICE_CPU = 0, QK_DEVICE_GPU = 1 };

/* A GPU's index is the one that CUDA or HIP gives it. The CPU's is 0. */
typedef struct qk_device {
  qk_device_kind kind;
  int32_t index;
} qk_device;

/* An index in device memory that was out of range. The CPU refuses the call instead. */
typedef int32_t qk_index_error;
enum {
  QK_INDEX_ERROR_NONE = 0,
  QK_INDEX_ERROR_SEQUENCE = 1, /* cu_seqlens, kv_lengths or block_offsets, or a length's bound */
  QK_INDEX_ERROR_PAGE = 2,     /* page_table */
  QK_INDEX_ERROR_SLOT = 3,     /* append_kv's slots */
  QK_INDEX_ERROR_POSITION = 4, /* append_kv's positions */
  QK_INDEX_ERROR_GROUP = 5,    /* gemm's group_offsets, row_counts or k_offsets */
  QK_INDEX_ERROR_K_ORDER = 6,  /* gemm's k_order */
  QK_INDEX_ERROR_EXPERT = 7    /* moe's expert_ids */
};

/* Where and how a call runs. A null context is the CPU with every default. */
typedef struct qk_context {
  size_t struct_size;
  qk_device device;
  void* stream;    /* A cudaStream_t or hipStream_t; null is the default stream. */
  void* workspace; /* Device scratch, 16-byte aligned, with any contents; one stream at a time. */
  size_t workspace_bytes;
  const char* instance; /* Runs this instance or fails. Null or empty lets the library choose. */
  int64_t threads;      /* The most CPU threads to use; 0 follows OpenMP. */
  /* Optional, in device or pinned memory. A GPU that meets a bad index writes its kind here, and
   * otherwise leaves it alone, so one read covers any number of calls. */
  qk_index_error* index_error;
} qk_context;

/* What a call would do. The caller sets `struct_size`. */
typedef struct qk_plan {
  size_t struct_size;
  const char* instance; /* Lives as long as the library. */
  size_t workspace_bytes;
  size_t max_workspace_bytes; /* Enough for every instance, on this problem and any smaller one. */
} qk_plan;

/* Whether one instance can run a problem, or why not. */
typedef struct qk_candidate {
  size_t struct_size;
  const char* instance; /* Lives as long as the library. */
  const char* refusal;  /* Null when it can run the problem. Lives until the visitor returns. */
  size_t workspace_bytes;
} qk_candidate;

/* Receives the instances that can run a problem, best first, and then those that cannot. */
typedef void (*qk_candidate_visitor)(const qk_candidate* candidate, void* user_data);

/* How this library was configured. The caller sets `struct_size`; lists are separated by ';'. */
typedef struct qk_build_info {
  size_t struct_size;
  const char* version;
  const char* dtypes;
  const char* gpu_targets; /* Empty in a CPU build. */
  const char* gpu_runtime; /* "cuda", "hip" or empty. */
  const char* instance_filter;
} qk_build_info;

QK_API qk_status qk_get_build_info(qk_build_info* info);

#ifdef __cplusplus
}
#endif

#endif
