//! Compiles the worker's protocol, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure()
        .codec_path("crate::wire::Codec")
        .compile_fds(protox::compile(["bench.proto"], ["proto"])?)?;
    Ok(())
}
