//! Neurons as nodes. The few with the largest attribution are split from their blocks, and each block's node keeps
//! the rest, so that the graph stays small and still adds up to the model. Shapes are as in [`super::batch`].

use tch::{Kind, Tensor};

use super::{
    batch::{Batch, needed_sites},
    graph::{Graph, Node},
    scores::pass_between,
};
use crate::causal::Experiment;
use data::{Result, error::require};
use model::{Backward, Detail, FeedForward, Model, Site};

/// The edges between neurons grow with the square of their number.
pub(super) const MAX_NEURONS: usize = 1000;

/// Some neurons of one block.
pub(super) struct Split {
    indices: Tensor,
    /// What each writes, `[neuron, D]`, before any norm on the block's output.
    pub directions: Tensor,
}

impl Split {
    pub fn new(model: &Model, neurons: &[Node]) -> Result<Self> {
        let indices = Vec::from_iter(neurons.iter().map(|neuron| neuron.head as i64 - 1));
        let directions = neurons.iter().map(|neuron| neuron.unit().unnormed_directions(model));
        Ok(Self {
            indices: Tensor::f_from_slice(&indices)?.f_to_device(model.device())?,
            directions: Tensor::f_cat(&directions.collect::<Result<Vec<_>>>()?, 0)?,
        })
    }

    /// What each of these neurons adds to the stream, `[C, B, N, neuron, D]`, from the block's hidden layer.
    pub fn each(&self, hidden: &Tensor) -> Result<Tensor> {
        Ok(hidden.f_index_select(3, &self.indices)?.f_unsqueeze(4)?.f_mul(&self.directions)?)
    }

    /// The block's output without these neurons.
    pub fn rest(&self, output: &Tensor, hidden: &Tensor) -> Result<Tensor> {
        Ok(output.f_sub(&hidden.f_index_select(3, &self.indices)?.f_matmul(&self.directions)?)?)
    }
}

/// A block whose hidden layer has only the neuron of this index.
pub(super) fn one_neuron(block: &FeedForward, index: i64) -> Result<FeedForward> {
    let gate = block.gate.as_ref().map(|gate| gate.outputs(index, 1)).transpose()?;
    Ok(FeedForward { gate, up: block.up.outputs(index, 1)?, ..block.clone() })
}

impl Experiment<'_> {
    /// The neurons whose change between the runs does most to the objective by RelP's estimate, in the model's order.
    pub(super) fn strongest_neurons(&self, graph: &Graph, count: usize) -> Result<Vec<Node>> {
        let (model, width) = (self.model, self.model.neurons());
        if count == 0 {
            return Ok(Vec::new());
        }
        let all = model.layers() * width;
        require!(count <= all, "the model has {all} neurons, so {count} cannot be nodes; take fewer");
        let hidden = Vec::from_iter((1..=model.layers()).map(|layer| Site::Detail(layer, Detail::Neurons)));
        let mut totals = Tensor::f_zeros([all as i64], (Kind::Double, model.device()))?;
        let sites = [needed_sites(model, graph), hidden.clone()].concat();
        for chunk in self.chunks(&sites, self.scoring_tokens(graph)? / 2) {
            let (_, chunk) = chunk?;
            let batch = Batch::new(model, graph, &chunk, self.objective)?;
            let differences =
                hidden.iter().map(|&site| batch.difference(&chunk, site)).collect::<Result<Vec<_>>>()?;
            drop(chunk);
            let (pass, objective) = pass_between(&batch, &[0.5], Backward::Relevance)?;
            let gradients = Tensor::f_run_backward(&[objective], &pass.hidden, false, false)?;
            let product = |(difference, gradient): (&Tensor, Tensor)| {
                let products = difference.f_mul(&gradient)?;
                Ok(products.f_flatten(0, 2)?.f_sum_dim_intlist(0, false, Kind::Double)?)
            };
            let products = differences.iter().zip(gradients).map(product).collect::<Result<Vec<_>>>()?;
            totals = totals.f_add(&Tensor::f_cat(&products, 0)?)?;
        }
        let order = totals.f_abs()?.f_argsort_stable(true, 0, true)?.f_narrow(0, 0, count as i64)?;
        let node = |index: usize| Node::own(2 * (index / width + 1), index % width + 1);
        let indices = Vec::<i64>::try_from(order.f_sort(0, false)?.0)?;
        Ok(indices.into_iter().map(|index| node(index as usize)).collect())
    }
}
