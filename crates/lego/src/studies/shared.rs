//! What studies of LEGO and studies of text do alike, since their runs have the same `[compute]` and `[strategy]`.

use data::{names::normal, toml_file::dotted};
use study::Hardware;
use toml::{Table, Value};
use train::{
    config::{ComputeConfig, DeviceName, Precision, StrategyName},
    engine::EngineInfo,
};

pub fn hardware(compute: &ComputeConfig) -> Hardware {
    let threads_are_fixed = compute.threads > 0;
    let threads = if threads_are_fixed { compute.threads } else { EngineInfo::resolve(compute).threads };
    Hardware { uses_gpu: compute.device == DeviceName::Cuda, threads, threads_are_fixed }
}

/// The section on each device and in each precision, its own first.
pub fn compute_variants(compute: &ComputeConfig) -> Vec<ComputeConfig> {
    let on = |device| {
        let precisions = [compute.precision, Precision::F32, Precision::Bf16];
        precisions.map(|precision| ComputeConfig { device, precision, ..compute.clone() })
    };
    [compute.device, DeviceName::Cpu, DeviceName::Cuda].into_iter().flat_map(on).collect()
}

/// The name of a strategy of the user's own, if the setting is `strategy.name = "python:NAME"`.
pub fn own_strategy_in<'a>(key: &str, value: &'a Value) -> Option<&'a str> {
    value.as_str().filter(|_| normal(key) == "strategy.name")?.strip_prefix("python:")
}

/// Some settings, with `strategy.name = "python:NAME"` spelled as a config has it.
pub fn with_own_strategy(mut settings: Table) -> Table {
    let own = dotted(settings.clone())
        .into_iter()
        .find_map(|(key, value)| Some((own_strategy_in(&key, &value)?.to_owned(), key)));
    if let Some((name, key)) = own {
        if let Some((section, inner)) = key.split_once('.').filter(|_| settings.remove(&key).is_none()) {
            settings[section].as_table_mut().map(|section| section.remove(inner));
        }
        settings.insert("strategy.name".to_owned(), StrategyName::Custom.name().into());
        settings.insert("strategy.custom".to_owned(), name.into());
    }
    settings
}
