// main MODEL PROMPT: prints llama.cpp's description of the CPU, and the likeliest eight tokens after the prompt.

#include <stdio.h>
#include <string.h>

#include "llama.h"

int main(int argc, char ** argv) {
    ggml_backend_load_all();
    struct llama_model * model = argc == 3 ? llama_model_load_from_file(argv[1], llama_model_default_params()) : NULL;
    if (!model) return 1;
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = 256;
    params.n_threads = params.n_threads_batch = 2;
    struct llama_context * context = llama_init_from_model(model, params);
    if (!context) return 1;
    puts(llama_print_system_info());

    const struct llama_vocab * vocab   = llama_model_get_vocab(model);
    struct llama_sampler *     sampler = llama_sampler_init_greedy();
    llama_token                tokens[64];
    int count = llama_tokenize(vocab, argv[2], (int)strlen(argv[2]), tokens, 64, true, true);
    for (int i = 0; i < 8; i++, count = 1) {
        if (count < 1 || llama_decode(context, llama_batch_get_one(tokens, count))) return 1;
        tokens[0] = llama_sampler_sample(sampler, context, -1);
        char piece[64];
        printf("%.*s", llama_token_to_piece(vocab, tokens[0], piece, sizeof piece, 0, true), piece);
    }
    puts("");
    llama_sampler_free(sampler);
    llama_free(context);
    llama_model_free(model);
}
