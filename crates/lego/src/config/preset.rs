//! Starting points for a config.

use toml::{Table, Value, toml};

use data::names::named_enum;
use model::Arch;
use train::config::StrategyConfig;

named_enum! {
    /// A whole set of defaults.
    pub enum Preset as "preset" {
        /// A narrow model with one position a clause; learns in well under a minute.
        Compact = "compact",
        /// A narrow model on the paper's five tokens a clause, with aids.
        Tokens = "tokens",
        /// The paper's sizes and schedule; meant for a GPU.
        Paper = "paper",
        /// A narrow ALBERT on one experience, trained so that more passes solve longer chains.
        Looped = "looped",
        /// `compact` with a dropout of 0.1, and trained for longer. The paper's claims are judged on it.
        Narrow = "narrow",
        /// A narrow model on the paper's five tokens a clause, from a structured start and with late dropout.
        Structured = "structured",
    }
}

/// The `compact` preset, which lists every key. A 0 for `variables`, `feed_forward` or `init_std` is worked out from
/// the other settings, and each strategy has its own `weight`.
pub(super) fn compact() -> Table {
    let mut keys = toml! {
        preset = "compact"
        seed = 1

        [task]
        group = "D3"
        story = "flipflop"
        encoding = "compact"
        length = 6
        train_length = 6
        supervised = 4
        variables = 0
        train_chains = 60000
        test_chains = 500

        [model]
        arch = "albert"
        layers = 6
        groups = 1
        group_blocks = 1
        heads = 1
        width = 64
        feed_forward = 0
        embedding_width = 0
        activation = "gelu"
        dropout = 0.0
        attention_dropout = 0.0
        classifier_dropout = 0.0
        init_std = 0.0
        norm_eps = 1e-12
        pre_norm = false
        injection = false
        causal = false
        stream_noise = 0.0
        score_noise = 0.0

        [train]
        epochs = 100
        epoch_steps = 25
        batch = 64
        optimizer = "adam"
        lr = 3e-4
        warmup_steps = 100
        schedule = "constant"
        cosine_epochs = 200
        clip = 1.0
        weight_decay = 0.0
        betas = [0.9, 0.999]
        replay = 0.0
        extra_layers = 0
        decoy_layers = 0

        [strategy]

        [init]
        run = ""
        step = 0
        sha256 = ""

        [aids]
        warm_start_steps = 0
        curriculum = false
        structured_start = false
        dropout_after_steps = 0

        [record]
        inputs = 100
        capture = true
        every = 0
        mastery = true

        [compute]
        engine = "auto"
        device = "cpu"
        precision = "f32"
        threads = 1
    };
    keys["strategy"] = Value::try_from(StrategyConfig::default()).expect("TOML holds names and numbers");
    keys
}

impl Preset {
    /// What this preset changes in [`compact`].
    pub(super) fn changes(self, arch: Arch) -> Table {
        let embedding_width = if arch == Arch::Albert { 128 } else { 0 };
        match self {
            Self::Compact => Table::new(),
            Self::Tokens => toml! {
                task = { encoding = "tokens" }
                train = { epochs = [120, 30], epoch_steps = 50, lr = [7e-4, 3e-4] }
                aids = { warm_start_steps = 400, curriculum = true }
                record = { inputs = 50 }
            },
            Self::Looped => toml! {
                task = { story = [{ elements = ["spin", "mirror"], relations = ["val", "reflect"] }] }
                model = { layers = 4, injection = true, score_noise = 2.0, init_std = 0.12 }
                train = { epochs = 60, epoch_steps = 100, lr = 1e-3, schedule = "cosine", cosine_epochs = 60, weight_decay = 0.3, extra_layers = 2, decoy_layers = 4 }
                record = { capture = false, mastery = false }
            },
            Self::Narrow => toml! {
                task = { test_chains = 200 }
                model = { dropout = 0.1, attention_dropout = 0.1, classifier_dropout = 0.1 }
                train = { epoch_steps = 50, lr = 6e-4 }
                record = { inputs = 50 }
            },
            Self::Structured => toml! {
                task = { encoding = "tokens", train_chains = 1000000, test_chains = 200 }
                model = { heads = 2, dropout = 0.1, attention_dropout = 0.1, classifier_dropout = 0.1 }
                train = { epochs = [50, 24], epoch_steps = 100, lr = 5e-4, warmup_steps = 200 }
                aids = { structured_start = true, dropout_after_steps = 3000 }
                record = { inputs = 50 }
            },
            // The shapes of bert-base-uncased and albert-base-v1.
            Self::Paper => toml! {
                [task]
                encoding = "tokens"
                test_chains = 6000

                [model]
                layers = 12
                heads = 12
                width = 768
                feed_forward = 3072
                embedding_width = embedding_width
                dropout = 0.1
                attention_dropout = 0.1
                classifier_dropout = 0.1

                [train]
                epoch_steps = 0
                batch = 500
                lr = 5e-5
                warmup_steps = 0
                schedule = "cosine"
                clip = 0.0

                [record]
                inputs = 50
                mastery = false

                [compute]
                threads = 0
            },
        }
    }
}
