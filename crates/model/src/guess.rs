//! Guessing a text's next tokens from its own repetitions: prompt-lookup decoding.
//!
//! Reading the weights takes most of a pass, so a pass over one token checks a few guessed ones at little cost. A guess
//! is used only if the model then chooses that very token, so the text is the same as without guesses.

/// A shorter repetition predicts too little to repay the wider pass.
const LEAST_MATCH: usize = 2;
/// With the token that is read anyway, these guesses make passes of 4 and 8 rows.
const FEW: usize = 3;
const MANY: usize = 7;

/// The tokens that followed the longest earlier occurrence of the text's ending; of several, the latest.
pub(super) fn guess(text: &[u32]) -> Vec<u32> {
    let matching = |end: usize| {
        let backwards = text[..end].iter().rev().zip(text.iter().rev());
        backwards.take(MANY).take_while(|(earlier, last)| earlier == last).count()
    };
    match (1..text.len()).map(|end| (matching(end), end)).max() {
        Some((length, end)) if length >= LEAST_MATCH => {
            text[end..].iter().copied().cycle().take(if length > FEW { MANY } else { FEW }).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn only_a_repetition_is_guessed_to_go_on() {
    assert_eq!(guess(&[1, 2, 3, 4, 5, 9, 2, 8, 1, 2]), [3, 4, 5]);
    assert_eq!(guess(&[1, 2, 1, 2, 1, 2]), [1, 2, 1, 2, 1, 2, 1]);
    assert!(guess(&[1, 2, 3, 2]).is_empty() && guess(&[]).is_empty());
}
