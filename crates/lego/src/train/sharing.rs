//! How long two runs take the very same steps, so that those can be taken once for both.

use crate::config::Config;
use train::{
    Plan,
    config::{RunConfig, StrategyName},
};

/// A key that two runs share if they can differ only in their experiences, in each experience's epochs and learning
/// rate, and in replay. `None` under a strategy, whose memory may look ahead.
pub(super) fn sharing_key(config: &Config) -> Option<String> {
    let (mut rest, usual) = (config.clone(), Config::default());
    rest.task.story = usual.task.story;
    (rest.train.epochs, rest.train.lr, rest.train.replay) = (usual.train.epochs, usual.train.lr, 0.0);
    let first = (config.story().experiences[0].graph.fingerprint(), config.train.epochs.at(0));
    (config.strategy.name == StrategyName::None)
        .then(|| format!("{first:?} {}\n{}", config.train.lr.at(0), rest.departures()))
}

/// The steps, to the end of some experience, after which both runs have the same weights and optimiser.
pub(super) fn shared_steps(one: &Config, other: &Config) -> u64 {
    if sharing_key(one).is_none_or(|key| Some(key) != sharing_key(other)) {
        return 0;
    }
    let [ours, theirs] = [one, other].map(|config| {
        let (plan, train) = (Plan::new(config), &config.train);
        let experiences = config.story().experiences.into_iter().enumerate();
        Vec::from_iter(experiences.map(|(index, experience)| {
            let replay = if index == 0 { 0.0 } else { train.replay };
            (plan.end_of(index), experience.graph, train.lr.at(index), replay)
        }))
    });
    ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).last().map_or(0, |(ours, _)| ours.0)
}

#[test]
fn runs_share_the_experiences_before_their_first_difference() {
    use crate::config::ConfigBuilder;
    let config = |settings: &str| {
        settings.split(' ').try_fold(ConfigBuilder::new(), ConfigBuilder::set).unwrap().build().unwrap()
    };
    for (settings, steps) in [
        ("seed=1", 7500),
        ("train.lr=[3e-4,3e-4,1e-4]", 5000),
        ("train.epochs=[100,100,7]", 5000),
        ("train.epochs=[100,7]", 2500),
        ("train.replay=0.01", 2500),
        ("task.story=incremental", 2500),
        ("task.story=full train.epochs=50", 0),
        ("train.epochs=[99,100]", 0),
        ("train.lr=[1e-4,3e-4]", 0),
        ("strategy.name=joint", 0),
        ("model.dropout=0.1", 0),
        ("seed=2", 0),
    ] {
        assert_eq!(shared_steps(&Config::default(), &config(settings)), steps, "{settings}");
    }
}
