//! The report of an intervention on pairs, as text.

use super::{
    RankingReport,
    wording::{first_pair, interval, warning_lines},
};
use crate::{
    draw::{place_label, traced_rows},
    jobs::common::text::{bold, grid, number},
};
use interp::causal::{Direction, Effect, GroupBaseline, Unit};

/// The table of groups has a column for this many of the first rows.
const GROUP_COLUMNS: usize = 4;
const PRINTED_GROUPS: usize = 40;

impl RankingReport<'_> {
    pub(super) fn text(&self) -> String {
        let heading =
            format!("{}: {}, on {}", self.checkpoint.source(), self.description.name, self.inputs());
        let mut lines = vec![format!(
            "{}\n{}\n{}\n{}",
            bold(heading),
            first_pair(self.checkpoint, &self.pairs).0,
            self.untouched(),
            self.method()
        )];
        let is_alike = |a: &Effect, b: &Effect| (a.direction, &a.site) == (b.direction, &b.site);
        for rows in self.findings.results.chunk_by(is_alike) {
            let site = rows[0].site.as_ref().map_or(String::new(), |site| format!("{site}, "));
            let title = match rows[0].direction {
                Some(Direction::Denoise) => {
                    "denoise: the clean run's activation is patched into the corrupted run\n"
                }
                Some(Direction::Noise) => {
                    "noise: the corrupted run's activation is patched into the clean run\n"
                }
                None => "",
            };
            let (shown, remark) = if self.is_trace() { self.peaks(rows) } else { self.ends(rows) };
            lines.push(format!("\n{}{}{remark}", bold(site + title), self.table(&shown)));
            for all in self.findings.together.iter().filter(|all| is_alike(all, &rows[0])) {
                let what =
                    if self.description.sweep.omits_unchanged_features() { "All features" } else { "All" };
                lines.push(format!("{what} together: {:.3} {}", all.effect, interval(all.low, all.high)));
            }
            lines.extend((!self.findings.groups.is_empty()).then(|| self.group_table(rows)));
        }
        lines.push(warning_lines(&self.findings.warnings));
        lines.join("\n")
    }

    /// Both ends of a ranking and any remainders, or all of anything else; and a remark on what is left out.
    fn ends<'a>(&self, rows: &'a [Effect]) -> (Vec<&'a Effect>, String) {
        let top = self.top;
        let hidden =
            if rows[0].rank.is_some() { rows.len().saturating_sub(top.saturating_mul(2)) } else { 0 };
        let is_remainder = |row: &Effect| {
            self.description.sweep.by == Unit::Feature
                && row.place.dictionary.is_some()
                && row.place.feature.is_none()
        };
        let ends = rows
            .iter()
            .enumerate()
            .filter(|(index, row)| *index < top || *index - top >= hidden || is_remainder(row));
        let shown = Vec::from_iter(ends.map(|(_, row)| row));
        let hidden = rows.len() - shown.len();
        let remark = (hidden > 0).then(|| format!("\n{hidden} rows between are not shown; --json has all."));
        (shown, remark.unwrap_or_default())
    }

    /// For each of a trace's tokens, the layer with the best rank.
    fn peaks<'a>(&self, rows: &'a [Effect]) -> (Vec<&'a Effect>, String) {
        let peaks =
            traced_rows(rows).into_iter().filter_map(|layers| layers.into_iter().min_by_key(|row| row.rank));
        (peaks.collect(), "\nEach row has only its strongest layer; --json has all.".to_owned())
    }

    /// A column that no row has is left out.
    fn table(&self, rows: &[&Effect]) -> String {
        let (tokens, count) =
            (self.position_labels().0, |value: Option<usize>| value.map(|value| value.to_string()));
        let cells = |row: &Effect| {
            let [name, within] = place_label(&row.place, &tokens);
            [
                ("rank", count(row.rank)),
                ("name", Some(name)),
                ("layer", count(Some(row.place.layer).filter(|&layer| layer > 0 && !self.is_trace()))),
                ("head", count(row.place.head)),
                ("neuron", count(row.place.neuron)),
                (
                    if row.place.receiver.is_some() { "receiver" } else { "tokens" },
                    Some(within).filter(|within| !within.is_empty()),
                ),
                ("n", count(row.pairs.filter(|_| row.place.position.is_none()))),
                (
                    if row.rank.is_some() { "effect" } else { "value" },
                    Some(format!("{:.3}", row.effect).replace("-0.000", "0.000")),
                ),
                ("95% interval", Some(interval(row.low, row.high))),
                ("attribution", row.attribution.map(number)),
                ("error", row.attribution.map(|_| row.error.map_or("not measured".to_owned(), number))),
                (
                    "likeliest on the first prompt",
                    row.top_id.map(|id| format!("{:?}", self.checkpoint.class_name(id))),
                ),
            ]
        };
        let (shown, all) =
            (Vec::from_iter(rows.iter().map(|row| cells(row))), self.pairs.count().to_string());
        let header = cells(&self.findings.results[0]).map(|(name, _)| name);
        let columns = Vec::from_iter(
            (0..header.len()).filter(|&column| shown.iter().any(|row| row[column].1.is_some())),
        );
        let empty = |column: usize| if header[column] == "n" { all.clone() } else { "-".to_owned() };
        let body = shown.iter().map(|row| {
            columns.iter().map(|&column| row[column].1.clone().unwrap_or_else(|| empty(column))).collect()
        });
        grid(columns.iter().map(|&column| header[column]), body)
    }

    /// Each group's baseline, and its mean for the first rows of a ranking, or the last of anything else.
    fn group_table(&self, rows: &[Effect]) -> String {
        let (groups, tokens, count) =
            (&self.findings.groups, self.position_labels().0, GROUP_COLUMNS.min(rows.len()));
        let rows = if rows[0].rank.is_some() { &rows[..count] } else { &rows[rows.len() - count..] };
        let names = rows.iter().map(|row| place_label(&row.place, &tokens).join(" ").trim().to_owned());
        let column = self.options.group.as_deref().unwrap_or_default();
        let header = [column, "n", "clean"].into_iter().chain(groups[0].corrupted.map(|_| "corrupted"));
        let header = header.chain(["accuracy"]).map(String::from).chain(names);
        let line = |GroupBaseline { group, pairs, clean, corrupted, accuracy }: &GroupBaseline| {
            let means = rows
                .iter()
                .map(|row| row.groups.iter().find(|own| own.group == *group).map(|own| own.effect));
            let numbers =
                [Some(*clean), *corrupted, Some(*accuracy)].into_iter().flatten().map(Some).chain(means);
            let numbers = numbers.map(|value| number(value.filter(|value| value.is_finite())));
            [group.clone(), pairs.to_string()].into_iter().chain(numbers).collect()
        };
        let hidden = groups.len().saturating_sub(PRINTED_GROUPS);
        let remark = if hidden > 0 {
            format!("\n{hidden} more groups are not shown; --json has all.")
        } else {
            String::new()
        };
        format!("\n{}{remark}", grid(header, groups.iter().take(PRINTED_GROUPS).map(line)))
    }
}
