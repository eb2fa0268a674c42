// A save that a signal ends leaves no draft behind. The child's own size limit raises the signal.
#include "../cases/case.h"
#include <sys/resource.h>

int main(void) {
    char folder[] = "killed-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) return 2;
    if (!fork()) {
        setrlimit(RLIMIT_CORE, &(struct rlimit) { 0, 0 });
        setrlimit(RLIMIT_FSIZE, &(struct rlimit) { 1 << 20, 1 << 20 });
        struct gguf_context * out = gguf_init_empty();
        gguf_add_tensor(out, ggml_set_name(ggml_new_tensor_1d(context(8, false), GGML_TYPE_F32, 1 << 20), "w"));
        _exit(gguf_write_to_file(out, "model.gguf", false));
    }
    wait(NULL);
    DIR * entries = opendir(".");
    for (struct dirent * e; (e = readdir(entries));) {
        if (strlen(e->d_name) > 2 && strcmp(e->d_name, "model.gguf")) FAIL("save_killed: got %s, want no other file than model.gguf", e->d_name);
    }
}
