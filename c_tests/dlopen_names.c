// Opened one by one, the three library names lead to the same code and state. This program is not linked to them.

#include <dlfcn.h>

#include "check.h"

static void * open_library(const char * folder, const char * name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    void * library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(library != NULL);
    return library;
}

int main(int argc, char ** argv) {
    CHECK(argc == 2);
    const char * names[] = { "libggml-cpu.so.1", "libggml.so", "libggml-base.so.1", "libggml-base.so", "libggml.so.1" };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        void * library = open_library(argv[1], names[i]);
        bool (*set_recoverable)(bool);
        bool (*is_numa)(void);
        *(void **)&set_recoverable = dlsym(library, "ggml_rs_set_recoverable");
        *(void **)&is_numa = dlsym(library, "ggml_is_numa");
        CHECK(set_recoverable && is_numa && !is_numa());
        // The setting outlives dlclose too: the library stays loaded, for the sake of its threads.
        CHECK(set_recoverable(true) == (i > 0));
        CHECK(dlclose(library) == 0);
    }
}
