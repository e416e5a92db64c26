/* The tpo runtime: loads a compiled plan and runs one rank of it. docs/runtime.md has a full
 * example.
 *
 * Every function that can fail returns a status, and tpo_last_error() then names the cause.
 * A plan may be shared between threads. A group and its executables belong to one thread at a time.
 */
#ifndef TPO_TPO_H
#define TPO_TPO_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tpo_status_t {
  TPO_OK = 0,
  TPO_INVALID_ARGUMENT = 1,
  TPO_INVALID_PLAN = 2,
  TPO_UNSUPPORTED = 3,
  TPO_OUT_OF_MEMORY = 4,
  TPO_TIMEOUT = 5,
  TPO_DEVICE_ERROR = 6,
  TPO_INTERNAL_ERROR = 7
} tpo_status_t;

/** The message of this thread's latest failure. It is valid until the thread's next failure. */
const char *tpo_last_error(void);

/* Plans */

typedef struct tpo_plan_t tpo_plan_t;

typedef enum tpo_dtype_t { TPO_BF16 = 0, TPO_F16 = 1, TPO_F32 = 2 } tpo_dtype_t;

typedef enum tpo_tensor_kind_t { TPO_INPUT = 0, TPO_OUTPUT = 1, TPO_WEIGHT = 2 } tpo_tensor_kind_t;

typedef struct tpo_plan_info_t {
  int32_t tp;
  tpo_dtype_t dtype;
  int64_t max_tokens;
  /** What the group must allocate for peers to write to. */
  int64_t shared_bytes;
  /** What each launch needs from the caller. */
  int64_t scratch_bytes;
  int32_t input_count;
  int32_t output_count;
  int32_t weight_count;
} tpo_plan_info_t;

#define TPO_ROWS_SHARD (-1) /**< One row for each token of this rank's shard. */
#define TPO_ROWS_BATCH (-2) /**< One row for each token of the batch. */

/** A tensor as one rank holds it: dense and row-major. A vector has one column. */
typedef struct tpo_tensor_info_t {
  /** A weight's row count. TPO_ROWS_SHARD or TPO_ROWS_BATCH for an input or output. */
  int64_t rows;
  int64_t columns;
  /** A weight may stack several of the model's parameters, such as Q, K and V. */
  int32_t part_count;
} tpo_tensor_info_t;

/** Which slice of the whole model's tensor `name` a part is. Inputs and outputs give no rows. */
typedef struct tpo_part_info_t {
  /** Owned by the plan. */
  const char *name;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
} tpo_part_info_t;

/** Reads and checks a plan. The caller destroys it; executables keep their own reference. */
tpo_status_t tpo_plan_load(const char *path, tpo_plan_t **plan);
tpo_status_t tpo_plan_parse(const char *json, size_t bytes, tpo_plan_t **plan);
void tpo_plan_destroy(tpo_plan_t *plan);

tpo_status_t tpo_plan_get_info(const tpo_plan_t *plan, tpo_plan_info_t *info);
tpo_status_t tpo_plan_get_tensor(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                                 int32_t index, tpo_tensor_info_t *info);
tpo_status_t tpo_plan_get_part(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                               int32_t index, int32_t part, tpo_part_info_t *info);

/* Groups */

typedef struct tpo_group_t tpo_group_t;

typedef enum tpo_device_t { TPO_DEVICE_CPU = 0, TPO_DEVICE_CUDA = 1 } tpo_device_t;

/** Gives every rank each rank's `bytes` bytes, in rank order. Returns 0 on success. */
typedef int (*tpo_all_gather_fn)(void *context, const void *mine, void *everyone, size_t bytes);

typedef struct tpo_group_options_t {
  /** sizeof(tpo_group_options_t), so that later releases can add fields. */
  size_t struct_size;
  int32_t rank;
  int32_t size;
  tpo_device_t device;
  int32_t cuda_ordinal;
  /** At least the `shared_bytes` of every plan that the group will run. */
  int64_t shared_bytes;
  /** How long to wait for a peer. 0 means ten minutes. */
  int64_t deadline_ms;
  /** Called only inside tpo_group_create. A group of one needs none. */
  tpo_all_gather_fn all_gather;
  void *all_gather_context;
} tpo_group_options_t;

/** TPO_OK if this build and this machine can run on `device`. */
tpo_status_t tpo_device_probe(tpo_device_t device);

/** Every rank calls this together, each from its own thread of one process. */
tpo_status_t tpo_group_create(const tpo_group_options_t *options, tpo_group_t **group);
/** The error that broke the group, if any. It is sticky: destroy the group and make another. */
tpo_status_t tpo_group_get_status(const tpo_group_t *group);
/** The group's executables keep what they need of it, so the two may go in either order. */
void tpo_group_destroy(tpo_group_t *group);

/* Executables */

typedef struct tpo_executable_t tpo_executable_t;

/** A cudaStream_t. The CPU ignores it, and finishes the call before returning. */
typedef void *tpo_stream_t;

/** Packed sequences, in host memory that is read before the launch returns. */
typedef struct tpo_batch_t {
  /** Empty sequences are allowed. */
  const int64_t *sequence_lengths;
  int64_t sequence_count;
  /** The rows that each rank owns, in rank order. NULL means an even split. */
  const int64_t *shard_rows;
} tpo_batch_t;

/** Device memory, 16-byte aligned, in the plan's order. A tensor with no rows may be NULL. */
typedef struct tpo_tensors_t {
  const void *const *inputs;
  void *const *outputs;
  const void *const *weights;
  /** 256-byte aligned. Its contents do not matter before or after a call. */
  void *scratch;
  int64_t scratch_bytes;
} tpo_tensors_t;

/** Prepares every kernel that the plan can use, so that no launch has to. */
tpo_status_t tpo_executable_create(const tpo_plan_t *plan, tpo_group_t *group,
                                   tpo_executable_t **executable);

/** Enqueues one call on `stream` and returns without waiting for the GPU. Every rank of the group
 * must launch the same executables, with the same batches, in the same order. The memory in
 * `tensors` must stay valid until the stream has finished the call.
 *
 * A bad argument enqueues nothing and leaves the group usable; if the other ranks did launch, this
 * rank must then launch the same batch. A peer that misses the deadline breaks the group, and the
 * call's outputs become NaN. */
tpo_status_t tpo_executable_launch(tpo_executable_t *executable, const tpo_batch_t *batch,
                                   const tpo_tensors_t *tensors, tpo_stream_t stream);

/** The stream must have finished the executable's calls. */
void tpo_executable_destroy(tpo_executable_t *executable);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
