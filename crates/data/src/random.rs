//! Random streams keyed by (seed, purpose, index).
//!
//! Nothing draws from a shared generator, so resuming is exact and measuring changes no training.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// What a stream is for. The numbers are part of every run's results: add, never renumber.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Weights = 1,
    TrainingChain = 2,
    TestChain = 3,
    BatchOrder = 4,
    Dropout = 5,
    Partner = 6,
    RandomEdges = 7,
    Depth = 8,
    Replay = 9,
    Reservoir = 10,
    Representatives = 11,
    TextPair = 20,
    Resample = 21,
    RepeatedTokens = 22,
    CircuitSplit = 23,
    RandomCircuit = 24,
    Pruning = 25,
    Masks = 26,
    CkaSample = 27,
    ShuffledSpectrum = 60,
    ShuffledWeights = 65,
    Relearning = 66,
    ActivationSample = 89,
    DictionaryWeights = 109,
    DictionaryOrder = 110,
    Revival = 111,
    ProbeSplit = 105,
    ProbeControls = 106,
    AlignmentSearch = 107,
    ProbePartners = 108,
    NamedWeights = 30,
    LowRank = 31,
    Sampling = 40,
    SelfReplay = 41,
    TrainingMasks = 45,
    Holdout = 46,
    OperandOrder = 47,
    RepeatedSegment = 48,
    Birthplaces = 49,
    AskedVariable = 50,
    ExamplePair = 51,
    EmbeddingNoise = 77,
    RandomFeatures = 113,
}

/// The stream for one use; `index` tells uses of one purpose apart.
pub fn stream(seed: u64, purpose: Purpose, index: [u64; 2]) -> ChaCha8Rng {
    let words = [seed, purpose as u64, index[0], index[1]];
    ChaCha8Rng::from_seed(bytemuck::cast(words.map(u64::to_le_bytes)))
}

/// A hash that never changes between releases: SplitMix64's finaliser, folded over the words.
#[inline]
pub fn stable_hash(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |state, word| {
        let z = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    })
}
