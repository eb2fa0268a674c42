//! The order of each header's functions. Every file of exports is a section, whose title is the file's first line.

/// Each header, its folder in `src/capi`, and the files there. What most programs call comes first.
pub const HEADERS: [(&str, &str, &str); 7] = [
    (
        "ggml.h",
        "ggml",
        "context tensor graph
         ops/binary ops/matmul ops/unary ops/glu ops/norm ops/softmax ops/reduce ops/view ops/copy ops/index ops/repeat
         ops/attention ops/rope ops/conv ops/pool ops/pad ops/resize ops/sort ops/assign ops/generate ops/custom
         types quantize describe system threadpool
         backward ops/loss ops/optimizer ops/attention_back
         ops/im2col ops/solve ops/window ops/ssm ops/rwkv ops/delta_net ops/deepseek",
    ),
    ("ggml-alloc.h", "alloc", "contexts graphs linear"),
    ("ggml-backend.h", "backend", "registry streams transfers scheduler buffers devices compare meta"),
    ("ggml-cpu.h", "cpu", "backend compute elements traits features"),
    ("ggml-opt.h", "opt", "dataset loops result context"),
    (
        "ggml-rs.h",
        "rs",
        "context print errors checkpoint safetensors layers slice training array/mod array/ops array/index array/nn array/attention array/runs onnx",
    ),
    ("gguf.h", "gguf", "files tensors keys"),
];

/// Starts the doc line that carries a title through cbindgen, which prints no comments of its own between functions.
pub const TITLE_MARK: &str = " SECTION: ";

/// Turns each marked line into a banner.
pub fn with_banners(text: &str) -> String {
    let title = |line: &str| Some(line.strip_prefix("//")?.strip_prefix(TITLE_MARK)?.to_owned());
    let rule = format!("// {}", "-".repeat(117));
    let banner = |title| format!("{rule}\n// {title}\n{rule}\n\n");
    text.lines().map(|line| title(line).map_or_else(|| format!("{line}\n"), banner)).collect()
}

/// A comment that lists the sections.
pub fn contents(titles: &[String]) -> String {
    let lines: String = titles.iter().map(|title| format!("//   {title}\n")).collect();
    format!("// The macros and types come first, and then these sections of functions:\n//\n{lines}")
}
