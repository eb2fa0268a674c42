// Paths are UTF-8 whatever the code page is, and a save copes with a file that is open. A plugin of ggml 0.x is refused.

#include <errno.h>
#include <stddef.h>
#include <windows.h>

#include "../check.h"
#include "ggml-backend.h"
#include "ggml-rs.h"
#include "gguf.h"

static const char    NAME[]      = "mod\xc3\xa8le-\xe6\xa8\xa1\xe5\x9e\x8b-\xf0\x9f\xa6\x99.gguf";
static const wchar_t WIDE_NAME[] = L"mod\u00e8le-\u6a21\u578b-\U0001f999.gguf";

static const struct gguf_init_params KEYS_ONLY = { true, NULL };

static bool save(const char * path, uint32_t number) {
    struct gguf_context * file = gguf_init_empty();
    gguf_set_val_u32(file, "number", number);
    const bool saved = gguf_write_to_file(file, path, false);
    gguf_free(file);
    return saved;
}

static uint32_t number_in(struct gguf_context * file) {
    CHECK(file != NULL);
    const uint32_t number = gguf_get_val_u32(file, 0);
    gguf_free(file);
    return number;
}

// Copies ggml-cpu.dll, which is linked to ggml-base.dll as a plugin is, and gives the copy a version.
static void copy_with_version(const char * name, WORD major, WORD minor) {
    HMODULE original = LoadLibraryA("ggml-cpu.dll");
    char    path[MAX_PATH];
    CHECK(original && GetModuleFileNameA(original, path, sizeof path) && CopyFileA(path, name, FALSE));
    const long header    = ((const IMAGE_DOS_HEADER *)original)->e_lfanew;
    const WORD version[] = { major, minor };
    FILE *     file      = fopen(name, "r+b");
    CHECK(file && fseek(file, header + (long)offsetof(IMAGE_NT_HEADERS64, OptionalHeader.MajorImageVersion), SEEK_SET) == 0);
    CHECK(fwrite(version, sizeof version, 1, file) == 1 && fclose(file) == 0);
}

// Whether a plugin of that version fails to load with these words. One that is not refused turns out to be no plugin.
static bool plugin_fails_with(WORD major, WORD minor, const char * words) {
    copy_with_version("plugins/ggml-cuda.dll", major, minor);
    ggml_rs_clear_error();
    return !ggml_backend_load("plugins\\ggml-cuda.dll") && strstr(ggml_rs_last_error_message(), words);
}

static void refuses_old_plugins(void) {
    CHECK(CreateDirectoryA("plugins", NULL));
    CHECK(plugin_fails_with(0, 29, "built for ggml 0.29"));
    CHECK(plugin_fails_with(1, 0, "no ggml_backend_init") && plugin_fails_with(0, 0, "no ggml_backend_init"));
    copy_with_version("plugins/ggml-base.dll", 0, 26);
    CHECK(plugin_fails_with(0, 0, "built for ggml 0.26"));
}

int main(void) {
    CHECK(save(NAME, 1) && save(NAME, 2) && GetFileAttributesW(WIDE_NAME) != INVALID_FILE_ATTRIBUTES);
    CHECK(number_in(gguf_init_from_file(NAME, KEYS_ONLY)) == 2);

    // Such a stream keeps the file from being replaced, whether it reads or writes.
    for (uint32_t writes = 0; writes < 2; writes++) {
        FILE * stream = ggml_fopen(NAME, writes ? "r+b" : "rb");
        CHECK(stream != NULL && save(NAME, 3 + writes));
        CHECK(number_in(gguf_init_from_file_ptr(stream, KEYS_ONLY)) == 3 + writes && fclose(stream) == 0);
    }
    WIN32_FIND_DATAA draft;
    CHECK(FindFirstFileA(".ggml-*", &draft) == INVALID_HANDLE_VALUE);

    ggml_rs_set_recoverable(true);
    CHECK(!save("mod\xe8le.gguf", 6) && strstr(ggml_rs_last_error_message(), "is not UTF-8"));
    CHECK(ggml_fopen("mod\xe8le.gguf", "wb") == NULL && errno == EILSEQ);
    refuses_old_plugins();
}
