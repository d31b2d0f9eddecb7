//! What comes before the first layer, forward and back, and the buffers of what comes after the last.

use std::mem::swap;

use super::{
    dropout::add_noise,
    embedding::{look_up, look_up_back},
    linear::Onto,
    norm::{Normalised, normalise},
    rows::{Rows, buffers},
    simd::Isa,
    sums::Sums,
    tile::Tile,
};
use model::DropoutSite;

buffers! {
    /// All spans share these buffers. Only an encoder, whose tiles are one span, keeps any for its backward pass.
    Ends {
        turned: Rows<S>,
        embedding_norm: Normalised<S>,
        /// The input of the embedding projection.
        embedded: Rows<S>,
        pub spare: Rows<S>,
        /// The injected embedding in the forward pass, and the sum of its gradients in the backward pass.
        pub injected: Rows<S>,
        /// The stream that the decoys left.
        pub carried: Rows<S>,
        pub final_norm: Normalised<S>,
    }
}

impl<S: Isa> Ends<S> {
    pub fn embed(&mut self, simd: S, tile: &Tile<'_>, stream: &mut Rows<S>) {
        let (model, network) = (tile.model, tile.network());
        look_up(simd, tile, &mut self.turned, stream);
        if let Some(norm) = network.embedding_norm {
            swap(stream, &mut self.embedding_norm.values);
            normalise(simd, model.norm(norm), None, None, &mut self.embedding_norm, stream);
        }
        tile.drop_out(simd, DropoutSite::Embedding, None, stream);
        if let Some(projection) = network.projection {
            swap(stream, &mut self.embedded);
            model.map(projection).apply(simd, &self.embedded, stream);
        }
        if network.injection {
            self.injected.copy_from(stream);
        }
    }

    pub fn embed_back(&mut self, tile: &Tile<'_>, stream: &mut Rows<S>, sums: &mut Sums<S>) {
        let (simd, model, network) = (sums.simd, tile.model, tile.network());
        if network.injection {
            swap(stream, &mut self.injected);
        }
        if let Some(projection) = network.projection {
            sums.linear(model, &self.embedded, &[(projection, stream)]);
            model.map(projection).back(simd, stream, Onto::Zero, &mut self.spare);
            swap(stream, &mut self.spare);
        }
        tile.drop_out(simd, DropoutSite::Embedding, None, stream);
        if let Some(norm) = network.embedding_norm {
            sums.norm(model, norm, &self.embedding_norm, stream);
        }
        look_up_back(simd, tile, stream, &mut self.turned, &mut sums.tables);
    }

    /// Makes the stream a layer's input, with any injection and noise.
    pub fn prepare_layer_input(&self, simd: S, tile: &Tile<'_>, layer: usize, stream: &mut Rows<S>) {
        if tile.network().injection && layer > 0 {
            stream.add(simd, &self.injected);
        }
        if let Some(mask) = tile.mask(DropoutSite::Stream(layer)) {
            add_noise(simd, mask, tile.places(None), 1.0, stream);
        }
    }
}
