// llama-quantize, gguf-split and export-lora copy every key, take the header from the library and pad the data to 32
// bytes themselves. With an alignment of 16 among the keys, the file holds the right values.
#include "case.h"

int main(void) {
    struct gguf_context * in = gguf_init_empty(), * out = gguf_init_empty();
    gguf_set_val_u32(in, "general.alignment", 16);
    gguf_set_kv(out, in);
    struct ggml_context * ctx = context(1, false), * loaded;
    tensor * t[3];
    for (int i = 0; i < 3; i++) {
        t[i] = ggml_format_name(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, i ? 64 : 4), "t%d", i);
        gguf_add_tensor(out, ggml_set_f32(t[i], 100 * i));
    }
    FILE * file = fopen("copied.gguf", "wb");
    char   header[4096];
    gguf_get_meta_data(out, header);
    fwrite(header, 1, gguf_get_meta_size(out), file);
    for (int i = 0; i < 3; i++) {
        for (size_t n = fwrite(t[i]->data, 1, ggml_nbytes(t[i]), file); n % 32; n++) fputc(0, file);
    }
    fclose(file);
    struct gguf_context * back = gguf_init_from_file("copied.gguf", (struct gguf_init_params) { false, &loaded });
    if (!back) FAIL("gguf_copied_alignment: got a file that is refused");
    float got = ggml_get_f32_1d(ggml_get_tensor(loaded, "t2"), 0);
    if (got != 200) FAIL("gguf_copied_alignment: got %g, want 200", got);
    gguf_free(in), gguf_free(out), gguf_free(back);
    ggml_free(ctx), ggml_free(loaded);
}
