/* Runs an f32 plan on the CPU through the C API, with a thread for each rank.
 *
 * Weights are zero, so each decoder layer passes its input through its residual connections, and
 * the program can check its own result. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(readability-identifier-naming) */
#include <tpo/tpo.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MaxRanks = 128, Tokens = 48 };

static tpo_plan_t *plan;
static tpo_plan_info_t info = {.struct_size = sizeof(info)};
static pthread_barrier_t barrier;
static const void *offers[MaxRanks];

static void check(tpo_status_t status) {
  if (status == TPO_OK)
    return;
  fprintf(stderr, "error: %s\n", tpo_last_error());
  exit(1);
}

/* An engine would call its own process group here. */
static int allGather(void *context, const void *mine, void *everyone, size_t bytes) {
  offers[*(const int32_t *)context] = mine;
  pthread_barrier_wait(&barrier);
  for (int32_t rank = 0; rank < info.tp; ++rank)
    memcpy((char *)everyone + rank * bytes, offers[rank], bytes);
  pthread_barrier_wait(&barrier);
  return 0;
}

static void *allocateZeros(int64_t bytes) {
  const size_t size = (size_t)(bytes / 256 + 1) * 256;
  void *data = aligned_alloc(256, size);
  if (!data)
    abort();
  return memset(data, 0, size);
}

static void *runRank(void *context) {
  const int32_t rank = *(const int32_t *)context;
  const tpo_group_options_t options = {.struct_size = sizeof(options),
                                       .rank = rank,
                                       .size = info.tp,
                                       .device = TPO_DEVICE_CPU,
                                       .shared_bytes = info.shared_bytes,
                                       .all_gather = allGather,
                                       .all_gather_context = context};
  tpo_group_t *group = NULL;
  tpo_executable_t *executable = NULL;
  check(tpo_group_create(&options, &group));
  check(tpo_executable_create(plan, group, &executable));

  tpo_tensor_info_t shape = {.struct_size = sizeof(shape)};
  void **weights = (void **)allocateZeros(info.weight_count * (int64_t)sizeof(void *));
  for (int32_t index = 0; index < info.weight_count; ++index) {
    check(tpo_plan_get_tensor(plan, rank, TPO_WEIGHT, index, &shape));
    weights[index] = allocateZeros(shape.rows * shape.columns * 4);
  }

  /* With no shard_rows, the first ranks take the remainder of an even split. */
  const int64_t rows = Tokens / info.tp + (rank < Tokens % info.tp);
  check(tpo_plan_get_tensor(plan, rank, TPO_INPUT, 0, &shape));
  float *input = allocateZeros(rows * shape.columns * 4);
  float *output = allocateZeros(rows * shape.columns * 4);
  for (int64_t index = 0; index < rows * shape.columns; ++index)
    input[index] = (float)(rank + index % 7);

  const int64_t lengths[] = {7, Tokens - 7};
  const tpo_batch_t batch = {
      .struct_size = sizeof(batch), .sequence_lengths = lengths, .sequence_count = 2};
  const void *inputs[] = {input};
  void *outputs[] = {output};
  const tpo_tensors_t tensors = {.struct_size = sizeof(tensors),
                                 .inputs = inputs,
                                 .outputs = outputs,
                                 .weights = (const void *const *)weights,
                                 .scratch = allocateZeros(info.scratch_bytes),
                                 .scratch_bytes = info.scratch_bytes};
  check(tpo_executable_launch(executable, &batch, &tensors, NULL));

  int64_t differences = 0;
  for (int64_t index = 0; index < rows * shape.columns; ++index)
    differences += output[index] != input[index];
  printf("rank %d: %lld rows, %lld values changed\n", rank, (long long)rows,
         (long long)differences);

  tpo_executable_destroy(executable);
  tpo_group_destroy(group);
  for (int32_t index = 0; index < info.weight_count; ++index)
    free(weights[index]);
  free((void *)weights);
  free(input);
  free(output);
  free(tensors.scratch);
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s PLAN\n", argv[0]);
    return 1;
  }
  check(tpo_plan_load(argv[1], &plan));
  check(tpo_plan_get_info(plan, &info));
  tpo_tensor_info_t input = {.struct_size = sizeof(input)};
  check(tpo_plan_get_tensor(plan, 0, TPO_INPUT, 0, &input));
  if (input.dtype != TPO_F32 || input.rows != TPO_ROWS_SHARD || info.input_count != 1 ||
      info.output_count != 1) {
    fprintf(stderr, "error: this example runs bare f32 decoder layers; compile a model's config "
                    "with --dtype f32 --layers 2\n");
    return 1;
  }

  pthread_t threads[MaxRanks];
  int32_t ranks[MaxRanks];
  pthread_barrier_init(&barrier, NULL, (unsigned)info.tp);
  for (int32_t rank = 0; rank < info.tp; ++rank) {
    ranks[rank] = rank;
    if (pthread_create(&threads[rank], NULL, runRank, &ranks[rank]) != 0)
      abort();
  }
  for (int32_t rank = 0; rank < info.tp; ++rank)
    pthread_join(threads[rank], NULL);
  tpo_plan_destroy(plan);
  return 0;
}
