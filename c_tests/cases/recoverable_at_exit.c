// Recoverable mode in an atexit handler or a static destructor: a last checkpoint is saved, and the error is checked.
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "ggml.h"
#include "ggml-cpu.h"
#include <sys/wait.h>
#include <unistd.h>
#include "ggml-rs.h"
#include "gguf.h"
static void at_end(void) {
    struct gguf_context * last = gguf_init_empty();
    bool saved = gguf_write_to_file(last, "no-such-folder/last.gguf", false);
    gguf_free(last);
    _exit(saved || ggml_rs_last_error() != GGML_RS_ERROR_IO);
}
int main(void) {
    if (!fork()) {
        ggml_rs_set_recoverable(true);
        ggml_rs_last_error();   // any earlier check
        atexit(at_end);
        exit(0);
    }
    int s; wait(&s);
    if (s) return printf("failed save at exit: got wait status %d, want false and GGML_RS_ERROR_IO\n", s), 1;
}
