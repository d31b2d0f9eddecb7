//! Layers that share their weights. A file holds a copy for each layer, so that `transformers` needs no setting for it.

use super::Tensors;
use data::Result;

/// The name that a tensor has in another layer. The first number in a name is its layer's.
pub fn in_layer(name: &str, layer: usize) -> String {
    let (mut parts, layer) = (Vec::from_iter(name.split('.')), layer.to_string());
    if let Some(number) = parts.iter_mut().find(|part| part.parse::<usize>().is_ok()) {
        *number = &layer;
    }
    parts.join(".")
}

impl Tensors {
    /// Each tensor of a later layer, after its name in the first.
    fn repeats(&self) -> Vec<[String; 2]> {
        let pairs = self.names().map(|name| [in_layer(name, 0), name.to_owned()]);
        pairs.filter(|[first, later]| first != later).collect()
    }

    pub fn are_layers_equal(&self) -> Result<bool> {
        for [first, later] in self.repeats() {
            if self.get(&later)?.kind().is_ok() && !self.are_equal(&first, &later)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes every layer share the memory of the first.
    pub fn repeat_first_layer(&mut self) -> Result<()> {
        self.repeats().iter().try_for_each(|[first, later]| self.duplicate(first, later))
    }
}
