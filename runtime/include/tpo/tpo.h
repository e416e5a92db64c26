/* The tpo runtime: loads a compiled plan and runs one rank of it. docs/runtime.md is its manual.
 *
 * Every function that can fail returns a status, and tpo_last_error() then names the cause.
 * A plan may be shared between threads. A group and its executables belong to one thread at a time,
 * but any thread may ask for the group's status.
 *
 * Each struct starts with `struct_size`, which the caller sets to the struct's sizeof, also where
 * the library fills in the rest. Later releases add fields at the end only, and zero is the default
 * of every optional field.
 */
#ifndef TPO_TPO_H
#define TPO_TPO_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TPO_VERSION_MAJOR 0
#define TPO_VERSION_MINOR 1
#define TPO_VERSION_PATCH 0
#define TPO_VERSION (TPO_VERSION_MAJOR * 10000 + TPO_VERSION_MINOR * 100 + TPO_VERSION_PATCH)

/** The TPO_VERSION that the library was built with. */
int32_t tpo_version(void);

typedef enum tpo_status_t {
  TPO_OK = 0,
  TPO_INVALID_ARGUMENT = 1,
  TPO_INVALID_PLAN = 2,
  TPO_UNSUPPORTED = 3,
  TPO_OUT_OF_MEMORY = 4,
  /** A peer missed the deadline, died, failed or left. */
  TPO_TIMEOUT = 5,
  TPO_DEVICE_ERROR = 6,
  TPO_INTERNAL_ERROR = 7,
  /** Ranks launched different plans or batches, or under different tags. */
  TPO_MISMATCH = 8
} tpo_status_t;

/** The message of this thread's latest failure. It is valid until the thread's next failure. */
const char *tpo_last_error(void);

/* Plans */

typedef struct tpo_plan_t tpo_plan_t;

typedef enum tpo_dtype_t { TPO_BF16 = 0, TPO_F16 = 1, TPO_F32 = 2, TPO_I32 = 3 } tpo_dtype_t;

typedef enum tpo_tensor_kind_t {
  TPO_INPUT = 0,
  TPO_OUTPUT = 1,
  TPO_WEIGHT = 2,
  /** What the backward reads. It is named "grad." and then its output's name. */
  TPO_OUTPUT_GRADIENT = 3,
  /** What the backward writes. It is named "grad." and then its input's name. */
  TPO_INPUT_GRADIENT = 4
} tpo_tensor_kind_t;

typedef struct tpo_plan_info_t {
  size_t struct_size;
  int32_t tp;
  tpo_dtype_t dtype;
  int64_t max_tokens;
  /** What the group must allocate for peers to write to. */
  int64_t shared_bytes;
  /** What a launch of any size needs from the caller; see also tpo_plan_get_scratch_bytes. */
  int64_t scratch_bytes;
  int32_t input_count;
  int32_t output_count;
  int32_t weight_count;
  int32_t output_gradient_count;
  int32_t input_gradient_count;
  /** Whether the plan has a backward. */
  int32_t is_training;
  /** How often a launch calls the engine's attention. */
  int32_t attention_count;
  /** The longest sequence, counted from position 0, that the model has positions for. */
  int64_t max_positions;
  /** How many different targets its custom calls have. */
  int32_t target_count;
} tpo_plan_info_t;

#define TPO_ROWS_SHARD (-1)  /**< One row for each token of this rank's shard. */
#define TPO_ROWS_BATCH (-2)  /**< One row for each token of the batch. */
#define TPO_ROWS_SINGLE (-3) /**< One row, the same on every rank. */
#define TPO_ROWS_LOGITS (-4) /**< One row for each token, or for each of `logit_rows`. */

/** A tensor as one rank holds it: dense and row-major. A vector has one column. */
typedef struct tpo_tensor_info_t {
  size_t struct_size;
  /** A weight's row count, and one of TPO_ROWS_* for any other tensor. */
  int64_t rows;
  int64_t columns;
  /** A weight may stack several of the model's parameters, such as Q, K and V. */
  int32_t part_count;
  tpo_dtype_t dtype;
  /** For a weight: whether the backward adds to its gradient. */
  int32_t has_gradient;
  /** For a weight: its rows come in this many groups, each with an equal share of every part in
   * turn. It is 1 unless the plan interleaves Q, K and V. */
  int32_t group_count;
  /** For an input or an output. The backward takes NULL for one that it does not read. */
  int32_t is_read_by_backward;
  /** For a weight: whether the backward can write its gradient in `dtype`; see tpo_gradients_t. */
  int32_t can_round_gradient;
} tpo_tensor_info_t;

