//! What `--version` says.

/// The version, the commit, and the GPUs that the program has kernels for.
pub(super) fn version() -> &'static str {
    static TEXT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let commit = option_env!("CUZK_COMMIT").map_or(String::new(), |id| format!(" ({id})"));
        let kernels = cuzk_gpu::cuda::built_with().map_or("no GPU kernels".into(), |build| {
            let (major, minor) = build.version;
            format!("CUDA {major}.{minor} kernels for {}", build.architectures)
        });
        format!("{}{commit}, with {kernels}", env!("CARGO_PKG_VERSION"))
    });
    &TEXT
}
