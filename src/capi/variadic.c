// Bodies of the variadic exports, which stable Rust cannot define.
typedef int ggml_rs_variadic_unit;
