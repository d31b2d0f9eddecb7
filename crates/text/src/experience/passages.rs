//! Splitting a line of plain text into pieces that a model can read.

use std::ops::Range;

use data::{Result, error::usage};
use hub::Checkpoint;

/// Ranges of bytes that cover the text, each of at most `limit` tokens with those that frame it. A piece ends between
/// words if a space stands in its second half.
pub(super) fn split(checkpoint: &Checkpoint, text: &str, limit: usize) -> Result<Vec<Range<usize>>> {
    let tokenizer = &checkpoint.tokenizer;
    let start_token = usize::from(checkpoint.start_token.is_some());
    let room = limit.saturating_sub(tokenizer.encode("", true)?.len() + start_token);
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
