//! Path patching: the effect of one component through one later input alone.
//!
//! A first pass has the sender's output patched and every other output held at its old value, while the norms act
//! on what they are given; that yields the receiver's new input. A second pass patches only that input.

use ndarray::Axis;
use tch::Tensor;

use super::{
    Components, Direction, Experiment, Findings, Place, Replace, Sweep, Unit,
    cached_pass::{Reach, needed_sites},
    plan::Plan,
    tokens::Target,
};
use data::{Result, error::require};
use model::{Part, Site, View};

const MAX_PATHS: usize = 20_000;

/// The inputs at which patched paths end: later heads' queries, keys or values, or the logits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receivers {
    Logits,
    /// The queries, keys or values of later heads: `by` each head alone, or by layer.
    Heads {
        input: Part,
        components: Components,
        by: Unit,
    },
}

impl<'a> Experiment<'a> {
    /// The outputs that a sweep's components add to the stream: attention, by head or as a whole, and unless
    /// heads are named the feed-forward blocks; with no layer named either, the embedding too.
    pub(super) fn senders(&self, sweep: &Sweep) -> Result<Vec<Plan<'a>>> {
        let Components { layers, heads } = &sweep.components;
        let kinds = [
            ("embedding", Unit::Layer, layers.is_empty() && heads.is_empty()),
            (Part::HeadOutputs.name(), sweep.by, true),
            (Part::FeedForwardOutput.name(), Unit::Layer, heads.is_empty()),
        ];
        kinds.into_iter().filter(|kind| kind.2).map(|(site, by, _)| self.plan(&sweep.at(site, by))).collect()
    }

    /// Patches the direct path from each of the sweep's components, at its tokens, to each receiver. The sweep's
    /// site plays no part. Effects are those of [`Experiment::patch`].
    pub fn patch_paths(
        &self,
        sweep: &Sweep,
        receivers: &Receivers,
        directions: &[Direction],
    ) -> Result<Findings> {
        require!(!directions.is_empty(), "there is no direction to patch in; choose denoise or noise");
        require!(
            matches!(sweep.by, Unit::Layer | Unit::Head),
            "paths are swept by layer or by head, not by {}",
            sweep.by
        );
        self.pairs.require_corruption("patching")?;
        let plans = self.senders(sweep)?;
        let ends = match receivers {
            Receivers::Logits => None,
            Receivers::Heads { input: part, components, by } => {
                require!(
                    matches!(part, Part::Queries | Part::Keys | Part::Values),
                    "a path ends in logits, queries, keys or values, not in {part}"
                );
                let ends =
                    Sweep { components: components.clone(), ..Sweep::new(Some(part.name()), Some(*by))? };
                Some((*part, self.plan(&ends)?))
            }
        };
        let senders = || plans.iter().flat_map(|plan| plan.sites().into_iter().map(move |site| (plan, site)));
        let later = |ends: &Plan<'_>, sender: Site| {
            Vec::from_iter(ends.sites().into_iter().filter(|end| end.layer() > sender.layer()))
        };
        let mut places = Vec::new();
        for (plan, site) in senders() {
            let receivers = ends.as_ref().map_or(vec![("logits".to_owned(), None)], |(part, ends)| {
                let heads = later(ends, site).into_iter().flat_map(|end| ends.places(&View::Site(end)));
                heads
                    .map(|head| (format!("{}.{}", head.name, &part.name()[..1]), Some(head.into())))
                    .collect()
            });
            for sender in plan.places(&View::Site(site)) {
                places.extend(receivers.iter().cloned().map(|(name, receiver_place)| Place {
                    receiver: Some(name),
                    receiver_place,
                    ..sender.clone()
                }));
            }
            require!(
                places.len() <= MAX_PATHS,
                "that is past the limit of {MAX_PATHS} paths; choose fewer layers or heads"
            );
        }
        require!(!places.is_empty(), "no chosen receiver lies in a later layer than a chosen sender");

        let patched = senders().map(|(_, site)| site).chain(ends.iter().flat_map(|(_, ends)| ends.sites()));
        let kept = needed_sites(self.model, &Vec::from_iter(patched), Reach::Direct);
        // A path to a head runs the layers after that head, a third of them on average. A path to the logits runs none.
        self.announce_passes(if ends.is_some() {
            (places.len() * directions.len()) as f64 / 3.0
        } else {
            0.0
        });
        let measured = self.measure(&kept, places.len() * directions.len(), |chunk, collector| {
            for (&direction, (plan, site)) in
                directions.iter().flat_map(|direction| senders().map(move |sender| (direction, sender)))
            {
                let ((run, objective), target) = (chunk.roles(direction), Target::from(direction));
                let (cells, values) =
                    (plan.cells(&View::Site(site), chunk, target)?, chunk.incoming(target.side, site)?);
                let Some((part, ends)) = &ends else {
                    collector.add(cells.count(), |done| {
                        run.patched((&cells, &[(site, values)]), Reach::Direct, objective, done)
                    })?;
                    continue;
                };
                let sites = later(ends, site);
                let layers = Vec::from_iter(sites.iter().map(|end| end.layer()));
                for cell in (0..cells.count()).filter(|_| !sites.is_empty()) {
                    let mask =
                        cells.masks(&Tensor::f_from_slice(&[cell])?.f_to_device(self.model.device())?, 1)?;
                    let patch = Replace::new().masked(site, mask, values.shallow_clone());
                    for (&end, arriving) in sites.iter().zip(run.direct_inputs(site, patch, &layers, *part)?)
                    {
                        let heads = ends.cells(&View::Site(end), chunk, target)?;
                        collector.add(heads.count(), |done| {
                            run.patched((&heads, &[(end, arriving)]), Reach::Total, objective, done)
                        })?;
                    }
                }
            }
            Ok(())
        })?;
        let mut results = Vec::new();
        for (&direction, values) in
            directions.iter().zip(measured.rows().axis_chunks_iter(Axis(0), places.len()))
        {
            results
                .extend(self.ranked(self.patching_effects(&measured, (&places, values), direction)?, true));
        }
        self.findings(&measured, results, Vec::new())
    }
}
