//! Taking the information out of attention edges, while leaving the edges there.
//!
//! A five-token model parks spare attention on other clauses. Removing those edges moves that attention, and breaks a
//! model that never read them. So here they lead to a chain that looks alike but has values of its own.

use tch::Tensor;

use super::{
    AblationRow, By, EdgeRule, Selection,
    ablate::{condition_rows, scores},
    edges::Conditions,
};
use crate::inspect::Subject;
use data::Result;
use model::{Hook, Mode, NoHook, Part, Recorder, Site};

/// Along the masked edges, each query meets the keys and values that were recorded from other chains.
struct Redirect<'a> {
    /// `[input, head, query, key]`.
    edges: &'a Tensor,
    /// The `scores` site of each layer in which edges are redirected.
    sites: &'a [Site],
    other: &'a Recorder,
    /// The tensors of this pass so far.
    own: Recorder,
}

impl Hook for Redirect<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        if !self.sites.contains(&Site::Layer(site.layer(), Part::Scores)) {
            return Ok(tensor);
        }
        let [own, other] =
            [&self.own, self.other].map(|pass| move |part| pass.get(Site::Layer(site.layer(), part)));
        match site {
            Site::Layer(_, Part::Scores) => {
                let queries = own(Part::Queries)?;
                let scale = (queries.size4()?.3 as f64).powf(-0.5);
                let redirected =
                    queries.f_matmul(&other(Part::Keys)?.f_transpose(2, 3)?)?.f_mul_scalar(scale)?;
                Ok(redirected.f_where_self(self.edges, &tensor)?)
            }
            Site::Layer(_, Part::HeadOutputs) => {
                let change = other(Part::Values)?.f_sub(&own(Part::Values)?)?;
                Ok(tensor.f_add(&own(Part::Pattern)?.f_mul(self.edges)?.f_matmul(&change)?)?)
            }
            _ => self.own.visit(site, tensor),
        }
    }

    fn wants(&self, site: Site) -> bool {
        matches!(site, Site::Layer(_, Part::Scores | Part::HeadOutputs)) || self.own.wants(site)
    }
}

/// Like [`cut_edges`](super::cut_edges), but an edge is redirected instead of removed. It leads to a chain with the
/// same letters and order, and another root and other relations.
pub fn resample_edges(
    subject: &Subject<'_>,
    rule: &EdgeRule,
    selection: &Selection,
    by: Option<By>,
    inputs: usize,
) -> Result<Vec<AblationRow>> {
    let (encoder, config, chains) = (subject.encoder(), subject.config(), subject.test_chains()?);
    let conditions = Conditions::new(subject, rule, selection, by)?;
    let recorder = |parts: &[Part]| {
        Recorder::new(&Vec::from_iter(
            parts.iter().flat_map(|&part| Site::in_every_layer(part, config.model.layers)),
        ))
    };
    let scores = scores(subject, inputs, |batch, input, first| {
        let others =
            Vec::from_iter((first..first + batch.inputs()).map(|index| chains.with_another_walk(index)));
        let mut other = recorder(&[Part::Keys, Part::Values]);
        drop(encoder.forward(
            &encoder.input(&config.vocabulary().encode(&others)?)?,
            Mode::Eval,
            &mut other,
        )?);
        let mut logits = vec![encoder.forward(input, Mode::Eval, &mut NoHook)?];
        for (sites, edges) in &conditions.masks(config, batch, first)? {
            let own = recorder(&[Part::Queries, Part::Values, Part::Pattern]);
            logits.push(encoder.forward(
                input,
                Mode::Eval,
                &mut Redirect { edges, sites, other: &other, own },
            )?);
        }
        Ok(logits)
    })?;
    Ok(condition_rows(conditions.labels(), scores))
}
