// Paths are UTF-8 whatever the code page is, and a save copes with a file that is open.

#include <errno.h>
#include <windows.h>

#include "../check.h"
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
}
