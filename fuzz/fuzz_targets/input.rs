#![no_main]

use cuzk_bin::input::values::{self, Commitment};
use cuzk_fuzz::{Edit, edited};

const VALID: [&str; 7] = [
    r#"{"SectorNum":1,"Miner":"f01001","Phase1Out":"e30="}"#,
    r#"{"id":1,"task":{"c1out":{},"sector_id":1,"miner_id":1000}}"#,
    r#"{"SectorID":{"Miner":1000,"Number":1},"PoRep":{}}"#,
    r#"["AAAA", "AQID"]"#,
    "d:baga6ea4seaqao7s73y24kcutaosvacpdjgfe5pw76ooefnyqw4ynr3d2y6x2mpq",
    "proof: 00010203040506070809101112131415161718192021222324252627282930ff",
    "\n\x01i\x10\x03\x5a\x01a",
];

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Edit>)| {
    let bytes = edited(VALID[usize::from(input.0) % VALID.len()].as_bytes(), &input.1);
    let text = String::from_utf8_lossy(&bytes);
    drop((values::miner(&text), values::proof(&bytes), Commitment::Data.parse(&text)));
    assert!(values::randomness(&text).map_or(true, |value| value[31] < 0x40));
    drop((cuzk_bin::proto::read_request(bytes.clone()), cuzk_bin::input::parse(bytes.into())));
});
