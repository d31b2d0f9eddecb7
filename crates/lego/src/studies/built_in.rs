//! The project's own studies, so that an installed program can run them in any folder.

macro_rules! studies {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../../../../analyses/", $name, "/study.toml")))),+]
    };
}

/// Each study's name and the text of its `study.toml`.
pub(super) const STUDIES: &[(&str, &str)] = studies![
    "circuits",
    "composition",
    "composition-follow-up",
    "d4",
    "deep",
    "deep-follow-up",
    "generative",
    "league",
    "looped",
    "looped-seeds",
    "mechanism",
    "minimal",
    "minimal-follow-up",
    "optimizers",
    "precision",
    "readings",
    "replay",
    "scale",
    "shallow",
    "sharing",
    "sweep",
    "tokens",
    "tuning",
    "two-layers",
    "unaided",
    "variants",
    "weights"
];
