//! A run's logs as dense arrays over the points at which its curves are drawn.

use std::collections::HashMap;

use ndarray::Array5;

use super::{Point, Shares};
use data::{
    Result,
    analysis::{Row, Rows},
};

/// Finds where a row of a log belongs among a page's curves.
pub struct CurveIndex<'a> {
    sets: &'a [String],
    times: HashMap<u64, usize>,
}

impl<'a> CurveIndex<'a> {
    pub fn new(sets: &'a [String], epochs: &[Point]) -> Self {
        Self { sets, times: epochs.iter().enumerate().map(|(index, at)| (at.step, index)).collect() }
    }

    /// The indices of a row's test set and of its step, if the page has both.
    pub fn place(&self, row: Row<'_>) -> Result<Option<(usize, usize)>> {
        let (name, step) = (row.text("tested_on")?, row.count("step")? as u64);
        Ok(self.sets.iter().position(|set| set == name).zip(self.times.get(&step).copied()))
    }

    /// Some columns of `signatures.csv` as `[set, column, layer, head, epoch]`. Whatever the log lacks is marked as
    /// missing, since a run may be unfinished.
    pub fn signatures(
        &self,
        rows: &Rows<'_>,
        columns: &[&str],
        [layers, heads]: [usize; 2],
    ) -> Result<Shares> {
        let mut all =
            Array5::<Option<f64>>::default((self.sets.len(), columns.len(), layers, heads, self.times.len()));
        for row in rows.iter() {
            let Some((set, time)) = self.place(row)? else { continue };
            let [layer, head] =
                [row.count("layer")?, row.count("head")?].map(|number| number.wrapping_sub(1));
            for (kind, column) in columns.iter().enumerate() {
                *all.get_mut([set, kind, layer, head, time]).ok_or_else(|| {
                    row.problem("the layer or head is not one of this run's; restore the run's own file")
                })? = row.optional(column)?;
            }
        }
        Ok(all.into_iter().collect())
    }
}
