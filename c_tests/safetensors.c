// Loads a safetensors file through a renaming callback, and prints from it.

#include "check.h"
#include "ggml-rs.h"

static void write_checkpoint(const char * path) {
    const char header[] = "{\"model.weight\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]},"
                          "\"model.tiny\":{\"dtype\":\"F8_E5M2\",\"shape\":[4],\"data_offsets\":[24,28]}}";
    const uint64_t length = strlen(header);
    const float data[7] = { 0.5f, 1, 2, -3, 4, 5 };
    FILE * file = fopen(path, "wb");
    CHECK(file && fwrite(&length, 8, 1, file) && fwrite(header, length, 1, file) && fwrite(data, sizeof data, 1, file));
    CHECK(fclose(file) == 0);
}

static const char * drop_prefix(const char * name, const char * problem, void * skipped) {
    *(int *)skipped += problem != NULL;
    return problem ? NULL : name + strlen("model.");
}

int main(void) {
    write_checkpoint("test.safetensors");
    CHECK(ggml_rs_load_safetensors("test.safetensors", NULL, NULL, NULL).ctx == NULL);

    int skipped = 0;
    struct ggml_rs_weights weights = ggml_rs_load_safetensors("test.safetensors", ggml_backend_cpu_buffer_type(), drop_prefix, &skipped);
    CHECK(weights.ctx && skipped == 1 && ggml_backend_buffer_get_usage(weights.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS);

    struct ggml_tensor * flipped = ggml_transpose(weights.ctx, ggml_get_tensor(weights.ctx, "weight"));
    const char expected[] = "[[ 0.5 -3. ]\n [ 1.   4. ]\n [ 2.   5. ]]";
    char text[sizeof expected];
    CHECK(ggml_rs_format_tensor(flipped, false, NULL, 0) == strlen(expected));
    CHECK(ggml_rs_format_tensor(flipped, false, text, 7) == strlen(expected) && strcmp(text, "[[ 0.5") == 0);
    CHECK(ggml_rs_format_tensor(flipped, false, text, sizeof text) && strcmp(text, expected) == 0);
    ggml_rs_print_tensor(flipped);

    ggml_free(weights.ctx);
    ggml_backend_buffer_free(weights.buffer);
}
