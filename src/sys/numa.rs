pub fn parts() -> usize {
    1
}
