//! Filling `dist/` and `vendor/`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell::{built, cargo, output, root, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each shell, and the name under which it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "cuzk"), ("zsh", "_cuzk"), ("fish", "cuzk.fish")];

fn strip(program: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let stripped = folder.join(program.file_name().unwrap_or_default());
    run(Command::new("strip").arg("-o").arg(stripped).arg(program))
}

fn announce(path: &Path) -> Result<()> {
    println!("{}  {:.1} MiB", path.display(), fs::metadata(path)?.len() as f64 / 1048576.0);
    Ok(())
}

pub fn binaries() -> Result<()> {
    let dist = root().join("dist");
    ["cuzk", "cuzk-lab"].into_iter().try_for_each(|name| {
        strip(&built(name), &dist)?;
        announce(&dist.join(name))
    })
}

/// Fills `folder` with what both packages hold.
fn gather(program: &Path, folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    strip(program, &folder.join("bin"))?;
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(program).args(["completions", shell]))?;
        let completions = folder.join("completions").join(shell);
        fs::create_dir_all(&completions)?;
        fs::write(completions.join(file), script)?;
    }
    let mut copy = Command::new("cp");
    copy.current_dir(root()).args(["-R", "configs", "docs", "README.md", "CHANGELOG.md"]);
    run(copy.args(["LICENSE-APACHE", "LICENSE-MIT"]).arg(folder))
}

pub fn tarball(program: &Path) -> Result<()> {
    let name = format!("cuzk-{VERSION}-{}-linux", std::env::consts::ARCH);
    let dist = root().join("dist");
    let (folder, tarball) = (dist.join(&name), dist.join(format!("{name}.tar.gz")));
    gather(program, &folder)?;
    let mut tar = Command::new("tar");
    tar.current_dir(&dist).args(["--owner=0", "--group=0", "--sort=name", "-czf"]);
    run(tar.arg(&tarball).arg(&name))?;
    fs::remove_dir_all(&folder)?;
    announce(&tarball)
}

/// The package's layout is in cuzk-bin's `Cargo.toml`.
pub fn deb(program: &Path, cargo_deb: &Path) -> Result<()> {
    let folder = root().join("dist/deb");
    let package = root().join(format!("dist/cuzk_{VERSION}_amd64.deb"));
    gather(program, &folder)?;
    for entry in fs::read_dir(folder.join("configs/systemd"))? {
        let unit = entry?.path();
        fs::write(&unit, fs::read_to_string(&unit)?.replace("/usr/local/bin/", "/usr/bin/"))?;
    }
    let mut pack = Command::new(cargo_deb);
    pack.current_dir(root()).args(["--package=cuzk-bin", "--no-build", "--no-strip", "--quiet"]);
    output(pack.arg("--output").arg(&package))?;
    fs::remove_dir_all(&folder)?;
    announce(&package)
}

pub fn vendor() -> Result<()> {
    let mut vendor = cargo("vendor");
    vendor.current_dir(root()).args(["--locked", "--respect-source-config", "vendor/crates"]);
    fs::write(root().join("vendor/config.toml"), output(&mut vendor)?)?;
    println!("To build offline: cargo build --release --offline --config vendor/config.toml");
    Ok(())
}
