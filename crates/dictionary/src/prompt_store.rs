//! The training prompts, kept in a temporary file so that a corpus of any size takes little memory.

use std::{fs::File, os::unix::fs::FileExt};

use rand::seq::SliceRandom;

use data::{
    Error, Result,
    random::{Purpose, stable_hash, stream},
};
use model::Prompt;

/// Prompts are shuffled in blocks of at least this many tokens.
const BLOCK_TOKENS: usize = 512;

#[derive(Clone, Copy, Debug)]
struct Block {
    offset: u64,
    words: u32,
    tokens: u32,
}

#[derive(Debug)]
pub struct PromptStore {
    file: File,
    /// The tokens at the start of each prompt that do not count.
    skipped: usize,
    blocks: Vec<Block>,
    /// The block that is being filled. A prompt is its length, its number of rows, and those rows.
    open: Vec<u32>,
    open_tokens: usize,
    /// The tokens that count.
    pub tokens: usize,
    pub prompts: usize,
    /// The length of the longest prompt.
    pub longest: usize,
    /// A hash of all prompts in their order.
    pub(crate) digest: u64,
}

fn failed(source: std::io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::file(
        folder,
        format!("cannot hold the tokenized texts ({source}); set TMPDIR to a folder with room"),
    )
}

impl PromptStore {
    pub fn new(skipped: usize) -> Result<Self> {
        let (file, blocks, open) = (tempfile::tempfile().map_err(failed)?, Vec::new(), Vec::new());
        Ok(Self { file, skipped, blocks, open, open_tokens: 0, tokens: 0, prompts: 0, longest: 0, digest: 0 })
    }

    /// The number of a prompt's tokens that a dictionary is trained on.
    pub(crate) fn counted_tokens(&self, prompt: &Prompt) -> usize {
        prompt.tokens.len().saturating_sub(self.skipped)
    }

    /// A prompt without a token that counts is left out.
    pub fn add(&mut self, prompt: &Prompt) -> Result<()> {
        let (Prompt { tokens, types, positions, summed, .. }, counted) =
            (prompt, self.counted_tokens(prompt));
        if counted == 0 {
            return Ok(());
        }
        let is_plain = summed.is_empty()
            && types.iter().all(|&id| id == 0)
            && positions.iter().copied().eq(0..tokens.len());
        let start = self.open.len();
        self.open.extend([tokens.len() as u32, if is_plain { 1 } else { 3 + summed.len() as u32 }]);
        self.open.extend(tokens);
        if !is_plain {
            self.open.extend(positions.iter().map(|&position| position as u32));
            self.open.extend([types].into_iter().chain(summed).flatten());
        }
        self.digest =
            stable_hash([self.digest].into_iter().chain(self.open[start..].iter().map(|&word| word.into())));
        (self.tokens, self.open_tokens) = (self.tokens + counted, self.open_tokens + counted);
        (self.prompts, self.longest) = (self.prompts + 1, self.longest.max(tokens.len()));
        if self.open_tokens >= BLOCK_TOKENS {
            let offset = self.blocks.last().map_or(0, |last| last.offset + u64::from(last.words) * 4);
            self.file.write_all_at(bytemuck::cast_slice(&self.open), offset).map_err(failed)?;
            self.blocks.push(Block {
                offset,
                words: self.open.len() as u32,
                tokens: self.open_tokens as u32,
            });
            (self.open, self.open_tokens) = (Vec::new(), 0);
        }
        Ok(())
    }

    /// The prompts in an order that the seed decides, over and over. The list begins about `skipped` tokens in.
    pub(crate) fn shuffled(&self, seed: u64, skipped: usize) -> impl Iterator<Item = Result<Prompt>> {
        // `None` stands for the open block.
        let mut order =
            Vec::from_iter(self.blocks.iter().map(Some).chain((self.open_tokens > 0).then_some(None)));
        order.shuffle(&mut stream(seed, Purpose::DictionaryOrder, [0, 0]));
        let mut left = skipped % self.tokens.max(1);
        let is_skipped = |block: &&Option<&Block>| {
            let tokens = block.map_or(self.open_tokens, |block| block.tokens as usize);
            left.checked_sub(tokens).map(|rest| left = rest).is_some()
        };
        let first = order.iter().take_while(is_skipped).count();
        order.rotate_left(first);
        order.into_iter().cycle().flat_map(|block| match self.read(block) {
            Ok(prompts) => prompts.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    fn read(&self, block: Option<&Block>) -> Result<Vec<Prompt>> {
        let mut words = block.map_or_else(|| self.open.clone(), |block| vec![0; block.words as usize]);
        if let Some(block) = block {
            self.file.read_exact_at(bytemuck::cast_slice_mut(&mut words), block.offset).map_err(failed)?;
        }
        let (mut prompts, mut rest) = (Vec::new(), &words[..]);
        while let [length, rows, after @ ..] = rest {
            let own;
            (own, rest) = after.split_at((length * rows) as usize);
            let rows = Vec::from_iter(own.chunks(*length as usize).map(<[u32]>::to_vec));
            let mut prompt = Prompt::new(rows[0].clone());
            if let [_, positions, types, summed @ ..] = &rows[..] {
                prompt.positions = positions.iter().map(|&position| position as usize).collect();
                (prompt.types, prompt.summed) = (types.clone(), summed.to_vec());
            }
            prompts.push(prompt);
        }
        Ok(prompts)
    }
}

#[test]
fn every_prompt_comes_back_once_in_each_cycle() {
    let prompt = |number: u32| match number % 3 {
        0 => Prompt::new(vec![number; 2 + number as usize % 50]),
        1 => Prompt { types: vec![0, 1], positions: vec![2, 3], ..Prompt::new(vec![number, 7]) },
        _ => Prompt { summed: vec![vec![4, 5], vec![6, 8]], ..Prompt::new(vec![number, 9]) },
    };
    let (mut store, all) = (PromptStore::new(1).unwrap(), Vec::from_iter((0..400).map(prompt)));
    all.iter().chain([&Prompt::new(vec![1])]).for_each(|prompt| store.add(prompt).unwrap());
    let cycle = |skipped| Vec::from_iter(store.shuffled(1, skipped).take(400).map(Result::unwrap));
    assert!(cycle(0) != all && cycle(0) != cycle(2000) && cycle(0) == cycle(store.tokens));
    for mut found in [cycle(0), cycle(2000)] {
        found.sort_by_key(|prompt| prompt.tokens[0]);
        assert_eq!(found, all);
    }
}
