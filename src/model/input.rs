//! A batch as tensors.

use tch::Tensor;

/// What [`Encoder`](super::Encoder) reads.
#[derive(Debug)]
pub struct Input {
    pub(crate) tokens: Tensor,
    pub(crate) readout: Option<Tensor>,
    pub(crate) mask: Option<Tensor>,
}

impl Input {
    /// Token ids, `[input, position, slot]`; a position's slots are summed. Every position is classified.
    pub fn new(tokens: Tensor) -> Self {
        Self { tokens, readout: None, mask: None }
    }

    /// Classifies only the positions with these indices, `[input, read-out]`.
    #[must_use]
    pub fn with_readout(self, readout: Tensor) -> Self {
        Self { readout: Some(readout), ..self }
    }

    /// Hides the positions at which `mask`, `[input, position]`, is 0 from attention.
    #[must_use]
    pub fn with_mask(self, mask: Tensor) -> Self {
        Self { mask: Some(mask), ..self }
    }
}