/** Which slice of the whole model's tensor `name` a part is. Only a weight gives rows and a source.
 * The plan owns the strings. */
typedef struct tpo_part_info_t {
  size_t struct_size;
  const char *name;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  /** The checkpoint's tensor that holds `name`; usually `name` itself. Once it is transposed, if it
   * has to be, it has `source_rows` rows, and row 0 of `name` is its row `source_first_row`. */
  const char *source_name;
  int64_t source_first_row;
  int64_t source_rows;
  int32_t source_is_transposed;
} tpo_part_info_t;

/** One attention, as one rank runs it. */
typedef struct tpo_attention_info_t {
  size_t struct_size;
  int32_t query_heads;
  int32_t key_heads;
  int32_t head_dim;
  /** A token sees only tokens that are fewer than this many positions away. 0 is no limit. */
  int64_t window;
  /** Multiplies each product of a query and a key. Most models have 1 / sqrt(head_dim). */
  double scale;
  /** Unless it is 0, each scaled score then becomes soft_cap * tanh(score / soft_cap). */
  double soft_cap;
  /** If not, a token also sees the later tokens of its sequence. */
  int32_t is_causal;
} tpo_attention_info_t;

/** A target of the plan's custom calls. The plan owns the name. */
typedef struct tpo_target_info_t {
  size_t struct_size;
  const char *name;
  /** Whether the plan calls its backward function too. */
  int32_t needs_backward;
} tpo_target_info_t;

/** Packed sequences, in host memory that is read before the function returns. */
typedef struct tpo_batch_t {
  size_t struct_size;
  /** Empty sequences are allowed. */
  const int64_t *sequence_lengths;
  int64_t sequence_count;
  /** The rows that each rank owns, in rank order. NULL means an even split, in which the first
   * ranks take the remainder. */
  const int64_t *shard_rows;
  /** For each sequence, the position of its first token. NULL means 0. */
  const int64_t *first_positions;
  /** If set, the output of TPO_ROWS_LOGITS is computed only for `logit_rows`: tokens by their
   * rising index in the batch. There may be none. */
  int32_t chooses_logits;
  const int64_t *logit_rows;
  int64_t logit_row_count;
} tpo_batch_t;

/** Reads and checks a plan. The caller destroys it; executables keep their own reference. */
tpo_status_t tpo_plan_load(const char *path, tpo_plan_t **plan);
tpo_status_t tpo_plan_parse(const char *json, size_t bytes, tpo_plan_t **plan);
void tpo_plan_destroy(tpo_plan_t *plan);

tpo_status_t tpo_plan_get_info(const tpo_plan_t *plan, tpo_plan_info_t *info);
tpo_status_t tpo_plan_get_tensor(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                                 int32_t index, tpo_tensor_info_t *info);
tpo_status_t tpo_plan_get_part(const tpo_plan_t *plan, int32_t rank, tpo_tensor_kind_t kind,
                               int32_t index, int32_t part, tpo_part_info_t *info);
/** What an engine needs to lay out its KV cache. `layer` counts the plan's attentions from 0. */
tpo_status_t tpo_plan_get_attention(const tpo_plan_t *plan, int32_t rank, int32_t layer,
                                    tpo_attention_info_t *info);
/** What an engine must give to tpo_executable_set_target, in the order of their names. */
tpo_status_t tpo_plan_get_target(const tpo_plan_t *plan, int32_t index, tpo_target_info_t *info);
/** The scratch memory that serves any batch of at most `tokens`, on any rank. Given less than
 * `scratch_bytes`, a call packs its buffers closer. That suits the compiler's plans, in which
 * buffers that share bytes either take turns or coincide. */
tpo_status_t tpo_plan_get_scratch_bytes(const tpo_plan_t *plan, int64_t tokens, int64_t *bytes);
/** The memory in which a forward of `batch` keeps what its backward needs. 0 for inference. */
tpo_status_t tpo_plan_get_saved_bytes(const tpo_plan_t *plan, int32_t rank,
                                      const tpo_batch_t *batch, int64_t *bytes);

/* Groups */

typedef struct tpo_group_t tpo_group_t;

