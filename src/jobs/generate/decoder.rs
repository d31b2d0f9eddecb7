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
        let context = Vec::from_iter(prompt.last().copied());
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
