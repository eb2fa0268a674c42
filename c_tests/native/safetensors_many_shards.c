// A checkpoint may have more shards than the process may have open files.
#include "../cases/case.h"
#include <sys/resource.h>
#include <sys/stat.h>

#include "ggml-rs.h"

int main(void) {
    enum { SHARDS = 100 };
    mkdir("many", 0777);
    FILE * index = fopen("many/model.safetensors.index.json", "w");
    for (int i = 0; i < SHARDS; i++) {
        char path[32], header[128];
        sprintf(path, "many/%d.safetensors", i);
        uint64_t length = sprintf(header, "{\"t%d\":{\"dtype\":\"I32\",\"shape\":[1],\"data_offsets\":[0,4]}}", i);
        FILE * shard = fopen(path, "wb");
        fwrite(&length, 8, 1, shard);
        fputs(header, shard);
        fwrite(&i, 4, 1, shard);
        fclose(shard);
        fprintf(index, "%s\"t%d\":\"%d.safetensors\"", i ? "," : "{\"weight_map\":{", i, i);
    }
    fputs("}}", index);
    fclose(index);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit) { SHARDS / 2, SHARDS / 2 });
    struct ggml_context * loaded = ggml_rs_load_safetensors("many", NULL, NULL, NULL).ctx;
    if (!loaded || ggml_get_i32_1d(ggml_get_tensor(loaded, "t77"), 0) != 77) FAIL("safetensors_many_shards: want t77 to hold 77");
    ggml_free(loaded);
}