typedef enum tpo_device_t { TPO_DEVICE_CPU = 0, TPO_DEVICE_CUDA = 1 } tpo_device_t;

#define TPO_CURRENT_GPU (-1) /**< The calling thread's. */

typedef enum tpo_transport_t {
  /** Peer memory, with NCCL for whole collectives; or NCCL alone, where peer memory fails, is
   * slower, or is not what NCCL itself would use. */
  TPO_TRANSPORT_AUTO = 0,
  /** Ranks of one host write to each other's memory: by CUDA IPC between GPU processes, by shared
   * memory between CPU processes, and directly between threads. */
  TPO_TRANSPORT_PEER = 1,
  /** NCCL's collectives, sends and receives, on any topology. CUDA only. */
  TPO_TRANSPORT_NCCL = 2
} tpo_transport_t;

/** Whether a new executable tries its plan's schedules against the serial one, on the group's
 * ranks. The verdict is cached for the machine. */
typedef enum tpo_trial_t {
  /** On GPUs. Where ranks share one, it compares only results, and no times. */
  TPO_TRIAL_AUTO = 0,
  /** Results and times, on any device. */
  TPO_TRIAL_ON = 1,
  TPO_TRIAL_OFF = 2
} tpo_trial_t;

/** Gives every rank each rank's `bytes` bytes of host memory, in rank order. Returns 0 on success.
 *
 * It runs on a thread of the library's, with the group's GPU current, while the caller of
 * tpo_group_create waits. A call that misses the deadline is left running, so after TPO_TIMEOUT its
 * `context` must stay valid. Its buffers do. */
typedef int (*tpo_all_gather_fn)(void *context, const void *mine, void *everyone, size_t bytes);

typedef struct tpo_group_options_t {
  size_t struct_size;
  /** Within this group, which may be any subset of the job's ranks. */
  int32_t rank;
  int32_t size;
  tpo_device_t device;
  /** A GPU's ordinal in this process, or TPO_CURRENT_GPU. */
  int32_t cuda_ordinal;
  /** At least the `shared_bytes` of every plan that the group will run. */
  int64_t shared_bytes;
  /** How long to wait for a peer, in start-up too. 0 means ten minutes. */
  int64_t deadline_ms;
  /** Over this group's ranks. Called only inside tpo_group_create. A group of one needs none. */
  tpo_all_gather_fn all_gather;
  void *all_gather_context;
  /** Any choice but TPO_TRANSPORT_AUTO fails instead of falling back. */
  tpo_transport_t transport;
  /** SMs that a kernel which waits for rows leaves free, for the engine's own collectives. */
  int32_t reserved_sms;
  /** The engine's ncclComm_t over the same ranks in the same order, for whatever goes by
   * NCCL. It must outlive the group, and the engine destroys it. With NULL the group makes its
   * own. */
  void *nccl_communicator;
  /** Ends the operations of `nccl_communicator`, as ncclCommAbort does. A thread of the group's
   * calls it once if the group breaks, and the group never uses the communicator again. With NULL
   * the group calls ncclCommRevoke, or makes its own communicator if NCCL is too old to have that.
   */
  void (*abort_communicator)(void *context);
  void *abort_context;
  tpo_trial_t trial;
  /** NULL, or a group of the same ranks on the same GPUs. If that has NCCL, the two choose the same
   * transport and share a communicator, which saves seconds. Either may be destroyed first, but a
   * failure stops NCCL for both, and one thread must launch on both. */
  const tpo_group_t *shares_nccl_with;
} tpo_group_options_t;

typedef struct tpo_group_info_t {
  size_t struct_size;
  /** Never TPO_TRANSPORT_AUTO. */
  tpo_transport_t transport;
  /** The group's ranks that use this rank's GPU, itself included. 1 on the CPU. */
  int32_t ranks_on_device;
  /** What this rank sent to all its peers together in the link test at start-up, and how long that
   * took. */
  int64_t proof_bytes;
  double proof_microseconds;
  /** For a person: which transport was chosen, and why any other was not. The group owns it. */
  const char *report;
  /** Empty, or a fall-back or a slow link that the user should hear of, and what to check. */
  const char *warning;
  /** What start-up found, for `tpo compile --links`. It may be empty. */
  const char *links;
  /** Whether serial schedules run NCCL's own collectives. */
  int32_t has_nccl;
} tpo_group_info_t;

