/* The attention of cache.py again, in C, for f32 on the CPU. native.py loads it. */
#include <math.h>
#include <string.h>
#include <tpo/tpo.h>

/* `keys` and `values` are [layer, page, token, head, element], and `tables` is [sequence, page]. */
typedef struct {
  float *keys;
  float *values;
  const int64_t *tables;
  int64_t table_width;
  int64_t pages;
  int64_t page_tokens;
} paged_cache_t;

/* Where one position of a sequence starts in the keys and in the values. */
static int64_t place_of(const paged_cache_t *cache, const tpo_attention_call_t *call,
                        int64_t sequence, int64_t position) {
  const int64_t *table = cache->tables + (sequence * cache->table_width);
  const int64_t page = (call->layer * cache->pages) + table[position / cache->page_tokens];
  const int64_t slot = (page * cache->page_tokens) + (position % cache->page_tokens);
  return slot * call->key_heads * call->head_dim;
}

/* The softmax takes one pass: whenever the top score rises, the sums so far are scaled down. */
static void attend_head(const paged_cache_t *cache, const tpo_attention_call_t *call,
                        int64_t sequence, int64_t position, int64_t row, int64_t head) {
  const int64_t size = call->head_dim;
  const float *query = (const float *)call->query + (row * call->query_pitch) + (head * size);
  float *output = (float *)call->output + (row * call->output_pitch) + (head * size);
  const int64_t column = head / (call->query_heads / call->key_heads) * size;
  const int64_t first =
      call->window > 0 && position >= call->window ? position + 1 - call->window : 0;

  float top = -INFINITY;
  float total = 0;
  memset(output, 0, size * sizeof(float));
  for (int64_t seen = first; seen <= position; ++seen) {
    const int64_t place = place_of(cache, call, sequence, seen) + column;
    float score = 0;
    for (int64_t index = 0; index < size; ++index)
      score += query[index] * cache->keys[place + index];
    score *= (float)call->scale;
    if (call->soft_cap != 0)
      score = (float)(call->soft_cap * tanh(score / call->soft_cap));

    const float kept = expf(top - fmaxf(top, score));
    top = fmaxf(top, score);
    const float weight = expf(score - top);
    total = (total * kept) + weight;
    for (int64_t index = 0; index < size; ++index)
      output[index] = (output[index] * kept) + (weight * cache->values[place + index]);
  }
  for (int64_t index = 0; index < size; ++index)
    output[index] /= total;
}

/* A tpo_attention_fn, whose context is a paged_cache_t. It has the features TPO_ATTENTION_SCALE
 * and TPO_ATTENTION_SOFT_CAP. */
int paged_attention(void *context, const tpo_attention_call_t *call) {
  const paged_cache_t *cache = context;
  const tpo_batch_t *batch = call->batch;
  const size_t row_bytes = sizeof(float) * call->key_heads * call->head_dim;
  int64_t row = 0;
  for (int64_t sequence = 0; sequence < batch->sequence_count; ++sequence) {
    const int64_t first = batch->first_positions ? batch->first_positions[sequence] : 0;
    const int64_t end = first + batch->sequence_lengths[sequence];
    for (int64_t position = first; position < end; ++position, ++row) {
      const int64_t place = place_of(cache, call, sequence, position);
      memcpy(cache->keys + place, (const float *)call->key + (row * call->key_pitch), row_bytes);
      memcpy(cache->values + place, (const float *)call->value + (row * call->value_pitch),
             row_bytes);
      for (int64_t head = 0; head < call->query_heads; ++head)
        attend_head(cache, call, sequence, position, row, head);
    }
  }
  return 0;
}
