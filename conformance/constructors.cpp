// Calls every constructor and setter of ggml.h, and prints the graph that each call makes. constructors.py compares what
// two libraries print.
//
// Each call is made with its float operands in several forms. It runs in a process of its own, so that a refusal is a
// result like any other.

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include <sys/wait.h>
#include <unistd.h>

#include "ggml.h"

namespace {

using Tensor = ggml_tensor *;

enum Form { PLAIN, UNNAMED, F16, BF16, SLICED, TRANSPOSED, FORMS };
const char * const form_names[] = { "plain", "unnamed", "f16", "bf16", "sliced", "transposed" };

// The state of one call.
Form           form;
ggml_context * c;
ggml_cgraph *  graph;
int            operands;

// An operand that keeps its type and layout in every form.
Tensor typed(ggml_type type, int64_t n0, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) {
    Tensor tensor = ggml_new_tensor_4d(c, type, n0, n1, n2, n3);
    return form == UNNAMED ? tensor : ggml_format_name(tensor, "x%d", operands++);
}

Tensor i32(int64_t n0, int64_t n1 = 1, int64_t n2 = 1) { return typed(GGML_TYPE_I32, n0, n1, n2); }
Tensor f16(int64_t n0, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) { return typed(GGML_TYPE_F16, n0, n1, n2, n3); }
Tensor f32(int64_t n0, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) { return typed(GGML_TYPE_F32, n0, n1, n2, n3); }
Tensor q8(int64_t n0, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) { return typed(GGML_TYPE_Q8_0, n0, n1, n2, n3); }

// A float operand in the current form.
Tensor x(int64_t n0, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) {
    switch (form) {
        case F16:        return f16(n0, n1, n2, n3);
        case BF16:       return typed(GGML_TYPE_BF16, n0, n1, n2, n3);
        case TRANSPOSED: return ggml_transpose(c, f32(n1, n0, n2, n3));
        case SLICED: {
            Tensor whole = f32(n0 + 4, n1 + 1, n2, n3);
            return ggml_view_4d(c, whole, n0, n1, n2, n3, whole->nb[1], whole->nb[2], whole->nb[3], 8);
        }
        default: return f32(n0, n1, n2, n3);
    }
}

Tensor block() { return x(8, 6, 4, 2); }

Tensor parameter() {
    Tensor tensor = block();
    ggml_set_param(tensor);
    return tensor;
}

// Custom functions are never called here, and a fixed address prints the same in every run.
template <typename Pointer> Pointer address(uintptr_t value) { return reinterpret_cast<Pointer>(value); }

// Prints a tensor after those that it refers to, and returns its number.
size_t print(Tensor tensor, std::vector<Tensor> & seen) {
    if (auto found = std::find(seen.begin(), seen.end(), tensor); found != seen.end()) return found - seen.begin();
    const size_t number = seen.size();
    seen.push_back(tensor);
    std::string links;
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        if (tensor->src[i]) links += " src" + std::to_string(i) + "=#" + std::to_string(print(tensor->src[i], seen));
    }
    if (tensor->view_src) links += " view=#" + std::to_string(print(tensor->view_src, seen));

    printf("#%zu %s %s '%s' flags=%d offset=%zu%s", number, ggml_op_name(tensor->op), ggml_type_name(tensor->type),
           tensor->name, tensor->flags, tensor->view_offs, links.c_str());
    for (int dim = 0; dim < GGML_MAX_DIMS; dim++) printf(" %" PRId64 ":%zu", tensor->ne[dim], tensor->nb[dim]);
    const bool is_custom = tensor->op >= GGML_OP_MAP_CUSTOM1 && tensor->op <= GGML_OP_CUSTOM;
    for (size_t word = 0; word < GGML_MAX_OP_PARAMS / sizeof(int32_t); word++) {
        // That word of a custom op is the padding of a struct.
        if (tensor->op_params[word] && !(is_custom && word == 3)) printf(" p%zu=%#x", word, tensor->op_params[word]);
    }
    printf("\n");
    return number;
}

void report(const std::function<Tensor()> & call) {
    c     = ggml_init({ 4 << 20, nullptr, false });
    graph = ggml_new_graph_custom(c, 64, false);
    const size_t before = ggml_used_mem(c);
    Tensor       result = call();
    ggml_build_forward_expand(graph, result);

    std::vector<Tensor> seen;
    std::string         order;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) order += " #" + std::to_string(print(ggml_graph_node(graph, i), seen));
    printf("nodes%s, result #%zu\n", order.c_str(), print(result, seen));
    printf("shape %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 "\n", result->ne[0], result->ne[1], result->ne[2], result->ne[3]);
    printf("arena %zu\n", ggml_used_mem(c) - before);
}

