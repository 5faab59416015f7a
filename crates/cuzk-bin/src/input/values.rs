//! Single values, in each spelling that Filecoin's tools print.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cid::Cid;
use serde::Deserialize;

/// A field element or a hash, as a request holds it.
pub type Element = [u8; 32];

/// A miner's actor id, from `1000`, `f01000` or `t01000`.
pub fn miner(text: &str) -> Result<u64> {
    let text = text.trim();
    let number = text.strip_prefix("f0").or_else(|| text.strip_prefix("t0")).unwrap_or(text);
    number.parse().ok().context("expected a number such as 1000, or an address such as f01000")
}

/// The miner whose actor id a prover id holds, as unsigned LEB128 padded with zeros.
pub(super) fn miner_of_prover(prover_id: &Element) -> Result<u64> {
    match unsigned_varint::decode::u64(prover_id) {
        Ok((miner, padding)) if padding.iter().all(|&byte| byte == 0) => Ok(miner),
        _ => bail!("prover_id is not a miner's actor id"),
    }
}

/// Bytes in hex or base64. Text that could be either is hex.
fn bytes(text: &str) -> Option<Vec<u8>> {
    let text: String = text.trim().trim_matches('"').split_whitespace().collect();
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(&text);
    match digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        true => hex::decode(digits).ok(),
        false => BASE64_STANDARD.decode(&text).ok(),
    }
}

fn element(text: &str) -> Option<Element> {
    bytes(text)?.try_into().ok()
}

/// A PoSt's randomness, in hex or base64. Its two highest bits are cleared, as Lotus clears them,
/// so that the chain's own value is a field element.
pub fn randomness(text: &str) -> Result<Element> {
    let mut value = element(text).context("expected 32 bytes, as 64 hex digits or in base64")?;
    value[31] &= 0x3f;
    Ok(value)
}

/// What a commitment is to. Each sort has its own CIDs.
#[derive(Clone, Copy, Debug)]
pub enum Commitment {
    /// comm_r.
    Replica,
    /// comm_d.
    Data,
}

impl Commitment {
    /// The multicodec table's numbers for the CID's codec and its hash.
    fn codes(self) -> (u64, u64) {
        match self {
            Self::Replica => (0xf102, 0xb401),
            Self::Data => (0xf101, 0x1012),
        }
    }

    /// Reads a CID, hex or base64.
    pub fn parse(self, text: &str) -> Result<Element> {
        // `lotus-bench` prints `d:CID r:CID`.
        let text = text.trim().trim_start_matches("r:").trim_start_matches("d:");
        if let Some(value) = element(text) {
            return Ok(value);
        }
        let expected = match self {
            Self::Replica => "expected a replica's commitment, whose CID starts with bagboea4b5abc",
            Self::Data => "expected a data commitment, whose CID starts with baga6ea4seaq",
        };
        let Ok(cid) = Cid::try_from(text.trim_matches('"')) else {
            bail!("{expected}; or 32 bytes, as 64 hex digits or in base64");
        };
        ensure!((cid.codec(), cid.hash().code()) == self.codes(), "{expected}");
        cid.hash().digest().try_into().context(expected)
    }
}

/// A proof's raw bytes; or hex or base64, alone or as `cuzk prove` and `lotus-bench` print them.
pub fn proof(contents: &[u8]) -> Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Printed {
        proof: String,
    }

    // Compressed points are never valid UTF-8 for long.
    let Ok(text) = str::from_utf8(super::without_mark(contents)?) else {
        return Ok(contents.to_vec());
    };
    let labelled = |line: &str| match line.trim().split_once(':')? {
        ("proof" | "p", value) => Some(value.to_owned()),
        _ => serde_json::from_str::<Printed>(line).ok().map(|printed| printed.proof),
    };
    let found: Vec<_> = text.lines().filter_map(labelled).collect();
    ensure!(found.len() <= 1, "it holds {} proofs; expected one", found.len());
    bytes(found.first().map_or(text, String::as_str))
        .context("expected a proof as raw bytes, in hex or in base64")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The commitment to a 2 KiB sector of zeros.
    const EMPTY: (&str, &str) = (
        "baga6ea4seaqpy7usqklokfx2vxuynmupslkeutzexe2uqurdg5vhtebhxqmpqmy",
        "fc7e928296e516faade986b28f92d44a4f24b935485223376a799027bc18f833",
    );

    #[test]
    fn a_commitment_is_the_same_in_every_spelling() {
        let (cid, digits) = EMPTY;
        let value = hex::decode(digits).unwrap();
        let base64 = BASE64_STANDARD.encode(&value);
        let upper = format!("0X{}", digits.to_uppercase());
        for text in [cid, &format!("d:{cid}"), &format!(" \"{cid}\"\r"), digits, &upper, &base64] {
            assert_eq!(Commitment::Data.parse(text).unwrap()[..], value, "{text}");
        }
        let swapped = Commitment::Replica.parse(cid).unwrap_err();
        assert!(swapped.to_string().contains("a replica's commitment"));
        assert!(Commitment::Data.parse(&digits[1..]).is_err());
        assert!(Commitment::Data.parse(&cid[..60]).is_err());
    }

    #[test]
    fn randomness_is_masked_as_lotus_masks_it() {
        let mut masked = [0xff; 32];
        masked[31] = 0x3f;
        for text in [hex::encode([0xff; 32]), BASE64_STANDARD.encode([0xff; 32])] {
            assert_eq!(randomness(&text).unwrap(), masked);
        }
        // These digits are also the base64 of 32 bytes, but for its padding.
        assert!(randomness(&"0".repeat(43)).is_err());
    }

    #[test]
    fn a_proof_is_read_as_each_tool_prints_it() {
        let raw: Vec<u8> = (0..192).map(|index| 0x80 ^ index).collect();
        let (digits, base64) = (hex::encode(&raw), BASE64_STANDARD.encode(&raw));
        let printed = format!("c1.json: proved and verified in 5.70 s\r\nproof: {digits}\r\n");
        let texts = [
            format!("{digits}\n"),
            format!("\u{feff}{}\n{}\n", &base64[..76], &base64[76..]),
            format!("p: {base64}\n"),
            format!(r#"{{"file":"c1.json","proof":"{digits}"}}"#),
            printed.clone(),
        ];
        assert_eq!(proof(&raw).unwrap(), raw);
        texts.iter().for_each(|text| assert_eq!(proof(text.as_bytes()).unwrap(), raw, "{text}"));
        assert!(proof(printed.repeat(2).as_bytes()).unwrap_err().to_string().contains("2 proofs"));
    }

    #[test]
    fn a_prover_id_holds_a_miner_and_nothing_else() {
        let mut id = [0; 32];
        id[..2].copy_from_slice(&[0xe8, 0x07]);
        assert_eq!(miner_of_prover(&id).unwrap(), 1000);
        id[31] = 1;
        assert!(miner_of_prover(&id).is_err());
    }
}
