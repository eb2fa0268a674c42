// buffers MODEL...: prints the MiB of compute buffers that llama.cpp reserves for each model, under a few settings.
#include <stdio.h>
#include <string.h>

#include "llama.h"

// llama.cpp logs the size of each buffer when it frees a context.
static void add_size(enum ggml_log_level level, const char * text, void * total) {
    const char * found = strstr(text, "compute buffer size");
    double       size;
    if (found && sscanf(found, "compute buffer size %*s %lf", &size) == 1) *(double *) total += size;
    (void) level;
}

int main(int argc, char ** argv) {
    static const struct { int batch; enum llama_flash_attn_type attention; const char * name; } settings[] = {
        { 256, LLAMA_FLASH_ATTN_TYPE_AUTO,     "-ub 256"        },
        { 64,  LLAMA_FLASH_ATTN_TYPE_DISABLED, "-ub 64 -fa off" },
    };
    double total;
    llama_log_set(add_size, &total);
    ggml_backend_load_all();
    for (int i = 1; i < argc; i++) {
        struct llama_model * model = llama_model_load_from_file(argv[i], llama_model_default_params());
        for (size_t s = 0; model && s < sizeof settings / sizeof *settings; s++) {
            struct llama_context_params params = llama_context_default_params();
            params.n_ctx = params.n_batch = 256;
            params.n_ubatch               = settings[s].batch;
            params.flash_attn_type        = settings[s].attention;
            struct llama_context * context = llama_init_from_model(model, params);
            if (!context) continue;
            total = 0;
            llama_free(context);
            printf("%s %s: %.4f MiB\n", strrchr(argv[i], '/') + 1, settings[s].name, total);
        }
        llama_model_free(model);
    }
    return 0;
}
