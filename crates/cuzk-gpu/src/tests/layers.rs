//! Each layer of this crate, and of `cuzk-pce`, imports only from those before it.

use std::fs;
use std::path::Path;

/// Each layer's module, then the names that the crate's root exports from it.
const GPU: &[&str] = &[
    "query",
    "error Error Result",
    "threads",
    "progress Progress OnProgress",
    "arith",
    "key ProvingKey",
    "backend Backend cpu cuda",
    "groth16 prepare setup",
    "testing",
];
const PCE: &[&str] = &[
    "error Error Result",
    "lockfile",
    "throttle Throttle",
    "field",
    "witness Witness Bitmap Packed Packer Value packed",
    "r1cs CompiledCircuit Matrix circuit zeros",
    "filecoin",
    "testing",
];

/// The names that follow `crate::` in the code at `path`, a file or a folder.
fn imports(path: &Path) -> Vec<String> {
    if let Ok(folder) = path.read_dir() {
        return folder.flat_map(|entry| imports(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let names = code.split("crate::").skip(1).flat_map(|rest| {
        let list = rest.strip_prefix('{').and_then(|list| list.split('}').next());
        list.map_or(vec![rest], |list| list.split(',').collect())
    });
    let is_in_name = |c: &char| c.is_alphanumeric() || *c == '_';
    names.map(|name| name.trim().chars().take_while(is_in_name).collect()).collect()
}

#[test]
fn no_layer_imports_from_a_later_one() {
    for (source, layers) in [("src", GPU), ("../cuzk-pce/src", PCE)] {
        for (at, layer) in layers.iter().enumerate() {
            let module = layer.split(' ').next().unwrap();
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(source).join(module);
            let found =
                imports(&if folder.is_dir() { folder } else { folder.with_extension("rs") });
            for later in layers[at + 1..].iter().flat_map(|layer| layer.split(' ')) {
                assert!(!found.iter().any(|name| name == later), "{source}/{module} uses {later}");
            }
        }
    }
}