void check(const std::string & name, const std::function<Tensor()> & call) {
    for (int each = 0; each < FORMS; each++) {
        form = Form(each);
        printf("== %s: %s\n", form_names[form], name.c_str());
        fflush(stdout);
        const pid_t child = fork();
        if (child == 0) {
            report(call);
            fflush(stdout);
            _exit(0);
        }
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            perror("cannot run a case");
            exit(1);
        }
        if (status != 0) printf("crashed with status %d\n", status);
    }
}

#define CALL(...) check(#__VA_ARGS__, [&] { return __VA_ARGS__; })
// Applies a setter to the node `t`.
#define SET(node, ...) check(#__VA_ARGS__ " on " #node, [&] { Tensor t = node; __VA_ARGS__; return t; })
#define BOTH(name, ...) \
    check(#name "(" #__VA_ARGS__ ")", [&] { return name(__VA_ARGS__); }); \
    check(#name "_inplace(" #__VA_ARGS__ ")", [&] { return name##_inplace(__VA_ARGS__); })
#define EACH(number, count, ...) \
    for (int number = 0; number < count; number++) \
        check(#__VA_ARGS__ " with " #number " = " + std::to_string(number), [&] { return __VA_ARGS__; })

void tensors_and_views() {
    const int64_t lengths[] = { 64, 3, 2 };
    CALL(ggml_new_tensor(c, GGML_TYPE_Q4_0, 3, lengths));
    CALL(ggml_new_tensor_1d(c, GGML_TYPE_I8, 5));
    CALL(ggml_new_tensor_2d(c, GGML_TYPE_F64, 0, 3));
    CALL(ggml_new_tensor_3d(c, GGML_TYPE_Q6_K, 256, 3, 2));
    CALL(ggml_dup_tensor(c, block()));
    CALL(ggml_view_tensor(c, block()));
    CALL(ggml_set_name(block(), "a name that is much longer than the sixty-four bytes that a tensor has room for"));
    CALL(ggml_transpose(c, ggml_set_name(block(), "a name that leaves too little room for the suffix of a view")));
    SET(block(), ggml_set_input(t));
    SET(ggml_transpose(c, ggml_sqr(c, block())), ggml_set_output(t));
    SET(block(), ggml_set_param(t));
    SET(ggml_sum(c, block()), ggml_set_loss(t));
    SET(block(), ggml_set_zero(t));
    SET(ggml_sqr(c, block()), ggml_build_forward_order(graph, ggml_sqrt(c, t)));
    SET(block(), Tensor ways[] = { ggml_sqr(c, t), ggml_sin(c, t) }; t = ggml_build_forward_select(graph, ways, 2, 1));

    BOTH(ggml_dup, c, block());
    CALL(ggml_cpy(c, block(), x(48, 8)));
    CALL(ggml_cpy(c, x(32, 2), q8(64)));
    CALL(ggml_cast(c, block(), GGML_TYPE_F16));
    CALL(ggml_cast(c, q8(32, 2), GGML_TYPE_F32));
    CALL(ggml_cont(c, block()));
    CALL(ggml_cont_1d(c, block(), 384));
    CALL(ggml_cont_2d(c, block(), 16, 24));
    CALL(ggml_cont_3d(c, block(), 16, 3, 8));
    CALL(ggml_cont_4d(c, block(), 4, 12, 2, 4));
    CALL(ggml_reshape(c, block(), x(48, 8)));
    CALL(ggml_reshape_1d(c, block(), 384));
    CALL(ggml_reshape_2d(c, block(), 16, 24));
    CALL(ggml_reshape_3d(c, q8(64, 6), 32, 3, 4));
    CALL(ggml_reshape_4d(c, block(), 4, 12, 2, 4));
    CALL(ggml_view_1d(c, block(), 5, 8));
    CALL(ggml_view_1d(c, block(), 0, 1 << 20));
    CALL(ggml_view_2d(c, block(), 4, 3, 32, 8));
    CALL(ggml_view_2d(c, q8(64, 4), 32, 3, 68, 34));
    CALL(ggml_view_3d(c, block(), 4, 3, 2, 32, 192, 8));
    CALL(ggml_view_4d(c, block(), 4, 3, 2, 2, 16, 96, 384, 8));
    CALL(ggml_permute(c, block(), 2, 0, 3, 1));
    CALL(ggml_permute(c, q8(64, 3, 2), 1, 0, 2, 3));
    CALL(ggml_transpose(c, block()));
}

void pointwise() {
#define BINARY(name) BOTH(name, c, block(), block()); BOTH(name, c, block(), x(4, 1, 2)); BOTH(name, c, block(), f32(1))
    BINARY(ggml_add); BINARY(ggml_sub); BINARY(ggml_mul); BINARY(ggml_div);
    CALL(ggml_add(c, q8(32, 2), x(32, 2)));
    CALL(ggml_add_cast(c, f16(8, 6), x(8), GGML_TYPE_F32));
    CALL(ggml_add_cast(c, q8(32, 2), x(32, 2), GGML_TYPE_F16));
    CALL(ggml_add_id(c, x(8, 2, 5), x(8, 4), i32(2, 5)));

#define UNARY(name) BOTH(name, c, block())
    UNARY(ggml_sqr); UNARY(ggml_sqrt); UNARY(ggml_log); UNARY(ggml_expm1); UNARY(ggml_softplus); UNARY(ggml_sin);
    UNARY(ggml_cos); UNARY(ggml_abs); UNARY(ggml_sgn); UNARY(ggml_neg); UNARY(ggml_step); UNARY(ggml_tanh);
    UNARY(ggml_elu); UNARY(ggml_relu); UNARY(ggml_sigmoid); UNARY(ggml_gelu); UNARY(ggml_gelu_erf);
    UNARY(ggml_gelu_quick); UNARY(ggml_silu); UNARY(ggml_exp); UNARY(ggml_floor); UNARY(ggml_ceil); UNARY(ggml_round);
    UNARY(ggml_trunc);
    EACH(op, GGML_UNARY_OP_COUNT, ggml_unary(c, block(), ggml_unary_op(op)));
    CALL(ggml_unary_inplace(c, block(), GGML_UNARY_OP_HARDSWISH));
    CALL(ggml_hardswish(c, block()));
    CALL(ggml_hardsigmoid(c, block()));
    EACH(in_place, 2, ggml_leaky_relu(c, block(), 0.1f, in_place));
    CALL(ggml_xielu(c, block(), 0.8f, 0.7f, 0.5f, -1e-6f));
    CALL(ggml_xielu(c, block(), 25.0f, 30.0f, 0.25f, -1e-6f));
    CALL(ggml_silu_back(c, block(), block()));
    CALL(ggml_sigmoid_back(c, block(), block()));
    BOTH(ggml_scale, c, block(), 0.3f);
    BOTH(ggml_scale_bias, c, block(), 0.3f, -2.0f);
    BOTH(ggml_clamp, c, block(), -1.0f, 2.0f);
    BOTH(ggml_fill, c, block(), 1.5f);

#define GATE(name) \
    check(#name, [] { return name(c, block()); }); \
    check(#name "_swapped", [] { return name##_swapped(c, block()); }); \
    check(#name "_split", [] { return name##_split(c, block(), block()); })
    GATE(ggml_reglu); GATE(ggml_geglu); GATE(ggml_swiglu); GATE(ggml_geglu_erf); GATE(ggml_geglu_quick);
    EACH(op, GGML_GLU_OP_COUNT, ggml_glu(c, block(), ggml_glu_op(op), op % 2));
    EACH(op, GGML_GLU_OP_COUNT, ggml_glu_split(c, block(), block(), ggml_glu_op(op)));
    CALL(ggml_swiglu_oai(c, block(), block(), 1.702f, 7.0f));
    CALL(ggml_swiglu_oai(c, block(), nullptr, 1.702f, 7.0f));
    CALL(ggml_swiglu_clamp(c, block(), block(), 7.0f));
}

void rows() {
    CALL(ggml_sum(c, block()));
    CALL(ggml_sum_rows(c, block()));
    CALL(ggml_cumsum(c, block()));
    CALL(ggml_mean(c, block()));
    CALL(ggml_argmax(c, x(8, 6)));
    CALL(ggml_count_equal(c, i32(8, 6), i32(8, 6)));
    BOTH(ggml_norm, c, block(), 1e-5f);
    BOTH(ggml_rms_norm, c, block(), 1e-5f);
    BOTH(ggml_l2_norm, c, block(), 1e-5f);
    BOTH(ggml_group_norm, c, block(), 2, 1e-5f);
    CALL(ggml_rms_norm_back(c, block(), block(), 1e-5f));
    BOTH(ggml_soft_max, c, block());
    BOTH(ggml_soft_max_ext, c, block(), x(8, 7, 2), 0.3f, 8.0f);
    BOTH(ggml_soft_max_ext, c, block(), nullptr, 0.3f, 0.0f);
    SET(ggml_soft_max(c, block()), ggml_soft_max_add_sinks(t, x(4)));
    SET(ggml_soft_max(c, block()), ggml_soft_max_add_sinks(t, f32(4)); ggml_soft_max_add_sinks(t, nullptr));
    BOTH(ggml_soft_max_ext_back, c, block(), block(), 0.3f, 0.0f);
    EACH(order, 2, ggml_argsort(c, block(), ggml_sort_order(order)));
    CALL(ggml_argsort_top_k(c, block(), 3));
    CALL(ggml_top_k(c, block(), 3));
    CALL(ggml_top_k_mask(c, x(16, 3), i32(4, 3), nullptr, nullptr, nullptr));
    CALL(ggml_top_k_mask(c, x(16, 3), i32(2, 3), x(4, 3), i32(4, 4), i32(2, 3)));
}

void movement() {
    CALL(ggml_repeat(c, x(4, 1, 2), block()));
    CALL(ggml_repeat_4d(c, x(4, 1, 2), 8, 6, 4, 2));
    CALL(ggml_repeat_back(c, block(), x(4, 1, 2)));
    EACH(dim, 4, ggml_concat(c, block(), block(), dim));
    CALL(ggml_concat(c, i32(3, 2), i32(5, 2), 0));
    BOTH(ggml_acc, c, block(), x(4, 3, 2), 32, 192, 768, 8);
    BOTH(ggml_set, c, block(), x(4, 3, 2), 32, 192, 768, 8);
    BOTH(ggml_set_1d, c, block(), x(4), 8);
    BOTH(ggml_set_2d, c, block(), x(4, 3), 32, 8);
    CALL(ggml_get_rows(c, block(), i32(3, 4, 2)));
    CALL(ggml_get_rows(c, q8(32, 5), i32(3)));
    CALL(ggml_get_rows(c, i32(4, 5), i32(3)));
    CALL(ggml_get_rows_back(c, x(8, 3), i32(3), x(8, 5)));
    CALL(ggml_get_rows_back(c, ggml_new_tensor_2d(c, GGML_TYPE_Q8_0, 32, 3), i32(3), x(32, 5)));
    CALL(ggml_set_rows(c, block(), x(8, 3, 4, 2), i32(3, 2)));
    CALL(ggml_set_rows(c, q8(32, 5), x(32, 3), typed(GGML_TYPE_I64, 3)));
    CALL(ggml_diag(c, x(5, 1, 3, 2)));
    EACH(kind, 4, ggml_tri(c, x(5, 5, 2), ggml_tri_type(kind)));
    CALL(ggml_arange(c, 0.5f, 7.0f, 0.7f));
    CALL(ggml_arange(c, 0.0f, 1.0f, 0.1f));
    CALL(ggml_timestep_embedding(c, x(3), 8, 10000));
    CALL(ggml_timestep_embedding(c, x(3), 7, 10000));
    CALL(ggml_pad(c, block(), 1, 2, 3, 4));
    CALL(ggml_pad_circular(c, block(), 1, 2, 3, 1));
    CALL(ggml_pad_ext(c, block(), 1, -2, 3, 4, 5, 6, 7, 8));
    CALL(ggml_pad_ext_circular(c, block(), 8, 7, 6, 5, 4, 3, 2, 1));
    CALL(ggml_pad_reflect_1d(c, block(), 2, 7));
    CALL(ggml_roll(c, block(), 3, -5, 2, -1));
}

void products_and_attention() {
    CALL(ggml_mul_mat(c, x(8, 5, 2), block()));
    CALL(ggml_mul_mat(c, q8(32, 5), x(32, 3, 2)));
    CALL(ggml_mul_mat_id(c, x(8, 5, 4), x(8, 1, 3), i32(2, 3)));
    CALL(ggml_out_prod(c, x(5, 6, 2), block()));
    SET(ggml_mul_mat(c, block(), block()), ggml_prec_set_acc(t, GGML_PREC_F32));
    SET(ggml_mul_mat(c, block(), block()), ggml_prec_set_src(t, GGML_PREC_Q8, 1); ggml_prec_set_src(t, GGML_PREC_F16, 0));
    SET(ggml_mul_mat_id(c, x(8, 5, 4), x(8, 2, 3), i32(2, 3)), ggml_prec_set_acc(t, GGML_PREC_BF16));
    SET(ggml_sqr(c, block()), ggml_prec_set_acc(t, GGML_PREC_F32); ggml_prec_set_src(t, GGML_PREC_F32, 1));
    SET(ggml_mul_mat(c, x(8, 8), block()), ggml_mul_mat_set_hint(t, GGML_HINT_SRC0_IS_HADAMARD));

    const auto attention = [] { return ggml_flash_attn_ext(c, x(16, 3, 4), x(16, 5, 2), x(8, 5, 2), f16(5, 3), 0.25f, 8, 30); };
    CALL(attention());
    CALL(ggml_flash_attn_ext(c, x(32, 3, 4, 2), q8(32, 5, 2, 2), q8(32, 5, 2, 2), nullptr, 0.25f, 0, 0));
    CALL(ggml_flash_attn_ext_rows(c, x(16, 3, 4, 2), x(16, 9, 2), x(8, 9, 2), f16(5, 3, 1, 2), i32(5, 2), 0.25f, 0, 0));
    SET(attention(), ggml_prec_set_acc(t, GGML_PREC_F32));
    SET(attention(), ggml_flash_attn_ext_set_n_kv_max(t, 4));
    SET(attention(), ggml_flash_attn_ext_add_sinks(t, x(4)));
    SET(attention(), ggml_flash_attn_ext_add_sinks(t, f32(4)); ggml_flash_attn_ext_add_sinks(t, nullptr));
    CALL(ggml_flash_attn_back(c, x(8, 3, 4), x(8, 5, 2), x(5, 8, 2), x(8, 3, 4), true));

#define YARN 4096, 10000.0f, 0.5f, 0.75f, 1.25f, 32.0f, 1.5f
    int sections[] = { 1, 2, 1, 0 };
    BOTH(ggml_rope, c, block(), i32(4), 4, GGML_ROPE_TYPE_NORMAL);
    BOTH(ggml_rope_ext, c, block(), i32(4), x(4), 8, GGML_ROPE_TYPE_NEOX, YARN);
    BOTH(ggml_rope_multi, c, block(), i32(16), nullptr, 8, sections, GGML_ROPE_TYPE_MROPE, YARN);
    CALL(ggml_rope_multi(c, block(), i32(16), x(4), 4, sections, GGML_ROPE_TYPE_VISION, YARN));
    CALL(ggml_rope_multi(c, block(), i32(4), nullptr, 8, sections, GGML_ROPE_TYPE_NEOX, YARN));
    CALL(ggml_rope_ext_back(c, block(), i32(4), x(4), 8, GGML_ROPE_TYPE_NEOX, YARN));
    CALL(ggml_rope_multi_back(c, block(), i32(16), nullptr, 8, sections, GGML_ROPE_TYPE_IMROPE, YARN));
    CALL(ggml_rope_set_offset(ggml_rope(c, block(), i32(4), 4, GGML_ROPE_TYPE_NEOX), 2));
    EACH(truncates, 2, ggml_rope_set_truncate(ggml_rope(c, block(), i32(4), 4, GGML_ROPE_TYPE_NEOX), truncates));
}

void images() {
    int64_t images[] = { 9, 8, 3, 2 };
    CALL(ggml_im2col(c, x(3, 2, 3, 4), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2, true, GGML_TYPE_F16));
    CALL(ggml_im2col(c, x(3, 3, 4), x(9, 3, 2), 2, 5, 3, 6, 1, 7, false, GGML_TYPE_F32));
    CALL(ggml_im2col_back(c, x(18, 7, 14, 2), x(3, 2, 3, 4), images, 2, 1, 3, 4, 1, 2, true));
    CALL(ggml_im2col_3d(c, x(3, 2, 2, 6), x(9, 8, 7, 5), 2, 1, 2, 3, 2, 0, 1, 3, 1, 2, GGML_TYPE_F16));
    CALL(ggml_im2col_3d(c, x(3, 2, 2, 6), x(9, 8, 7, 4), 2, 1, 2, 3, 2, 0, 1, 3, 1, 2, GGML_TYPE_F16));
    CALL(ggml_col2im_1d(c, x(12, 5), 2, 3, 1));
    CALL(ggml_conv_1d(c, x(3, 3, 4), x(9, 3, 2), 2, 3, 1));
    CALL(ggml_conv_1d(c, f16(3, 3, 4), x(9, 3, 2), 2, 3, 1));
    CALL(ggml_conv_1d_ph(c, f16(5, 3, 4), x(9, 3), 1, 2));
    CALL(ggml_conv_1d_dw(c, x(3, 1, 4), x(9, 4), 2, 3, 1));
    CALL(ggml_conv_1d_dw(c, f16(3, 1, 8), x(9, 4), 2, 3, 1));
    CALL(ggml_conv_1d_dw_ph(c, f16(5, 1, 4), x(9, 4), 1, 2));
    CALL(ggml_conv_2d(c, x(3, 2, 3, 4), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_2d(c, f16(3, 2, 3, 4), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_2d(c, typed(GGML_TYPE_BF16, 3, 2, 3, 4), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_2d_sk_p0(c, f16(3, 2, 3, 4), x(9, 8, 3, 2)));
    CALL(ggml_conv_2d_s1_ph(c, f16(3, 5, 3, 4), x(9, 8, 3, 2)));
    CALL(ggml_conv_2d_dw(c, x(3, 2, 1, 3), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_2d_dw(c, f16(3, 2, 1, 3), x(9, 8, 6, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_3d(c, x(3, 2, 2, 6), x(9, 8, 7, 4), 2, 1, 2, 3, 2, 0, 1, 3, 1, 2));
    CALL(ggml_conv_3d(c, f16(3, 2, 2, 6), x(9, 8, 7, 4), 2, 1, 2, 3, 2, 0, 1, 3, 1, 2));
    CALL(ggml_conv_2d_direct(c, x(3, 2, 3, 4), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_2d_dw_direct(c, x(3, 2, 1, 3), x(9, 8, 3, 2), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_2d_dw_direct(c, x(3, 2, 1, 3), ggml_permute(c, x(3, 9, 8, 2), 2, 0, 1, 3), 2, 1, 3, 4, 1, 2));
    CALL(ggml_conv_3d_direct(c, ggml_new_tensor_4d(c, GGML_TYPE_F32, 0, 2, 2, 6), x(9, 8, 7, 8), 1, 2, 3, 2, 0, 1, 3, 1, 2, 2, 4, 3));
    CALL(ggml_conv_3d_direct(c, x(3, 2, 2, 6), x(9, 8, 7, 8), 1, 2, 3, 2, 0, 1, 3, 1, 2, 2, 4, 3));
    CALL(ggml_conv_transpose_1d(c, x(4, 2, 3), x(6, 3), 2, 0, 1));
    CALL(ggml_conv_transpose_2d_p0(c, x(3, 2, 4, 3), x(9, 8, 3, 2), 2));
    EACH(op, GGML_OP_POOL_COUNT, ggml_pool_1d(c, block(), ggml_op_pool(op), 3, 2, 1));
    EACH(op, GGML_OP_POOL_COUNT, ggml_pool_2d(c, block(), ggml_op_pool(op), 3, 2, 2, 1, 1.0f, 0.5f));
    CALL(ggml_pool_2d_back(c, x(4, 5, 4, 2), block(), GGML_OP_POOL_AVG, 3, 2, 2, 1, 1.0f, 0.0f));
    EACH(mode, GGML_SCALE_MODE_COUNT, ggml_upscale(c, block(), 3, ggml_scale_mode(mode)));
    CALL(ggml_interpolate(c, block(), 3, 9, 5, 1, GGML_SCALE_MODE_BICUBIC | GGML_SCALE_FLAG_ALIGN_CORNERS));
    CALL(ggml_interpolate(c, block(), 3, 9, 5, 1, GGML_SCALE_MODE_BILINEAR | GGML_SCALE_FLAG_ANTIALIAS));
    CALL(ggml_win_part(c, x(4, 7, 5), 3));
    CALL(ggml_win_unpart(c, x(4, 3, 3, 6), 7, 5, 3));
    CALL(ggml_get_rel_pos(c, x(4, 5), 3, 3));
    BOTH(ggml_add_rel_pos, c, x(9, 8, 5), x(3, 4, 2, 5), x(3, 4, 2, 5));
}

void recurrent() {
    const auto heads = [] { return x(8, 2, 6); };
    CALL(ggml_ssm_conv(c, x(8, 6, 2), x(4, 6)));
    CALL(ggml_ssm_scan(c, x(8, 4, 6, 3), x(4, 6, 5, 2), x(6, 5, 2), x(1, 6), x(8, 2, 5, 2), x(8, 2, 5, 2), i32(2), 2));
    CALL(ggml_ssm_scan(c, x(8, 1, 6, 3), x(1, 6, 5, 2), x(6, 5, 2), x(8, 6), x(8, 1, 5, 2), x(8, 1, 5, 2), i32(2), 1));
    CALL(ggml_rwkv_wkv6(c, heads(), heads(), heads(), x(8, 2), heads(), x(128, 3)));
    CALL(ggml_gated_linear_attn(c, heads(), heads(), heads(), heads(), x(128, 3), 0.5f));
    CALL(ggml_rwkv_wkv7(c, heads(), heads(), heads(), heads(), heads(), heads(), x(128, 3)));
    CALL(ggml_solve_tri(c, x(6, 6, 4, 2), block(), true, true, false));
    CALL(ggml_gated_delta_net(c, heads(), heads(), heads(), x(1, 2, 6), x(1, 2, 6), x(8, 8, 2), 1));
    CALL(ggml_gated_delta_net(c, heads(), heads(), x(8, 4, 6), x(8, 4, 6), x(1, 4, 6), x(8, 8, 4), 3));
    CALL(ggml_lightning_indexer(c, x(8, 4, 3, 2), x(8, 1, 5, 2), x(4, 3, 1, 2), f16(5, 3)));
    CALL(ggml_dsv4_hc_comb(c, x(24, 5), x(3), x(24), 1e-6f, 20));
    CALL(ggml_dsv4_hc_pre(c, x(8, 4, 5), x(4, 5)));
    CALL(ggml_dsv4_hc_pre_gated(c, x(8, 4, 5), x(8, 4, 5), 0.25f));
    CALL(ggml_dsv4_hc_post(c, x(8, 5), x(8, 4, 5), x(4, 5), x(4, 4, 5)));
    CALL(ggml_dsv4_hc_post(c, x(8, 5), x(8, 4, 5), x(4, 5), nullptr));
}

void custom_and_training() {
    void * const data = address<void *>(0x1122334455667788);
    BOTH(ggml_map_custom1, c, block(), address<ggml_custom1_op_t>(0x123456789a), GGML_N_TASKS_MAX, data);
    BOTH(ggml_map_custom2, c, block(), x(3), address<ggml_custom2_op_t>(0x123456789a), 2, data);
    BOTH(ggml_map_custom3, c, block(), x(3), i32(2), address<ggml_custom3_op_t>(0x123456789a), 1, nullptr);
    const auto function = address<ggml_custom_op_t>(0x123456789a);
    CALL(ggml_custom_4d(c, GGML_TYPE_I32, 2, 3, 4, 5, std::vector{ block(), i32(2) }.data(), 2, function, 3, data));
    CALL(ggml_custom_4d(c, GGML_TYPE_F32, 2, 3, 4, 5, nullptr, 0, function, GGML_N_TASKS_MAX, data));
    CALL(ggml_custom_inplace(c, block(), std::vector{ x(3), i32(2) }.data(), 2, function, 3, data));
    CALL(ggml_sleep(c, block(), 100));
    CALL(ggml_cross_entropy_loss(c, block(), block()));
    CALL(ggml_cross_entropy_loss_back(c, x(1), block(), block()));
    CALL(ggml_opt_step_adamw(c, parameter(), block(), block(), block(), x(7)));
    CALL(ggml_opt_step_sgd(c, parameter(), block(), x(2)));
}

}  // namespace

int main() {
    ggml_set_abort_callback([](const char * message) {
        std::string line = message;
        std::replace(line.begin(), line.end(), '\n', ' ');
        printf("refused: %s\n", line.c_str());
        fflush(stdout);
        _exit(0);
    });
    // The first context sets up tables, which the children can then share.
    ggml_free(ggml_init({ 0, nullptr, true }));
    for (auto group : { tensors_and_views, pointwise, rows, movement, products_and_attention, images, recurrent, custom_and_training }) {
        group();
    }
}
