// Reads objects that our library made through upstream's internal headers, as a plugin does. layout.py runs it.

#include <stdio.h>
#include <string.h>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"

#define CLAIM(condition) printf("%d %s\n", !!(condition), #condition)

static void graph_fields(void) {
    struct ggml_context * ctx = ggml_init((struct ggml_init_params){ .mem_size = 1 << 20 });
    struct ggml_tensor * weight = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4);
    struct ggml_tensor * input = ggml_dup_tensor(ctx, weight);
    ggml_set_param(weight);
    struct ggml_tensor * product = ggml_mul(ctx, weight, input);
    struct ggml_tensor * loss = ggml_sum(ctx, ggml_add(ctx, product, product));
    ggml_set_loss(loss);
    struct ggml_cgraph * graph = ggml_new_graph_custom(ctx, 100, true);
    ggml_build_forward_expand(graph, loss);

    const struct ggml_hash_set * visited = &graph->visited_hash_set;
    CLAIM(graph->size == 100 && graph->n_nodes == 4 && graph->n_leafs == 1);
    CLAIM(graph->nodes == (struct ggml_tensor **)(graph + 1));
    CLAIM(graph->nodes[3] == loss && graph->leafs[0] == input);
    CLAIM(graph->order == GGML_CGRAPH_EVAL_ORDER_LEFT_TO_RIGHT && graph->uid == 0);
    CLAIM(visited->size == 257);
    CLAIM(ggml_hash_contains(visited, product) && !ggml_hash_contains(visited, ggml_dup_tensor(ctx, loss)));
    CLAIM(graph->use_counts[ggml_hash_find(visited, product)] == 2);

    ggml_build_backward_expand(ctx, graph, NULL);
    const size_t weight_slot = ggml_hash_find(visited, weight), loss_slot = ggml_hash_find(visited, loss);
    CLAIM(graph->grads[weight_slot] && graph->grads[weight_slot] == ggml_graph_get_grad(graph, weight));
    CLAIM(graph->grad_accs[loss_slot] && graph->grad_accs[loss_slot] == ggml_graph_get_grad_acc(graph, loss));
    CLAIM(graph->grad_accs[weight_slot] == NULL);

    // A plugin may add to the set, and the library must then see the tensor as visited.
    struct ggml_cgraph * other = ggml_new_graph(ctx);
    ggml_hash_insert(&other->visited_hash_set, product);
    ggml_build_forward_expand(other, loss);
    CLAIM(other->n_nodes == 2);
    ggml_free(ctx);
}

static void backend_fields(void) {
    ggml_backend_t backend = ggml_backend_cpu_init();
    ggml_backend_dev_t device = backend->device;
    ggml_backend_reg_t reg = device->reg;
    CLAIM(backend->guid == ggml_backend_guid(backend) && strcmp(backend->iface.get_name(backend), "CPU") == 0);
    CLAIM(device == ggml_backend_get_device(backend) && device->iface.get_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU);
    CLAIM(reg == ggml_backend_cpu_reg() && reg->api_version == GGML_BACKEND_API_VERSION);
    CLAIM(reg->iface.get_device_count(reg) == 1 && reg->iface.get_device(reg, 0) == device);

    ggml_backend_buffer_type_t buft = device->iface.get_buffer_type(device);
    CLAIM(buft == ggml_backend_cpu_buffer_type() && buft->device == NULL && buft->iface.is_host(buft));
    ggml_backend_buffer_t buffer = buft->iface.alloc_buffer(buft, 96);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    CLAIM(buffer->buft == buft && buffer->size == 96 && buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    buffer->iface.clear(buffer, 7);
    CLAIM(((char *)buffer->iface.get_base(buffer))[95] == 7);
    ggml_backend_buffer_free(buffer);
    backend->iface.free(backend);
}

int main(void) {
    graph_fields();
    backend_fields();
}
