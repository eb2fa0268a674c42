// Opened one by one, the three DLLs lead to the same code and state. This program is not linked to them.

#include <windows.h>

#include "../check.h"

int main(int argc, char ** argv) {
    CHECK(argc == 2);
    const char * names[] = { "ggml-cpu.dll", "ggml.dll", "ggml-base.dll" };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char relative[MAX_PATH], path[MAX_PATH];
        snprintf(relative, sizeof relative, "%s/%s", argv[1], names[i]);
        CHECK(GetFullPathNameA(relative, sizeof path, path, NULL));
        // As Python opens a DLL: the folder is searched only while the call lasts.
        HMODULE library = LoadLibraryExA(path, NULL, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
        CHECK(library != NULL);
        bool (*set_recoverable)(bool) = (bool (*)(bool))(void (*)(void))GetProcAddress(library, "ggml_rs_set_recoverable");
        CHECK(set_recoverable && GetProcAddress(library, "ggml_is_numa"));
        // The setting outlives FreeLibrary too: the library stays loaded, for the sake of its threads.
        CHECK(set_recoverable(true) == (i > 0));
        CHECK(FreeLibrary(library));
    }
}
