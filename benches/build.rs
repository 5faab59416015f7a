//! Compiles the calls of sppark's MSM and NTT, with the `peers` feature.

fn main() {
    println!("cargo::rerun-if-changed=cuda");
    #[cfg(feature = "peers")]
    sppark::build::ccmd()
        .define("FEATURE_BLS12_381", None)
        .define("__BLST_PORTABLE__", None)
        .file("cuda/sppark.cu")
        .compile("sppark_peer");
}
