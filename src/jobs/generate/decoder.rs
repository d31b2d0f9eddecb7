//! From tokens to text, as the tokens come.

use hub::TextTokenizer;

/// Gives out only text that is final: never half a letter, and nothing that may turn out to begin a stop text.
pub(super) struct StreamDecoder<'a> {
    tokenizer: &'a TextTokenizer,
    stops: &'a [String],
    /// The tokens that were decoded last. They decide whether the next token begins with a space.
    context: Vec<u32>,
    undecoded: Vec<u32>,
    held: String,
}

impl<'a> StreamDecoder<'a> {
    pub fn new(tokenizer: &'a TextTokenizer, prompt: &[u32], stops: &'a [String]) -> Self {
        let context = whole_ending(prompt, |ids| tokenizer.decode(ids)).to_vec();
        Self { tokenizer, stops, context, undecoded: Vec::new(), held: String::new() }
    }

    /// Takes any further token. Returns the text that has become final, and whether a stop text follows that.
    pub fn push(&mut self, token: Option<u32>, is_last: bool) -> (String, bool) {
        self.undecoded.extend(token);
        let joined = self.tokenizer.decode(&[&self.context[..], &self.undecoded].concat());
        let new = match joined.strip_prefix(&self.tokenizer.decode(&self.context)) {
            Some(new) => new.to_owned(),
            None => self.tokenizer.decode(&self.undecoded),
        };
        if is_last || !new.ends_with(char::REPLACEMENT_CHARACTER) {
            self.held += &new;
            self.context = std::mem::take(&mut self.undecoded);
        }
        let (length, is_stopped) = final_length(&self.held, self.stops, is_last);
        (self.held.drain(..length).collect(), is_stopped)
    }
}

/// The fewest last tokens that hold whole letters, or else the last. SentencePiece's decoder turns a whole run of byte
/// tokens into replacement characters if it begins within a letter.
fn whole_ending(prompt: &[u32], decode: impl Fn(&[u32]) -> String) -> &[u32] {
    let start = |count: usize| prompt.len().saturating_sub(count);
    let is_whole = |count: &usize| !decode(&prompt[start(*count)..]).contains(char::REPLACEMENT_CHARACTER);
    &prompt[start((1..=4).find(is_whole).unwrap_or(1))..]
}

/// The bytes of `text` that lie before any stop text, and whether a whole stop text follows them.
fn final_length(text: &str, stops: &[String], is_last: bool) -> (usize, bool) {
    if let Some(start) = stops.iter().filter_map(|stop| text.find(stop)).min() {
        return (start, true);
    }
    let may_begin_stop =
        |&start: &usize| !is_last && stops.iter().any(|stop| stop.starts_with(&text[start..]));
    (text.char_indices().map(|(start, _)| start).find(may_begin_stop).unwrap_or(text.len()), false)
}

#[test]
fn what_may_begin_a_stop_text_is_held_back() {
    let stops = ["é\nQ:".to_owned(), "!".to_owned()];
    assert_eq!(final_length("café\n", &stops, false), (3, false));
    assert_eq!(final_length("café\n", &stops, true), (6, false));
    assert_eq!(final_length("café\nA", &stops, false), (7, false));
    assert_eq!(final_length("a!é\nQ:", &stops, false), (1, true));
}

#[test]
fn the_first_context_begins_with_a_whole_letter() {
    let decode = |ids: &[u32]| {
        let bytes = Vec::from_iter(ids.iter().map(|&id| id as u8));
        String::from_utf8_lossy(&bytes).into_owned()
    };
    assert_eq!(whole_ending(&[97, 0xe4, 0xb8, 0xad], decode), [0xe4, 0xb8, 0xad]);
    assert_eq!(whole_ending(&[97, 98], decode), [98]);
    assert_eq!(whole_ending(&[97, 0xe4], decode), [0xe4]);
}
