//! Filling `dist/` and `vendor/`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell::{built, cargo, output, root, run};

/// Each shell, and the name under which it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "cuzk"), ("zsh", "_cuzk"), ("fish", "cuzk.fish")];

fn strip(name: &str, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    run(Command::new("strip").arg("-o").arg(folder.join(name)).arg(built(name)))
}

fn announce(path: &Path) -> Result<()> {
    println!("{}  {:.1} MiB", path.display(), fs::metadata(path)?.len() as f64 / 1048576.0);
    Ok(())
}

pub fn binaries() -> Result<()> {
    let dist = root().join("dist");
    ["cuzk", "cuzk-lab"].into_iter().try_for_each(|name| {
        strip(name, &dist)?;
        announce(&dist.join(name))
    })
}

pub fn tarball() -> Result<()> {
    let name = format!("cuzk-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let dist = root().join("dist");
    let (folder, tarball) = (dist.join(&name), dist.join(format!("{name}.tar.gz")));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    strip("cuzk", &folder.join("bin"))?;
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(built("cuzk")).args(["completions", shell]))?;
        let completions = folder.join("completions").join(shell);
        fs::create_dir_all(&completions)?;
        fs::write(completions.join(file), script)?;
    }
    let mut copy = Command::new("cp");
    copy.current_dir(root()).args(["-R", "configs", "docs"]);
    for entry in fs::read_dir(root())? {
        let file = entry?.file_name();
        if file == "README.md" || file.to_string_lossy().starts_with("LICENSE") {
            copy.arg(file);
        }
    }
    run(copy.arg(&folder))?;
    let mut tar = Command::new("tar");
    tar.current_dir(&dist).args(["--owner=0", "--group=0", "--sort=name", "-czf"]);
    run(tar.arg(&tarball).arg(&name))?;
    fs::remove_dir_all(&folder)?;
    announce(&tarball)
}

pub fn vendor() -> Result<()> {
    let mut vendor = cargo("vendor");
    vendor.current_dir(root()).args(["--locked", "--respect-source-config", "vendor/crates"]);
    fs::write(root().join("vendor/config.toml"), output(&mut vendor)?)?;
    println!("To build offline: cargo build --release --offline --config vendor/config.toml");
    Ok(())
}
