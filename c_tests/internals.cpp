// The internal headers describe the library's objects. conformance/conform runs this on upstream's headers as well.

#include "check.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "ggml-quants.h"

static void parameters(ggml_context * ctx) {
    ggml_tensor * scaled = ggml_scale_bias(ctx, counting(ctx, 2, 1), 3, 4);
    CHECK(ggml_get_op_params_f32(scaled, 0) == 3 && ggml_get_op_params_i32(scaled, 1) == 0x40800000);
    ggml_set_op_params_f32(scaled, 1, 10);
    CHECK(compute(ctx, scaled) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(scaled, 1) == 13);

    ggml_tensor * square = counting(ctx, 2, 2);
    ggml_tensor * flipped = ggml_transpose(ctx, square);
    CHECK(ggml_op_is_empty(flipped->op) && !ggml_op_is_empty(scaled->op));
    CHECK(ggml_are_same_layout(square, ggml_dup(ctx, square)) && !ggml_are_same_layout(square, flipped));
}

static void graphs(ggml_context * ctx) {
    ggml_tensor * x = counting(ctx, 4, 1);
    ggml_tensor * square = ggml_sqr(ctx, x);
    ggml_tensor * twice = ggml_scale(ctx, square, 2);
    ggml_tensor * root = ggml_sqrt(ctx, twice);
    ggml_tensor * sum = ggml_add(ctx, root, twice);
    ggml_cgraph * graph = graph_of(ctx, sum);
    CHECK(graph->size == GGML_DEFAULT_GRAPH_SIZE && graph->n_nodes == 4 && graph->n_leafs == 1 && graph->leafs[0] == x);
    CHECK(ggml_hash_contains(&graph->visited_hash_set, root) && !ggml_hash_contains(&graph->visited_hash_set, ggml_dup(ctx, x)));
    CHECK(ggml_node_get_use_count(graph, 1) == 2 && ggml_node_get_use_count(graph, 3) == 0);

    CHECK(ggml_can_fuse(graph, 0, { GGML_OP_SQR, GGML_OP_SCALE }) && !ggml_can_fuse(graph, 0, { GGML_OP_SQR, GGML_OP_ADD }));
    CHECK(!ggml_can_fuse(graph, 1, { GGML_OP_SCALE, GGML_OP_SQRT }) && !ggml_can_fuse(graph, 3, { GGML_OP_ADD, GGML_OP_ADD }));
    CHECK(ggml_can_fuse_subgraph(graph, 1, { GGML_OP_SCALE, GGML_OP_SQRT, GGML_OP_ADD }, { 3 }));
    CHECK(!ggml_can_fuse_subgraph(graph, 1, { GGML_OP_SCALE, GGML_OP_SQRT }, { 2 }));
    ggml_set_output(square);
    CHECK(!ggml_can_fuse(graph, 0, { GGML_OP_SQR, GGML_OP_SCALE }));

    // Upstream's shared library hides this function.
#ifdef GGML_RS
    ggml_set_zero(twice);
    ggml_cgraph first = ggml_graph_view(graph, 0, 1), second = ggml_graph_view(graph, 1, 2);
    CHECK(ggml_graph_compute_with_ctx(ctx, &first, 1) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(twice, 3) == 0);
    CHECK(ggml_graph_compute_with_ctx(ctx, &second, 1) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(twice, 3) == 18);
#endif
}

static void a_buffer_of_our_own() {
    static int cleared_to;
    ggml_backend_buffer_i functions = {};
    functions.get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; };
    functions.clear = [](ggml_backend_buffer_t, uint8_t value) { cleared_to = value; };
    ggml_backend_buffer_t buffer = ggml_backend_buffer_init(ggml_backend_cpu_buffer_type(), functions, &cleared_to, 4);
    ggml_backend_buffer_clear(buffer, 7);
    CHECK(cleared_to == 7 && ggml_backend_buffer_get_base(buffer) == &cleared_to && buffer->size == 4);
    CHECK(buffer->buft->iface.is_host(buffer->buft) && ggml_backend_cpu_reg()->api_version == GGML_BACKEND_API_VERSION);
    ggml_backend_buffer_free(buffer);
}

static void blocks() {
    float values[QK4_1], decoded[QK4_1];
    for (int i = 0; i < QK4_1; i++) {
        values[i] = float(3 + 2 * (i % 16));
    }
    block_q4_1 block;
    quantize_row_q4_1_ref(values, &block, QK4_1);
    CHECK(GGML_FP16_TO_FP32(block.d) == 2 && GGML_FP16_TO_FP32(block.m) == 3 && block.qs[5] == 0x55);
    dequantize_row_q4_1(&block, decoded, QK4_1);
    CHECK(memcmp(values, decoded, sizeof values) == 0);
}

int main() {
    ggml_context * ctx = new_context();
    parameters(ctx);
    graphs(ctx);
    a_buffer_of_our_own();
    blocks();
    ggml_free(ctx);
}
