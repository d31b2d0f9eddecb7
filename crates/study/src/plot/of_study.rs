//! Plots of a study: finding the table that has the columns.

use std::collections::BTreeSet;

use figure::Figure;

use super::{
    Plot, Plotted,
    source::{Repeats, Source, find, reasons_in, with_a_column_for_each},
};
use crate::{Domain, Form, Measure, REASON, Study, lacking_runs, read_results};
use data::{
    Result,
    error::{suggest, usage},
    names::normal,
    options::refuse,
};

impl Source {
    /// One of a study's tables.
    pub fn read<D: Domain>(study: &Study<D>, measure: D::Measure) -> Result<Self> {
        let mut table = read_results(&study.folder, measure)?;
        let reasons = reasons_in(&table, measure.column_with_reason().as_slice());
        let (form, mut keys_end) = (measure.form(), table.columns().len());
        if let Some(names) = form.column_of_names() {
            let labels = table.columns().iter().map(String::as_str).take_while(|&column| column != names);
            let labels = Vec::from_iter(labels);
            keys_end = labels.len();
            table = with_a_column_for_each(names, &labels, &table, &study.folder.join(measure.file()))?;
        }
        // The axes stand before the seed. A table of means has no seed, and its rows are told apart by time.
        let (repeats, first_own) = match form {
            Form::Means { .. } => {
                (Repeats::Means, D::Measure::KEYS.iter().find(|key| key.is_time).map_or("", |key| key.name))
            }
            _ => (Repeats::Seeds, "seed"),
        };
        table.rows().first()?.text(first_own)?;
        let columns = table.columns();
        let axes = Vec::from_iter(columns.iter().take_while(|name| *name != first_own).cloned());
        let known = D::Measure::KEYS.iter().map(|key| key.name.to_owned());
        let keys = Vec::from_iter(known.filter(|key| columns[axes.len()..keys_end].contains(key)));
        let is_value = |name: &&String| !keys.contains(name) && *name != REASON;
        let values = match form {
            Form::Means { value, .. } => vec![value.to_owned()],
            _ => columns[axes.len() + 1..].iter().filter(is_value).cloned().collect(),
        };
        Ok(Self {
            name: study.name.clone(),
            table_name: measure.to_string(),
            table,
            axes,
            keys,
            values,
            repeats,
            is_in_order: true,
            is_sparse: form == Form::Recorded,
            known_keys: D::Measure::KEYS,
            range: Box::new(move |column| measure.range(column)),
            color: D::Measure::color,
            level: D::levels(study.configs().collect()),
            reasons,
        })
    }
}

impl<D: Domain> Study<D> {
    /// Sums up a column over seeds. Nothing else is averaged unless the plot says so: a column that it does not place
    /// becomes a colour or a panel, or else takes a default that [`Plotted::method`] names.
    pub fn plot(&self, plot: &Plot) -> Result<Plotted> {
        plot.check()?;
        refuse(
            &[("seeds", plot.seeds.is_some())],
            "is for a table of your own, since a study knows its seeds",
        )?;
        let runs = self.read_runs()?;
        let mut plotted = self.source_for(plot)?.plot(plot)?;
        let stale = "The tables are from other settings than the study's file now gives, or from older measures; run the study again.";
        plotted.warnings.splice(0..0, lacking_runs(&runs)?.map(|lacking| lacking + "."));
        plotted.warnings.extend(self.has_stale_tables().then(|| stale.to_owned()));
        plotted.warnings.extend(self.warnings());
        plotted.method.extend(D::caption(&runs)?.map(|sentence| format!(" {sentence}")));
        Ok(plotted)
    }

    /// A figure for each of its tables that has a [usual plot](Domain::usual_plot), with a name for its file.
    pub fn usual_figures(&self) -> Result<Vec<(String, Result<Figure>)>> {
        self.read_runs()?;
        let drawn = |measure: D::Measure| {
            let plot = Source::read(self, measure).and_then(|source| D::usual_plot(self, measure, &source));
            let in_table = |plot| Plot { table: Some(measure.to_string()), ..plot };
            let plotted = plot.transpose()?.and_then(|plot| self.plot(&in_table(plot)));
            Some((format!("{}-study-{measure}", self.name), plotted.map(|plotted| plotted.figure())))
        };
        Ok(self.gathered()?.into_iter().filter_map(drawn).collect())
    }

    /// The first table that has every column that the plot names.
    fn source_for(&self, plot: &Plot) -> Result<Source> {
        let (name, mut measures) = (&self.name, self.gathered()?);
        if let Some(asked) = plot.table.as_deref().map(str::parse::<D::Measure>).transpose()? {
            let names = Vec::from_iter(measures.iter().map(ToString::to_string)).join(", ");
            measures.retain(|&measure| measure == asked);
            measures.first().ok_or_else(|| {
                usage!("{name} has no table {asked}; add it to the study's `tables`, or choose from: {names}")
            })?;
        }
        let (labels, mut all, seed) = (plot.labels(), Vec::new(), "seed".to_owned());
        let has_y = |source: &Source| plot.y.iter().all(|y| find(y, &source.values).is_some());
        let has = |source: &Source, label: &str| {
            find(label, source.labels().chain(source.has_seeds().then_some(&seed))).is_some()
        };
        for measure in measures {
            let source = Source::read(self, measure)?;
            if has_y(&source) && labels.iter().all(|label| has(&source, label)) {
                return Ok(source);
            }
            all.push(source);
        }

        let distinct = |names: Vec<&String>| Vec::from_iter(BTreeSet::from_iter(names.into_iter().cloned()));
        let values = distinct(all.iter().flat_map(|source| &source.values).collect());
        if let Some(y) = plot.y.iter().find(|y| find(y, &values).is_none()) {
            let remedy = suggest(&normal(y), &values);
            return Err(usage!("the tables of {name} have no column of results `{y}`; {remedy}"));
        }
        all.retain(has_y);
        let known = distinct(all.iter().flat_map(Source::labels).collect());
        Err(match labels.iter().find(|label| !all.is_empty() && find(label, &known).is_none()) {
            Some(label) => {
                let remedy = suggest(&normal(label), &known);
                usage!("{} of {name} has no axis or column `{label}`; {remedy}", plot.y[0])
            }
            None => usage!("no one table of {name} has all those columns; plot them one at a time"),
        })
    }
}
