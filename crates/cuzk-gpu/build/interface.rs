//! Turns the Rust side of the kernels' interface into `static_assert`s on the CUDA side.
//!
//! Each Rust struct is `#[repr(C)]`, so it has the layout of a C++ struct with the same fields. The
//! checks declare that struct, and compare it with the kernel's own, field by field.

use std::collections::BTreeSet;

/// A name with its members: a struct's fields, or a module's kernels.
type Members = (&'static str, &'static [(&'static str, &'static str)]);

macro_rules! interface {
    (
        $($(#[$e:meta])* enum $enum:ident { $($variant:ident),* $(,)? })*
        ---
        $($(#[$s:meta])* struct $struct:ident $(<$a:lifetime $(, $p:ident)?>)? { $($field:ident: $type:ty),* $(,)? })*
        ---
        $($(#[$m:meta])* module $module:ident $(<$q:ident>)? from $files:literal {
            $(const $constant:ident = $value:literal;)*
            ---
            $($(#[$k:meta])* $kernel:ident: $args:ty),* $(,)?
        })*
    ) => {
        const ENUMS: &[(&str, &[&str])] = &[$((stringify!($enum), &[$(stringify!($variant)),*])),*];
        const STRUCTS: &[Members] =
            &[$((stringify!($struct), &[$((stringify!($field), stringify!($type))),*])),*];
        const CONSTANTS: &[Members] =
            &[$(($files, &[$((stringify!($constant), stringify!($value))),*])),*];
        const KERNELS: &[Members] = &[$(($files, &[$((stringify!($kernel), stringify!($args))),*])),*];
    };
}

include!("../src/backend/cuda/kernels/interface.rs");

const PRELUDE: &str = "
#include <cstddef>
#include <type_traits>

namespace rust {
template <class T> using Ptr = const T*;
template <class T> using PtrMut = T*;
template <class T, size_t N> using Array = T[N];
";

/// The source that includes `module`, and compiles only if Rust's declarations match it.
pub fn checked_source(module: &str) -> String {
    let members = |table: &'static [Members]| {
        let rows = table.iter().filter(|(files, _)| files.split(' ').any(|file| file == module));
        rows.flat_map(|(_, members)| *members).collect::<Vec<_>>()
    };
    let (mut lines, mut used) = (Vec::new(), BTreeSet::new());
    for (name, value) in members(CONSTANTS) {
        lines.push(check(format!("{name} == {value}"), name));
    }
    for (name, args) in members(KERNELS) {
        let args = cuda_type(args, &mut used);
        lines.push(check(format!("std::is_same_v<{name}_takes, {args}>"), name));
    }
    // A struct is declared after those that it holds.
    for (name, fields) in STRUCTS.iter().rev() {
        if !used.contains(*name) {
            continue;
        }
        let twin = format!("{name}Twin");
        let fields: Vec<_> =
            fields.iter().map(|(field, rust)| (field, cuda_type(rust, &mut used))).collect();
        let body: String = fields.iter().map(|(field, cuda)| format!("{cuda} {field}; ")).collect();
        lines.push(format!("struct {twin} {{ {body}}};"));
        // Binding the fields counts them, which finds one that hides in the other side's padding.
        let names: Vec<_> = fields.iter().map(|(field, _)| **field).collect();
        let bind = format!("[[maybe_unused]] auto& [{}] = all;", names.join(", "));
        lines.push(format!("inline void count({name}& all) {{ {bind} }}"));
        lines.push(check(format!("sizeof({name}) == sizeof({twin})"), name));
        for (field, cuda) in fields {
            let same_type = format!("std::is_same_v<decltype({name}::{field}), {cuda}>");
            let same_place = format!("offsetof({name}, {field}) == offsetof({twin}, {field})");
            lines.push(check(format!("{same_type} && {same_place}"), &format!("{name}::{field}")));
        }
    }
    for (name, variants) in ENUMS.iter().filter(|(name, _)| used.contains(*name)) {
        for (value, variant) in variants.iter().enumerate() {
            lines.push(check(
                format!("sizeof({name}) == 4 && u32({name}::{variant}) == {value}"),
                name,
            ));
        }
    }

    format!("#include <{module}.cu>\n{PRELUDE}{}\n}}\n", lines.join("\n"))
}

fn check(condition: String, name: &str) -> String {
    format!("static_assert({condition}, \"{name} differs from its twin in interface.rs\");")
}

/// The C++ for a Rust type. It adds the names that it meets to `used`.
fn cuda_type(rust: &str, used: &mut BTreeSet<String>) -> String {
    let rust: String = rust.split_whitespace().collect();
    if let Some((element, len)) = rust.strip_prefix('[').and_then(|rest| rest.rsplit_once(';')) {
        return format!("Array<{}, {}>", cuda_type(element, used), len.trim_end_matches(']'));
    }
    let (name, parameters) = rust.split_once('<').unwrap_or((&rust, ""));
    match name {
        "Ptr" | "PtrMut" => {
            let pointee = &parameters["'a,".len()..parameters.len() - 1];
            format!("{name}<{}>", cuda_type(pointee, used))
        }
        // Kernels read field elements and points in 16-byte parts.
        "Scalar" | "P" | "G1Affine" | "Xyzz" | "Jacobian" | "Part" => "uint4".into(),
        "RankedWord" | "Term" => "uint2".into(),
        "FrConstant" => "Constant<Fr>".into(),
        "FpConstant" => "Constant<Fp>".into(),
        "u16" => "uint16_t".into(),
        _ => {
            used.insert(name.into());
            name.into()
        }
    }
}
