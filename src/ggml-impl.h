// What clients and plugins take from below the public interface: the fields of a graph, an op's parameters, the log, and
// the tests for fusing nodes. It lies here because projects that vendor ggml include it as `ggml/src/ggml-impl.h`.

#pragma once

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ggml.h"
#include "gguf.h"

#ifdef __cplusplus
extern "C" {
#endif

#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#endif
#ifndef MAX
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

// The alignment of a tensor's data in a host buffer.
#define TENSOR_ALIGNMENT 32

// Memory aligned to 64 bytes, or NULL. Only `ggml_aligned_free` may free it.
GGML_API void *ggml_aligned_malloc(size_t size);
GGML_API void ggml_aligned_free(void *ptr, size_t size);

// ---- The log

// Formats a message as `printf` does, and gives it to the callback of `ggml_log_set`.
GGML_ATTRIBUTE_FORMAT(2, 3) GGML_API void ggml_log_internal(enum ggml_log_level level, const char *format, ...);

// Prints `text` to standard error, whatever its level.
GGML_API void ggml_log_callback_default(enum ggml_log_level level, const char *text, void *user_data);

#define GGML_LOG(...) ggml_log_internal(GGML_LOG_LEVEL_NONE, __VA_ARGS__)
#define GGML_LOG_DEBUG(...) ggml_log_internal(GGML_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define GGML_LOG_INFO(...) ggml_log_internal(GGML_LOG_LEVEL_INFO, __VA_ARGS__)
#define GGML_LOG_WARN(...) ggml_log_internal(GGML_LOG_LEVEL_WARN, __VA_ARGS__)
#define GGML_LOG_ERROR(...) ggml_log_internal(GGML_LOG_LEVEL_ERROR, __VA_ARGS__)
#define GGML_LOG_CONT(...) ggml_log_internal(GGML_LOG_LEVEL_CONT, __VA_ARGS__)
#define GGML_PRINT_DEBUG(...)

// ---- 16-bit floats. Each conversion is a call, so use `ggml_fp16_to_fp32_row` and its kin for many.

#define GGML_FP16_TO_FP32(x) ggml_fp16_to_fp32(x)
#define GGML_FP32_TO_FP16(x) ggml_fp32_to_fp16(x)
#define GGML_BF16_TO_FP32(x) ggml_bf16_to_fp32(x)
#define GGML_FP32_TO_BF16(x) ggml_fp32_to_bf16(x)
#define GGML_COMPUTE_FP16_TO_FP32(x) ggml_fp16_to_fp32(x)
#define GGML_COMPUTE_FP32_TO_FP16(x) ggml_fp32_to_fp16(x)

// ---- Nodes

// Whether the op only describes memory, so that a backend has nothing to compute.
static inline bool ggml_op_is_empty(enum ggml_op op) {
    return op == GGML_OP_NONE || op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE ||
           op == GGML_OP_TRANSPOSE;
}

// Whether the graph allocator may give this op's result the memory of a source.
GGML_API bool ggml_op_can_inplace(enum ggml_op op);

// Whether the type, the shape and the strides are all equal.
static inline bool ggml_are_same_layout(const struct ggml_tensor *a, const struct ggml_tensor *b) {
    return a->type == b->type && ggml_are_same_shape(a, b) && ggml_are_same_stride(a, b);
}

// An op's parameters are 16 words, each an integer or a float.
static inline int32_t ggml_get_op_params_i32(const struct ggml_tensor *tensor, uint32_t word) {
    GGML_ASSERT(word < GGML_MAX_OP_PARAMS / 4);
    return tensor->op_params[word];
}

static inline void ggml_set_op_params_i32(struct ggml_tensor *tensor, uint32_t word, int32_t value) {
    GGML_ASSERT(word < GGML_MAX_OP_PARAMS / 4);
    tensor->op_params[word] = value;
}

static inline float ggml_get_op_params_f32(const struct ggml_tensor *tensor, uint32_t word) {
    const int32_t bits = ggml_get_op_params_i32(tensor, word);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline void ggml_set_op_params_f32(struct ggml_tensor *tensor, uint32_t word, float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    ggml_set_op_params_i32(tensor, word, bits);
}

static inline void ggml_set_op_params(struct ggml_tensor *tensor, const void *params, size_t size) {
    GGML_ASSERT(size <= sizeof tensor->op_params);
    memcpy(tensor->op_params, params, size);
}

// The parameters of the custom ops.
struct ggml_map_custom1_op_params { ggml_custom1_op_t fun; int n_tasks; void *userdata; };
struct ggml_map_custom2_op_params { ggml_custom2_op_t fun; int n_tasks; void *userdata; };
struct ggml_map_custom3_op_params { ggml_custom3_op_t fun; int n_tasks; void *userdata; };
struct ggml_custom_op_params { ggml_custom_op_t fun; int n_tasks; void *userdata; };

// What `ggml_rope_set_truncate` chose for a rope node.
GGML_API bool ggml_rope_get_truncate(const struct ggml_tensor *a);

// Writes the first and last pair that YaRN blends over.
GGML_API void ggml_rope_yarn_corr_dims(int n_dims, int n_ctx_orig, float freq_base, float beta_fast, float beta_slow,
                                       bool truncate, float dims[2]);

// ---- The set of a graph's tensors

typedef uint32_t ggml_bitset_t;

static inline bool ggml_bitset_get(const ggml_bitset_t *bits, size_t index) {
    return bits[index / 32] >> index % 32 & 1;
}

struct ggml_hash_set {
    size_t size;
    // A bit for each slot, which says whether it has a key.
    ggml_bitset_t *used;
    struct ggml_tensor **keys;
};

#define GGML_HASHSET_FULL ((size_t)-1)

// The slot that holds `key` or is free for it, or else `GGML_HASHSET_FULL`.
static inline size_t ggml_hash_find(const struct ggml_hash_set *set, const struct ggml_tensor *key) {
    for (size_t tried = 0; tried < set->size; tried++) {
        const size_t slot = ((uintptr_t)key / 16 + tried) % set->size;
        if (!ggml_bitset_get(set->used, slot) || set->keys[slot] == key) {
            return slot;
        }
    }
    return GGML_HASHSET_FULL;
}

static inline bool ggml_hash_contains(const struct ggml_hash_set *set, struct ggml_tensor *key) {
    const size_t slot = ggml_hash_find(set, key);
    return slot < set->size && ggml_bitset_get(set->used, slot);
}

// ---- Graphs

// The order in which building a graph visits a node's sources.
enum ggml_cgraph_eval_order {
    GGML_CGRAPH_EVAL_ORDER_LEFT_TO_RIGHT,
    GGML_CGRAPH_EVAL_ORDER_RIGHT_TO_LEFT,
    GGML_CGRAPH_EVAL_ORDER_COUNT
};

struct ggml_cgraph {
    // The room in `nodes`, and in `leafs`.
    int size;
    int n_nodes;
    int n_leafs;
    // In the order in which they are computed.
    struct ggml_tensor **nodes;
    // These two and `use_counts` are indexed by a tensor's slot in `visited_hash_set`. NULL without gradients.
    struct ggml_tensor **grads;
    struct ggml_tensor **grad_accs;
    struct ggml_tensor **leafs;
    // How many nodes read each tensor.
    int32_t *use_counts;
    struct ggml_hash_set visited_hash_set;
    enum ggml_cgraph_eval_order order;
    // Graphs with the same number are the same graph, unless it is 0.
    uint64_t uid;
};

// The nodes from `first` up to `end` as a graph that can be computed but not extended. It lives as long as `graph`.
static inline struct ggml_cgraph ggml_graph_view(struct ggml_cgraph *graph, int first, int end) {
    GGML_ASSERT(0 <= first && first <= end && end <= graph->n_nodes);
    struct ggml_cgraph view = *graph;
    view.nodes += first;
    view.n_nodes = end - first;
    view.size = view.n_leafs = 0;
    view.grads = view.grad_accs = view.leafs = NULL;
    view.uid = 0;
    return view;
}

// ---- Fusing nodes

// How many nodes read this one.
static inline int32_t ggml_node_get_use_count(const struct ggml_cgraph *graph, int index) {
    const struct ggml_hash_set *set = &graph->visited_hash_set;
    return ggml_hash_contains(set, graph->nodes[index]) ? graph->use_counts[ggml_hash_find(set, graph->nodes[index])] : 0;
}

// Whether exactly `readers` nodes read this one, and nothing else can: it is neither a view nor an output.
static inline bool ggml_node_has_n_uses(const struct ggml_cgraph *graph, int index, int32_t readers) {
    const struct ggml_tensor *node = graph->nodes[index];
    return !node->view_src && !(node->flags & GGML_TENSOR_FLAG_OUTPUT) && ggml_node_get_use_count(graph, index) == readers;
}

// Whether the nodes from `first` on have `ops` and one shape, and each but the last is read by the next one alone, as
// one of its first two sources.
static inline bool ggml_can_fuse(const struct ggml_cgraph *graph, int first, const enum ggml_op *ops, int count) {
    bool fits = first + count <= graph->n_nodes;
    for (int at = first; fits && at < first + count; at++) {
        const struct ggml_tensor *node = graph->nodes[at];
        fits = node->op == ops[at - first] && node->flags & GGML_TENSOR_FLAG_COMPUTE;
        if (fits && at + 1 < first + count) {
            const struct ggml_tensor *next = graph->nodes[at + 1];
            fits = (next->src[0] == node || next->src[1] == node) && ggml_are_same_shape(node, next) &&
                   ggml_node_has_n_uses(graph, at, 1);
        }
    }
    return fits;
}

// Whether the `count` nodes at `indices` have `ops`, and only those at `outputs` are needed outside them.
GGML_API bool ggml_can_fuse_subgraph_ext(const struct ggml_cgraph *graph, const int *indices, int count,
                                         const enum ggml_op *ops, const int *outputs, int n_outputs);

// The same for up to 32 nodes in a row.
static inline bool ggml_can_fuse_subgraph(const struct ggml_cgraph *graph, int first, int count, const enum ggml_op *ops,
                                          const int *outputs, int n_outputs) {
    int indices[32];
    GGML_ASSERT(count <= 32);
    for (int place = 0; place < 32; place++) {
        indices[place] = first + place;
    }
    return first + count <= graph->n_nodes && ggml_can_fuse_subgraph_ext(graph, indices, count, ops, outputs, n_outputs);
}

#ifdef __cplusplus
}

extern "C++" {

#include <initializer_list>
#include <vector>

inline bool ggml_can_fuse(const ggml_cgraph *graph, int first, std::initializer_list<ggml_op> ops) {
    return ggml_can_fuse(graph, first, ops.begin(), (int)ops.size());
}

inline bool ggml_can_fuse_subgraph(const ggml_cgraph *graph, int first, std::initializer_list<ggml_op> ops,
                                   std::initializer_list<int> outputs = {}) {
    return ggml_can_fuse_subgraph(graph, first, (int)ops.size(), ops.begin(), outputs.begin(), (int)outputs.size());
}

// Bytes in a value of this type; 0 for a string or an array.
GGML_API size_t gguf_type_size(gguf_type type);

// Appends what `gguf_write_to_file` would save. It needs GNU's C++ library.
GGML_API void gguf_write_to_buf(const gguf_context *ctx, std::vector<int8_t> &buf, bool only_meta);

}
#endif
