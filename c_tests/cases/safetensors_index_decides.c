// The index says which shard holds a name. Here the other shard has a stale tensor of that name too.
#include "case.h"
#include <sys/stat.h>

#include "ggml-rs.h"

#if defined(_WIN32)
#define mkdir(path, mode) mkdir(path)
#endif

#define ENTRY(name, from, to) "\"" name "\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[" #from "," #to "]}"

static void shard(const char * path, const char * header, int count, float value) {
    FILE *   file   = fopen(path, "wb");
    uint64_t length = strlen(header);
    fwrite(&length, 8, 1, file);
    fputs(header, file);
    while (count--) fwrite(&value, 4, 1, file);
    fclose(file);
}

int main(void) {
    mkdir("shards", 0777);
    shard("shards/a.safetensors", "{" ENTRY("x", 0, 4) "," ENTRY("w", 4, 8) "}", 2, 1);
    shard("shards/b.safetensors", "{" ENTRY("w", 0, 4) "}", 1, 2);
    FILE * index = fopen("shards/model.safetensors.index.json", "w");
    fputs("{\"weight_map\":{\"x\":\"a.safetensors\",\"w\":\"b.safetensors\"}}", index);
    fclose(index);
    struct ggml_context * loaded = ggml_rs_load_safetensors("shards", NULL, NULL, NULL).ctx;
    if (!loaded || ggml_get_f32_1d(ggml_get_tensor(loaded, "w"), 0) != 2) FAIL("safetensors_index_decides: want the w of b.safetensors");
    ggml_free(loaded);
}
