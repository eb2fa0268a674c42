// Every way of saving a GGUF gives the same bytes, and a save that fails leaves the earlier file whole.

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include <vector>

#include "check.h"
#include "gguf.h"

void gguf_write_to_buf(const gguf_context * ctx, std::vector<int8_t> & buf, bool only_meta);

static std::vector<int8_t> contents(FILE * file) {
    std::vector<int8_t> bytes(1 << 16);
    rewind(file);
    bytes.resize(fread(bytes.data(), 1, bytes.size(), file));
    fclose(file);
    return bytes;
}

int main() {
    ggml_context * ctx = new_context();
    gguf_context * gguf = gguf_init_empty();
    gguf_set_val_str(gguf, "title", "tiny");
    gguf_set_val_str(gguf, gguf_get_key(gguf, 0), gguf_get_val_str(gguf, 0));
    gguf_add_tensor(gguf, ggml_set_name(counting(ctx, 100, 10), "weights"));

    char path[] = "/tmp/gguf-save-XXXXXX";
    CHECK(close(mkstemp(path)) == 0 && gguf_write_to_file(gguf, path, false));
    const std::vector<int8_t> saved = contents(fopen(path, "rb"));
    CHECK(saved.size() == gguf_get_meta_size(gguf) + 4000);

    FILE * stream = tmpfile();
    CHECK(gguf_write_to_file_ptr(gguf, stream, false) && contents(stream) == saved);

    std::vector<int8_t> appended = { 7, 8 };
    gguf_write_to_buf(gguf, appended, false);
    CHECK(appended[1] == 8 && std::vector<int8_t>(appended.begin() + 2, appended.end()) == saved);

    // A limit on the size of files stands in for a full disk.
    const rlimit small = { 2048, 2048 };
    CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &small) == 0);
    CHECK(!gguf_write_to_file(gguf, path, false) && contents(fopen(path, "rb")) == saved);

    remove(path);
    gguf_free(gguf);
    ggml_free(ctx);
}
