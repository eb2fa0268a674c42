// The cases of misuse.c about damaged GGUF files.

#pragma once

#include "blocks.h"

// A valid little-endian file, with the positions of the fields that the cases damage.
typedef struct {
    unsigned char bytes[512];
    size_t size, n_tensors_at, alignment_at, array_length_at, tensor_info_at, last_name_at, last_dim_at, data_at;
} model;

static size_t put(model *m, const void *data, size_t size) {
    memcpy(m->bytes + m->size, data, size);
    m->size += size;
    return m->size - size;
}

static size_t put_u32(model *m, uint32_t value) { return put(m, &value, sizeof value); }
static size_t put_u64(model *m, uint64_t value) { return put(m, &value, sizeof value); }

static size_t put_string(model *m, const char *text) {
    put_u64(m, strlen(text));
    return put(m, text, strlen(text));
}

static model valid_model(void) {
    model m = { 0 };
    put(&m, GGUF_MAGIC, 4);
    put_u32(&m, GGUF_VERSION);
    m.n_tensors_at = put_u64(&m, 2);
    put_u64(&m, 3);

    put_string(&m, GGUF_KEY_GENERAL_ALIGNMENT);
    put_u32(&m, GGUF_TYPE_UINT32);
    m.alignment_at = put_u32(&m, 32);

    put_string(&m, "demo.title");
    put_u32(&m, GGUF_TYPE_STRING);
    put_string(&m, "tiny");

    put_string(&m, "demo.layers");
    put_u32(&m, GGUF_TYPE_ARRAY);
    put_u32(&m, GGUF_TYPE_UINT32);
    m.array_length_at = put_u64(&m, 2);
    put_u32(&m, 5);
    put_u32(&m, 6);

    m.tensor_info_at = m.size;
    for (int i = 0; i < 2; i++) {
        m.last_name_at = put_string(&m, i ? "blk.b" : "blk.a");
        put_u32(&m, 1);
        m.last_dim_at = put_u64(&m, 8);
        put_u32(&m, GGML_TYPE_F32);
        put_u64(&m, i * 8 * sizeof(float));
    }

    m.size = m.data_at = GGML_PAD(m.size, 32);
    for (int i = 0; i < 16; i++) {
        put(&m, &(float) { 1.5f }, sizeof(float));
    }
    return m;
}

// Writes the first `size` bytes and opens the result; tensor data is read only if `data` is given.
static struct gguf_context *open_model(const model *m, size_t size, context **data) {
    FILE *file = fopen(MODEL_FILE, "wb");
    require(file && fwrite(m->bytes, 1, size, file) == size && fclose(file) == 0, MODEL_FILE);
    return gguf_init_from_file(MODEL_FILE, (struct gguf_init_params) { .ctx = data });
}

static outcome load_cut(size_t size) {
    model    m    = valid_model();
    context *data = NULL;
    return created(open_model(&m, size, &data));
}

static outcome load_edited(size_t position, const void *value, size_t size) {
    model    m    = valid_model();
    context *data = NULL;
    memcpy(m.bytes + position, value, size);
    return created(open_model(&m, m.size, &data));
}

static outcome gguf_empty_file(void)      { return load_cut(0); }
static outcome gguf_cut_header(void)      { return load_cut(valid_model().n_tensors_at + 3); }
static outcome gguf_cut_metadata(void)    { return load_cut(valid_model().array_length_at + 10); }
static outcome gguf_cut_tensor_info(void) { return load_cut(valid_model().last_dim_at + 3); }
static outcome gguf_cut_data(void)        { return load_cut(valid_model().size - 20); }

static outcome gguf_tensor_count(void)   { return load_edited(valid_model().n_tensors_at, &(uint64_t) { 1000003 }, 8); }
static outcome gguf_array_length(void)   { return load_edited(valid_model().array_length_at, &(uint64_t) { 1000003 }, 8); }
static outcome gguf_tensor_size(void)    { return load_edited(valid_model().last_dim_at, &(uint64_t) { 8000000000 }, 8); }
static outcome gguf_alignment(void)      { return load_edited(valid_model().alignment_at, &(uint32_t) { 37 }, 4); }
static outcome gguf_duplicate_name(void) { return load_edited(valid_model().last_name_at, "blk.a", 5); }

static outcome gguf_directory(void) {
    require(mkdir(MODEL_DIR, 0700) == 0, MODEL_DIR);
    return created(gguf_init_from_file(MODEL_DIR, (struct gguf_init_params) { 0 }));
}

static outcome gguf_wrong_type(void) {
    model m = valid_model();
    struct gguf_context *file = open_model(&m, m.size, NULL);
    gguf_get_val_u32(file, gguf_find_key(file, "demo.title"));
    return COMPLETED;
}

// A file size limit stands in for a disk that fills up during the last bytes.
static outcome gguf_write_fails(void) {
    struct gguf_context *file = gguf_init_empty();
    gguf_add_tensor(file, ggml_set_name(filled(new_context(MIB), 512, 1, 1, 1), "blk.a"));
    signal(SIGXFSZ, SIG_IGN);
    limit(RLIMIT_FSIZE, 2 * KIB);
    return gguf_write_to_file(file, MODEL_FILE, false) ? COMPLETED : DECLINED;
}

// The undamaged file loads. So does its metadata alone, which is what gguf_write_to_file(only_meta) produces.
static outcome gguf_valid(void) {
    model    m    = valid_model();
    context *data = NULL;
    struct gguf_context *whole = open_model(&m, m.size, &data);
    struct gguf_context *meta  = open_model(&m, m.data_at, NULL);
    if (!whole || !meta) {
        return DECLINED;
    }
    if (gguf_get_n_kv(meta) != 3 || gguf_get_n_tensors(meta) != 2 || gguf_get_data_offset(whole) != m.data_at) {
        return WRONG;
    }
    return all_equal(ggml_get_tensor(data, "blk.b"), 1.5f);
}
