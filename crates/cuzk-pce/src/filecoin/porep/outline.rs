//! Cuts the large objects out of a JSON text, so that they can be parsed in parallel.
//!
//! A PoRep's JSON is almost all digits and commas. Searching it for braces and quotes alone is
//! many times faster than having serde skip over it.

use std::borrow::Cow;

use memchr::{memchr2, memchr3};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// No cut is made past an object nested deeper than this.
const MAX_DEPTH: usize = 32;

/// A JSON text in which each object at one depth is replaced by its number.
pub struct Outline<'a> {
    json: &'a [u8],
    text: Cow<'a, [u8]>,
    objects: Vec<&'a [u8]>,
}

impl<'a> Outline<'a> {
    /// Cuts out the first `limit` objects that lie inside exactly `depth` others.
    pub fn new(json: &'a [u8], depth: usize, limit: usize) -> Self {
        let (mut text, mut objects) = (Vec::new(), Vec::new());
        let (mut at, mut open, mut start, mut copied) = (0, 0usize, 0, 0);
        while objects.len() < limit
            && open <= MAX_DEPTH
            && let Some(found) = memchr3(b'{', b'}', b'"', &json[at..])
        {
            at += found + 1;
            match json[at - 1] {
                b'"' => at = string_end(json, at),
                b'{' => {
                    if open == depth {
                        start = at - 1;
                    }
                    open += 1;
                }
                _ => {
                    if open == depth + 1 {
                        text.extend(&json[copied..start]);
                        text.extend(format!(" {} ", objects.len()).bytes());
                        objects.push(&json[start..at]);
                        copied = at;
                    }
                    open = open.saturating_sub(1);
                }
            }
        }
        let text = if copied == 0 { json.into() } else { [&text, &json[copied..]].concat().into() };
        Self { json, text, objects }
    }

    /// Parses what is left. A syntax error is reported at its place in the whole text.
    pub fn parse<'de, T: Deserialize<'de>>(&'de self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.text)
            .map_err(|error| serde_json::from_slice::<IgnoredAny>(self.json).err().unwrap_or(error))
    }

    /// The text of the object that `number` replaced.
    pub fn object(&self, number: usize) -> Option<&'a [u8]> {
        self.objects.get(number).copied()
    }
}

/// The position after the quote that closes the string whose contents start at `at`.
fn string_end(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if json[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn braces_and_quotes_in_strings_are_text() {
        let json = br#"{"a{":[{"b":"}\"{"},{"c":{"\\":{}}},{}],"d":"}"}"#;
        let outline = Outline::new(json, 1, 2);
        assert_eq!(outline.parse::<Value>().unwrap(), json!({"a{": [0, 1, {}], "d": "}"}));
        assert_eq!(outline.objects, [&br#"{"b":"}\"{"}"#[..], br#"{"c":{"\\":{}}}"#]);
        for end in 0..json.len() {
            assert!(Outline::new(&json[..end], 1, 2).parse::<Value>().unwrap_err().is_eof());
        }
    }
}
