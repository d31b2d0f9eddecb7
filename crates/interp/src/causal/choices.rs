//! The kinds of intervention.

use data::names::named_enum;

named_enum! {
    /// Whether the clean run's activation is patched into the corrupted run, or the reverse.
    pub enum Direction as "direction" {
        /// The clean run's activation is patched into the corrupted run.
        Denoise = "denoise",
        /// The corrupted run's activation is patched into the clean run.
        Noise = "noise",
    }
}

named_enum! {
    /// Whether a patch's effect is measured exactly, or estimated from the gradient.
    pub enum Method as "method" {
        /// By running the patched model.
        Exact = "exact",
        /// From one backward pass: the change in the activation, times the gradient there under RelP's rules. The
        /// rows with the highest and the lowest estimates are then measured exactly.
        Attribution = "attribution",
        /// Both ways, to see the estimate's error.
        Both = "both",
    }
}

named_enum! {
    /// What takes the place of an ablated value.
    pub enum Ablation as "ablation" {
        Zero = "zero",
        /// The mean: over 512 other chains at the same clause and role, or over all prompts at the same position.
        Mean = "mean",
        /// The value on an unrelated chain, or on the pair's corrupted prompt.
        Resample = "resample",
    }
}

named_enum! {
    /// What a sweep takes one at a time, in each layer.
    pub enum Unit as "unit" {
        /// The whole site.
        Layer = "layer",
        Head = "head",
        Position = "position",
        /// Each named span of tokens.
        Span = "span",
        /// Each token alone. A row is the mean over the tokens that have one place in or around a span, as in causal
        /// tracing.
        Token = "token",
        /// Each neuron of the feed-forward block.
        Neuron = "neuron",
        /// Each feature of a dictionary, and the remainder that its features leave unexplained.
        Feature = "feature",
    }
}