/** TPO_OK if this build and this machine can run on `device`. It tries TPO_CURRENT_GPU. */
tpo_status_t tpo_device_probe(tpo_device_t device);

/** Every rank calls this together, from a process or a thread of its own. It tests the transport
 * with a transfer between all ranks. If it fails on one rank, it fails on all. */
tpo_status_t tpo_group_create(const tpo_group_options_t *options, tpo_group_t **group);
tpo_status_t tpo_group_get_info(const tpo_group_t *group, tpo_group_info_t *info);
/** The error that broke the group, if any. It is sticky: destroy the group and make another. A call
 * can fail after its launch has returned, so ask once the stream has finished it. */
tpo_status_t tpo_group_get_status(const tpo_group_t *group);
/** Waits on the host until every rank has called it, and fails as a launch does. Before a
 * collective of the engine's own, it has a rank that died, stalled or launched instead named within
 * the deadline. It orders nothing on the GPU. */
tpo_status_t tpo_group_barrier(tpo_group_t *group);
/** Has the ranks compare two more numbers in each later launch, replay and barrier: `caller` for
 * the module that makes the call, and `content` for its data, such as a hash of its tokens. Both
 * start as 0, and stay until they are set again. */
tpo_status_t tpo_group_set_tag(tpo_group_t *group, uint64_t caller, uint64_t content);
/** Has `leader`, another group of the same ranks, compare this group's later launches along with
 * its own and under its tag. If either is broken, this group's next launch breaks both. All ranks
 * call this together. The group keeps what it needs of `leader`, and belongs to its thread. */
tpo_status_t tpo_group_share_launch_checks(tpo_group_t *group, tpo_group_t *leader);
/** Waits until the GPU has finished this rank's launches, and then gives the group's status. It
 * waits for nothing that the engine has enqueued after them, and for no replay. */
tpo_status_t tpo_group_synchronize(tpo_group_t *group);
/** For an interpreter, whose handler of SIGINT takes effect only once a wait has ended. From now
 * on, any wait for a peer, on the host or on the GPU, that is still going on a moment after
 * `signals` (1 or 2) have come breaks its group. They count from the main thread's latest call of
 * this library. The handler still runs. Call this again after installing it anew. A default or an
 * ignored SIGINT is left alone. */
tpo_status_t tpo_end_waits_on_sigint(int32_t signals);
/** The group's executables keep what they need of it, so the two may go in either order. */
void tpo_group_destroy(tpo_group_t *group);

/* Executables */

typedef struct tpo_executable_t tpo_executable_t;

/** A cudaStream_t. The CPU ignores it, and finishes the call before returning. */
typedef void *tpo_stream_t;

/** Device memory, 16-byte aligned, in the plan's order. A tensor with no rows may be NULL. */
typedef struct tpo_tensors_t {
  size_t struct_size;
  const void *const *inputs;
  void *const *outputs;
  const void *const *weights;
  /** 256-byte aligned. Its contents do not matter before or after a call. */
  void *scratch;
  int64_t scratch_bytes;
} tpo_tensors_t;

/** Device memory, as in tpo_tensors_t. */
typedef struct tpo_gradients_t {
  size_t struct_size;
  /** One for each TPO_OUTPUT_GRADIENT. */
  const void *const *outputs;
  /** One for each TPO_INPUT_GRADIENT. They are overwritten. */
  void *const *inputs;
  /** One for each weight and shaped like it, or NULL where it has no gradient. They are added to,
   * and need no further sum over the group. */
  float *const *weights;
  /** NULL, or one for each weight. One that is not NULL takes the place of the entry of `weights`:
   * it has the weight's own type, and is overwritten. Its weight must have `can_round_gradient`. */
  void *const *rounded_weights;
} tpo_gradients_t;

typedef struct tpo_executable_info_t {
  size_t struct_size;
  /** What the executable itself has allocated on the device. */
  int64_t device_bytes;
  /** For a person: what its trial found, with a line for each range of token counts. Empty if there
   * was none. The executable owns it. */
  const char *trial_report;
  /** Empty, or why the user should look at that. */
  const char *warning;
} tpo_executable_info_t;

/** Prepares every kernel that the plan can use, so that no launch has to. It also runs the plan's
 * trial, so all ranks call it together and in the same order, as they launch. A trial waits for the
 * GPU, and allocates memory that it frees again. */
