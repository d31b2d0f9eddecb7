//! A layer's feed-forward block for one span, forward and back.

use super::{
    activation::{activate, activate_only, multiply_by, open_gate, split_at_gate},
    linear::Onto,
    rows::{Rows, buffers},
    simd::Isa,
    sums::Sums,
    tile::Tile,
};

buffers! {
    /// What the feed-forward block keeps for the backward pass.
    FeedForward {
        pub input: Rows<S>,
        neurons: Rows<S>,
        /// The derivative of `neurons` by the non-linearity's input.
        slopes: Rows<S>,
        /// In a gated block, the derivative of `neurons` by the output of `up`.
        gates: Rows<S>,
    }
}

buffers! {
    /// Gradients that live only within one feed-forward block.
    NeuronSlopes {
        at_nonlinearity: Rows<S>,
        at_up: Rows<S>,
    }
}

impl<S: Isa> FeedForward<S> {
    /// Writes what the block adds to the stream, before dropout.
    pub fn forward(&mut self, simd: S, tile: &Tile<'_>, layer: usize, added: &mut Rows<S>) {
        let (model, (block, gate)) = (tile.model, tile.network().block(layer));
        let (nonlinearity, is_training) = (tile.network().layer.nonlinearity, tile.noise.is_some());
        model.map(gate.unwrap_or(block.up)).apply(simd, &self.input, &mut self.neurons);
        match is_training {
            true => activate(simd, nonlinearity, &mut self.neurons, &mut self.slopes),
            false => activate_only(simd, nonlinearity, &mut self.neurons),
        }
        if gate.is_some() {
            model.map(block.up).apply(simd, &self.input, &mut self.gates);
            match is_training {
                true => open_gate(simd, &mut self.neurons, &mut self.slopes, &mut self.gates),
                false => multiply_by(simd, &self.gates, &mut self.neurons),
            }
        }
        model.map(block.down).apply(simd, &self.neurons, added);
    }

    /// Carries the gradient at what the block adds back to its hidden layer, and adds to the weights' sums.
    pub fn back_to_neurons(
        &self,
        tile: &Tile<'_>,
        layer: usize,
        at_added: &Rows<S>,
        d: &mut NeuronSlopes<S>,
        sums: &mut Sums<S>,
    ) {
        let (simd, model, (block, gate)) = (sums.simd, tile.model, tile.network().block(layer));
        sums.linear_from_kept(model, &self.neurons, block.down, at_added);
        if gate.is_some() {
            model.map(block.down).back(simd, at_added, Onto::Zero, &mut d.at_nonlinearity);
            split_at_gate(simd, &self.slopes, &self.gates, &mut d.at_nonlinearity, &mut d.at_up);
        } else {
            model.map(block.down).back_times(simd, at_added, &self.slopes, &mut d.at_nonlinearity);
        }
        let maps = [(gate.unwrap_or(block.up), &d.at_nonlinearity), (block.up, &d.at_up)];
        sums.linear(model, &self.input, &maps[..1 + usize::from(gate.is_some())]);
    }
}

impl<S: Isa> NeuronSlopes<S> {
    /// Goes on from [`FeedForward::back_to_neurons`] to the block's input.
    pub fn back_to_input(
        &self,
        simd: S,
        tile: &Tile<'_>,
        layer: usize,
        onto: Onto<'_>,
        gradient: &mut Rows<S>,
    ) {
        let (model, (block, gate)) = (tile.model, tile.network().block(layer));
        model.map(gate.unwrap_or(block.up)).back(simd, &self.at_nonlinearity, onto, gradient);
        if gate.is_some() {
            model.map(block.up).back(simd, &self.at_up, Onto::Output, gradient);
        }
    }
}
