//! Tokens as people read them.

use super::Checkpoint;

/// A letter has at most four bytes, but tokens may straddle several letters in a row.
const LONGEST_RUN: usize = 8;

/// The bytes that a token of a byte-level vocabulary stands for. There, each byte that does not print as itself is
/// spelled with the next unused letter from U+0100 on.
fn bytes_of(token: &str) -> Option<Vec<u8>> {
    let is_itself = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let byte = |letter: char| match u32::from(letter).checked_sub(0x100) {
        Some(index) => (0..=u8::MAX).filter(|byte| !is_itself(byte)).nth(index as usize),
        None => u8::try_from(letter).ok(),
    };
    token.chars().map(byte).collect()
}

impl Checkpoint {
    /// A token alone as text, with any leading space. Bytes that are no whole letter are written as in `<0xE7>`.
    pub fn text_of(&self, id: u32) -> String {
        // Many models have more rows than their tokenizer has tokens.
        let Some(token) = self.tokenizer.token(id) else { return format!("<{id}>") };
        let text = self.tokenizer.decode(&[id]);
        let Some(bytes) = bytes_of(&token).filter(|_| text.contains(char::REPLACEMENT_CHARACTER)) else {
            return text;
        };
        // SentencePiece spells its bytes in this way already, so they come back as they are.
        let spelled = |chunk: std::str::Utf8Chunk<'_>| {
            chunk.valid().to_owned()
                + &String::from_iter(chunk.invalid().iter().map(|byte| format!("<0x{byte:02X}>")))
        };
        bytes.utf8_chunks().map(spelled).collect()
    }

    /// Each token of a sequence as text. Tokens that share a letter's bytes are each given that letter, as in `猫 1/2`.
    pub fn readable(&self, ids: &[u32]) -> Vec<String> {
        let mut texts = Vec::new();
        while texts.len() < ids.len() {
            let rest = &ids[texts.len()..];
            let mut runs =
                (1..=LONGEST_RUN.min(rest.len())).map(|count| (count, self.tokenizer.decode(&rest[..count])));
            match runs.find(|(_, text)| !text.contains(char::REPLACEMENT_CHARACTER)).filter(|run| run.0 > 1) {
                Some((count, text)) => texts.extend((1..=count).map(|part| format!("{text} {part}/{count}"))),
                None => texts.push(self.text_of(rest[0])),
            }
        }
        texts
    }

    /// [`Self::readable`] for a figure, in which line ends and tokens of spaces alone must show.
    pub fn labels(&self, ids: &[u32]) -> Vec<String> {
        let visible =
            |label: String| match label.replace('\n', "\\n").replace('\t', "\\t").replace('\r', "\\r") {
                spaces if spaces.trim().is_empty() => "␣".repeat(spaces.chars().count().max(1)),
                label => label,
            };
        self.readable(ids).into_iter().map(visible).collect()
    }
}