tpo_status_t tpo_executable_create(const tpo_plan_t *plan, tpo_group_t *group,
                                   tpo_executable_t **executable);
/** Makes an executable of the same plan on another group of the same ranks, such as one with more
 * memory. It takes over the verdict of `source`, and so waits for no rank. It has no attention and
 * no targets yet. */
tpo_status_t tpo_executable_copy(const tpo_executable_t *source, tpo_group_t *group,
                                 tpo_executable_t **executable);
tpo_status_t tpo_executable_get_info(const tpo_executable_t *executable,
                                     tpo_executable_info_t *info);

/** Enqueues one call of an inference plan on `stream`. It waits until every rank has begun the same
 * launch, and never for the GPU. All ranks must launch the same plans, with the same batches, in
 * the same order. The memory in `tensors` must stay valid until the stream has finished the call.
 *
 * A bad argument enqueues nothing and leaves the group usable; if the other ranks did launch, this
 * rank must then launch the same batch. A peer that dies, misses the deadline or launches something
 * else breaks the group, and the call's outputs become NaN.
 *
 * On a stream that is capturing a CUDA graph, the batch defines a bucket: its tokens, its shards,
 * and in `sequence_count` and `logit_row_count` the most of each that a replay may have. */
tpo_status_t tpo_executable_launch(tpo_executable_t *executable, const tpo_batch_t *batch,
                                   const tpo_tensors_t *tensors, tpo_stream_t stream);

/** A launch that also fills `saved`, which is 256-byte aligned and has tpo_plan_get_saved_bytes. */
tpo_status_t tpo_executable_forward(tpo_executable_t *executable, const tpo_batch_t *batch,
                                    const tpo_tensors_t *tensors, void *saved, int64_t saved_bytes,
                                    tpo_stream_t stream);

/** Launches the backward of an earlier forward, whose batch, inputs, outputs, weights and `saved`
 * it takes unchanged. Other calls may come between the two. */
tpo_status_t tpo_executable_backward(tpo_executable_t *executable, const tpo_batch_t *batch,
                                     const tpo_tensors_t *tensors, const tpo_gradients_t *gradients,
                                     const void *saved, int64_t saved_bytes, tpo_stream_t stream);

/** Gives `batch` to the next replay, on `stream`, of a launch that was captured with
 * `bucket_tokens` tokens. Every rank calls this before each replay, as it would launch.
 *
 * The shards stay the bucket's, so `shard_rows` must be NULL. The rows after the batch's last token
 * are padding: the replay overwrites them with zeros, in the inputs and in the outputs. The batch
 * chooses logits if the bucket did. The rows after its last one hold what the head makes of zeros,
 * which is zeros unless the head has a bias. */
tpo_status_t tpo_executable_prepare_replay(tpo_executable_t *executable, int64_t bucket_tokens,
                                           const tpo_batch_t *batch, tpo_stream_t stream);

/** One attention, for the engine to enqueue on `stream`. Each tensor has a row for every token of
 * the batch, with this rank's heads side by side. Queries and keys are already rotated. */
typedef struct tpo_attention_call_t {
  size_t struct_size;
  /** Counts the plan's attentions from 0. */
  int32_t layer;
  int32_t query_heads;
  int32_t key_heads;
  int32_t head_dim;
  /** A token sees only tokens that are fewer than this many positions away. 0 is no limit. */
  int64_t window;
  const void *query;
  const void *key;
  const void *value;
  void *output;
  /** Elements from one row to the next. */
  int64_t query_pitch;
  int64_t key_pitch;
  int64_t value_pitch;
  int64_t output_pitch;
  const tpo_batch_t *batch;
  tpo_stream_t stream;
  /** As in tpo_attention_info_t. A callback may ignore those whose feature it does not declare. */
  double scale;
  double soft_cap;
  int32_t is_causal;
} tpo_attention_call_t;

/** What a callback can do beyond causal attention that is scaled by 1 / sqrt(head_dim). */
typedef enum tpo_attention_feature_t {
  TPO_ATTENTION_SCALE = 1,
  TPO_ATTENTION_SOFT_CAP = 2,
  TPO_ATTENTION_NON_CAUSAL = 4
} tpo_attention_feature_t;

/** Returns 0 on success. Anything else breaks the group. */
typedef int (*tpo_attention_fn)(void *context, const tpo_attention_call_t *call);

