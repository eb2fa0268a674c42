// Runs an ONNX model on inputs that are all ones, and prints its outputs. An axis of any length gets the length 1.
//
//     cc examples/onnx.c -IPREFIX/include -LPREFIX/lib -lggml -lggml-base -o onnx && ./onnx examples/linear.onnx

#include "ggml-rs.h"

#include <stdio.h>

enum { MOST = 128 };

int main(int argc, char ** argv) {
    struct ggml_rs_onnx * model = argc == 2 ? ggml_rs_onnx_load(argv[1], NULL, true) : NULL;
    if (!model) return fprintf(stderr, "usage: %s MODEL.onnx\n", argv[0]), 1;

    const char * names[MOST];
    struct ggml_rs_array * inputs[MOST], * outputs[MOST];
    struct ggml_rs_array * one = ggml_rs_array_new(GGML_TYPE_F32, 0, NULL, &(float){ 1 }, sizeof(float));
    size_t n_inputs = 0, n_outputs = 0;
    for (const struct ggml_rs_onnx_port * port; n_inputs < MOST && (port = ggml_rs_onnx_input(model, n_inputs)); n_inputs++) {
        size_t shape[8], n_axes = port->n_axes < 0 ? 0 : (size_t) port->n_axes;
        for (size_t axis = 0; axis < n_axes; axis++) shape[axis] = port->shape[axis] < 0 ? 1 : (size_t) port->shape[axis];
        struct ggml_rs_array * ones = ggml_rs_array_broadcast_to(one, n_axes, shape);
        names[n_inputs] = port->name;
        inputs[n_inputs] = ggml_rs_array_astype(ones, port->type);
        ggml_rs_array_free(ones);
    }
    while (n_outputs < MOST && ggml_rs_onnx_output(model, n_outputs)) n_outputs++;

    bool has_run = ggml_rs_onnx_run(model, n_inputs, names, inputs, n_outputs, outputs);
    for (size_t index = 0; has_run && index < n_outputs; index++) {
        printf("%s:\n", ggml_rs_onnx_output(model, index)->name);
        ggml_rs_print_tensor(ggml_rs_array_tensor(outputs[index]));
        ggml_rs_array_free(outputs[index]);
    }

    for (size_t index = 0; index < n_inputs; index++) ggml_rs_array_free(inputs[index]);
    ggml_rs_array_free(one);
    ggml_rs_onnx_free(model);
    return !has_run;
}
