//! Splitting a long text into pieces that a model can read.

use std::{collections::VecDeque, ops::Range};

use data::{Result, error::usage, interrupt};
use hub::{Checkpoint, Message};

/// How many of `limit` positions are left for a text, beside the tokens that frame it or a chat template's words.
pub(super) fn room(checkpoint: &Checkpoint, limit: usize) -> Result<usize> {
    /// A template's words may be cut into other tokens where they touch the text.
    const SLACK: usize = 2;
    let tokenizer = &checkpoint.tokenizer;
    let frame = match checkpoint.chat {
        true => tokenizer.encode(&tokenizer.chat_text(&[Message::user("")], true)?, false)?.len() + SLACK,
        false => tokenizer.encode("", true)?.len(),
    };
    Ok(limit.saturating_sub(frame + usize::from(checkpoint.start_token.is_some())))
}

/// Ranges of bytes that cover the text, each of at most `limit` tokens with those that frame it. A piece ends between
/// words if a space stands in its second half.
pub fn split_text<'a>(
    checkpoint: &'a Checkpoint,
    text: &'a str,
    limit: usize,
) -> impl Iterator<Item = Result<Range<usize>>> + 'a {
    let (mut ready, mut start) = (VecDeque::new(), 0);
    std::iter::from_fn(move || {
        while ready.is_empty() && start < text.len() {
            let end = text.floor_char_boundary(start + window(limit));
            let found = interrupt::check().and_then(|()| split_window(checkpoint, &text[start..end], limit));
            let offset = std::mem::replace(&mut start, text.len());
            let Ok(pieces) = found else { return found.err().map(Err) };
            ready.extend(pieces.into_iter().map(|piece| offset + piece.start..offset + piece.end));
            // The last piece of a window may go on in the next.
            let unfinished = (end < text.len() && ready.len() > 1).then(|| ready.pop_back()).flatten();
            start = unfinished.map_or(end, |piece| piece.start);
        }
        ready.pop_front().map(Ok)
    })
}

/// The bytes of a long text that are tokenised at once. No text of `limit` tokens is this long.
pub(super) fn window(limit: usize) -> usize {
    (128_usize << 10).max(limit.saturating_mul(64))
}

fn split_window(checkpoint: &Checkpoint, text: &str, limit: usize) -> Result<Vec<Range<usize>>> {
    let (tokenizer, room) = (&checkpoint.tokenizer, room(checkpoint, limit)?);
    let starts = Vec::from_iter(tokenizer.encode(text, false)?.get_offsets().iter().map(|&(start, _)| start));
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < text.len() && !starts.is_empty() {
        let first = starts.partition_point(|&token| token < start);
        let end_after = |count: usize| {
            let Some(&end) = starts.get(first + count) else { return Some(text.len()) };
            let end = text.floor_char_boundary(end);
            let half = text.floor_char_boundary(start.midpoint(end));
            let space = text[half..text.ceil_char_boundary(end + 1)].rfind(char::is_whitespace);
            space.map(|space| half + space).filter(|&space| space > start).or((end > start).then_some(end))
        };
        // Alone, a piece may have more tokens than it had within the line.
        let fits = |&end: &usize| {
            tokenizer.encode(text[start..end].trim(), false).is_ok_and(|piece| piece.len() <= room)
        };
        let end = (1..=room).rev().filter_map(end_after).find(fits).ok_or_else(|| {
            usage!("the text cannot be split into pieces of {limit} tokens; give the model more positions")
        })?;
        pieces.push(start..end);
        start = end;
    }
    Ok(pieces)
}
