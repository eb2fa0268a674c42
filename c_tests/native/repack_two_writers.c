// Two threads load disjoint halves of one repacked tensor, as a parallel loader would.
#include "../cases/case.h"

enum { BYTES = 4096 / 32 * 34 * 16 };
static tensor *          w;
static char              written[BYTES], back[BYTES];
static pthread_barrier_t both;

static void * load(void * half) {
    size_t start = half ? BYTES / 2 : 0;
    pthread_barrier_wait(&both);
    ggml_backend_tensor_set(w, written + start, start, BYTES / 2);
    return NULL;
}

int main(void) {
    struct ggml_context * ctx = context(1, true);
    w = ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, 4096, 16);
    ggml_backend_alloc_ctx_tensors_from_buft(ctx, repack_type());
    pthread_barrier_init(&both, NULL, 2);
    for (int round = 0; round < 5000; round++) {
        memset(written, round % 100 + 1, BYTES);
        pthread_t other;
        pthread_create(&other, NULL, load, w);
        load(NULL);
        pthread_join(other, NULL);
        ggml_backend_tensor_get(w, back, 0, BYTES);
        if (memcmp(written, back, BYTES)) FAIL("repack_two_writers: round %d: got other bytes than were written", round);
    }
}