/** Has later launches call `attention` in place of the built-in one, so that an engine can use its
 * own KV cache. NULL brings the built-in one back. For inference plans only. It must not write the
 * plan's weights, which kernels read ahead of their turn.
 *
 * A capture calls it once for each layer, with the bucket as the batch, and a replay never does.
 * What it enqueues then must read each replay's sequences from the engine's device memory.
 *
 * It returns TPO_UNSUPPORTED if the plan needs any tpo_attention_feature_t. */
tpo_status_t tpo_executable_set_attention(tpo_executable_t *executable, tpo_attention_fn attention,
                                          void *context);
/** The same, for a callback that has `features`: tpo_attention_feature_t values, joined by `|`. */
tpo_status_t tpo_executable_set_attention_with_features(tpo_executable_t *executable,
                                                        tpo_attention_fn attention, void *context,
                                                        uint32_t features);

/** This rank's slice of a tensor, row-major, in device memory that is aligned to its elements. A
 * vector has one column. */
typedef struct tpo_matrix_t {
  size_t struct_size;
  void *data;
  tpo_dtype_t dtype;
  int64_t rows;
  int64_t columns;
  /** Elements from one row to the next. */
  int64_t pitch;
  /** Where it starts in the whole model's tensor. Only a weight and its gradient give a row. */
  int64_t first_row;
  int64_t first_column;
} tpo_matrix_t;

/** One tpo.custom_call, for the engine to enqueue on `stream`. The library owns all that it points
 * to. Host memory is valid until the function returns, and device memory for what it has enqueued.
 *
 * All activations have the same rows, and at least one. A row-wise call is made for each block of
 * the schedule, whose tokens need not be neighbours. */
typedef struct tpo_custom_call_t {
  size_t struct_size;
  /** The op's attribute. Never NULL. */
  const char *opaque;
  int32_t input_count;
  int32_t weight_count;
  int32_t output_count;
  /** Both functions read these, and must not write them. */
  const tpo_matrix_t *const *inputs;
  const tpo_matrix_t *const *weights;
  /** The forward overwrites all of these. The backward has none. */
  const tpo_matrix_t *const *outputs;
  /** Only the backward has the next three. An output that nothing uses has a NULL gradient, which
   * stands for zeros. */
  const tpo_matrix_t *const *output_gradients;
  /** It overwrites all of these. */
  const tpo_matrix_t *const *input_gradients;
  /** It adds to these, which are f32, or NULL for a frozen weight. The library sums over ranks. */
  const tpo_matrix_t *const *weight_gradients;
  /** Only a call that mixes tokens has the next four. Its rows are the whole batch, in order. */
  const tpo_batch_t *batch;
  /** In device memory: how many sequences are not empty; the first row of each, and then the row
   * count; and the position of each row. */
  const int32_t *sequence_count;
  const int32_t *sequence_starts;
  const int32_t *positions;
  /** The launch's own. */
  tpo_stream_t stream;
} tpo_custom_call_t;

/** Returns 0 on success. Anything else breaks the group. It runs on the launching thread, and may
 * load CUDA modules, allocate and synchronize, but must not wait for another rank. */
typedef int (*tpo_custom_fn)(void *context, const tpo_custom_call_t *call);

typedef struct tpo_target_t {
  size_t struct_size;
  tpo_custom_fn forward;
  /** May be NULL unless the plan needs it. */
  tpo_custom_fn backward;
  /** It must stay valid while the executable may call either. */
  void *context;
} tpo_target_t;

/** Has later launches call these functions for the plan's target `name`. It copies the struct, and
 * NULL removes them. A launch that would call a missing one is refused as a bad argument.
 *
 * A capture calls them with the bucket as the batch, and a replay never does. What they enqueue
 * then must read each replay's sequences from device memory, where any padding is a last one. */
tpo_status_t tpo_executable_set_target(tpo_executable_t *executable, const char *name,
                                       const tpo_target_t *target);

/** What a library for `tpo-run --targets` exports as `tpo_find_target`. It returns NULL for a
 * target that it lacks on `device`. The ranks' threads call its functions concurrently. */
typedef const tpo_target_t *(*tpo_find_target_fn)(const char *name, tpo_device_t device);

/** The stream must have finished the executable's calls, and graphs that captured one must have
 * been destroyed. */
void tpo_executable_destroy(tpo_executable_t *executable);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
