//! The table that has a row for each result and each pair.

use std::path::Path;

use serde_json::{Value, json};

use super::RankingReport;
use data::{
    Result,
    analysis::Table,
    store::{tables::csv_bytes, write_file},
};
use interp::causal::{Effect, PairEffect};

impl RankingReport<'_> {
    /// The rows, a result at a time. All have the same keys, and none of those is empty in every row.
    pub(super) fn per_pair(&self) -> impl Iterator<Item = Vec<Value>> {
        let results = || self.findings.results.iter().chain(&self.findings.together);
        let is_used = |key: &String| {
            results()
                .any(|row| row.each_pair.first().is_some_and(|each| !self.pair_row(row, each)[key].is_null()))
        };
        let first = results().find_map(|row| Some(self.pair_row(row, row.each_pair.first()?)));
        let keys = first.iter().filter_map(Value::as_object).flat_map(|row| row.keys().cloned());
        let keys = Vec::from_iter(keys.filter(is_used));
        results().map(move |row| {
            let narrowed = |mut all: Value| Value::from_iter(keys.iter().map(|key| (key, all[key].take())));
            row.each_pair.iter().map(|each| narrowed(self.pair_row(row, each))).collect()
        })
    }

    fn pair_row(&self, row: &Effect, each: &PairEffect) -> Value {
        let (pair, place) = (&self.pairs.pairs[each.index], &row.place);
        let [clean, corrupted] = self.findings.objectives[each.index];
        let is_estimate = row.attribution.is_some() && row.error.is_none();
        json!({
            "pair": pair.index + 1, "row": pair.row, "group": pair.group, "draw": pair.noise().map(|noise| noise.draw + 1),
            "direction": row.direction, "site": row.site, "name": place.name, "layer": place.layer, "head": place.head,
            "neuron": place.neuron, "feature": place.feature, "position": place.position, "span": place.span, "receiver": place.receiver,
            "clean_objective": clean, "corrupted_objective": pair.has_corruption().then_some(corrupted),
            "change": row.direction.map(|_| each.value), "effect": each.effect,
            "estimated": row.attribution.map(|_| is_estimate),
        })
    }

    /// Writes the table as CSV.
    pub(super) fn save_per_pair(&self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        for table in self.per_pair().filter(|rows| !rows.is_empty()).map(Table::of) {
            let header = bytes.is_empty().then(|| table.columns());
            bytes.extend(csv_bytes(header.into_iter().chain(table.cells().iter().map(Vec::as_slice))));
        }
        write_file(path, &bytes)
    }
}
