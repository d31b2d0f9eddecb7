//! Which tokens of one input attend to which: the definition that every attention signature shares.

use std::ops::Range;

/// The keys that a query sees in an input of this length. A sliding window holds those fewer than `window` positions away.
pub fn visible_keys(query: usize, positions: usize, causal: bool, window: Option<usize>) -> Range<usize> {
    let window = window.unwrap_or(positions);
    (query + 1).saturating_sub(window)..if causal { query + 1 } else { positions.min(query + window) }
}

/// Groups of query positions, each with the key positions on which its attention counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Links {
    /// The queries of each link, and its keys in ascending order.
    links: Vec<(Vec<usize>, Vec<usize>)>,
    causal: bool,
}

impl Links {
    /// Takes `(queries, keys)` pairs. A query that can see none of its keys is left out, since its attention to them
    /// is 0 whatever the model has learned.
    pub fn new(links: impl IntoIterator<Item = (Vec<usize>, Vec<usize>)>, causal: bool) -> Self {
        let visible = |(mut queries, mut keys): (Vec<usize>, Vec<usize>)| {
            for positions in [&mut queries, &mut keys] {
                positions.sort_unstable();
                positions.dedup();
            }
            let first_key = *keys.first()?;
            queries.retain(|&query| !causal || first_key <= query);
            (!queries.is_empty()).then_some((queries, keys))
        };
        Self { links: links.into_iter().filter_map(visible).collect(), causal }
    }

    /// `attention(query, key)` summed over a link's keys, averaged over its queries, and then averaged over links.
    /// It is `None` if there is no link.
    pub fn mass(&self, attention: impl Fn(usize, usize) -> f64) -> Option<f64> {
        let of_link = |(queries, keys): &(Vec<usize>, Vec<usize>)| {
            let of_query = |&query: &usize| {
                let seen = keys.iter().take_while(|&&key| !self.causal || key <= query);
                seen.map(|&key| attention(query, key)).sum::<f64>()
            };
            queries.iter().map(of_query).sum::<f64>() / queries.len() as f64
        };
        (!self.links.is_empty())
            .then(|| self.links.iter().map(of_link).sum::<f64>() / self.links.len() as f64)
    }

    /// The [mass](Links::mass) on an input of this length if every query attends equally to the keys that it sees.
    pub fn uniform_mass(&self, positions: usize) -> Option<f64> {
        self.uniform_mass_within(positions, None)
    }

    /// [`Links::uniform_mass`] under any sliding window.
    pub fn uniform_mass_within(&self, positions: usize, window: Option<usize>) -> Option<f64> {
        self.mass(|query, key| {
            let seen = visible_keys(query, positions, self.causal, window);
            f64::from(seen.contains(&key)) / seen.len() as f64
        })
    }
}

#[test]
fn a_query_that_sees_none_of_its_keys_does_not_count() {
    let links =
        |causal| Links::new([(vec![0, 3], vec![2, 1, 2]), (vec![1], vec![2]), (vec![2], vec![])], causal);
    assert_eq!(links(true).uniform_mass(4), Some(0.5));
    assert_eq!(links(false).uniform_mass(4), Some((0.5 + 0.25) / 2.0));
    assert_eq!(Links::new([(vec![0], vec![1])], true).uniform_mass(4), None);
}
