// A program makes an empty temporary file, saves to its name, and reads through the descriptor that it holds.
#include "case.h"

int main(void) {
    char name[] = "saved-XXXXXX", magic[4];
    int  file   = mkstemp(name);
    struct gguf_context * out = gguf_init_empty();
    gguf_write_to_file(out, name, false);
    gguf_free(out);
    long got = read(file, magic, 4);
    unlink(name);
    if (got != 4) FAIL("save_to_open_file: got %ld bytes, want 4", got);
}
