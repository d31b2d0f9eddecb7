//! Reading a chain that a person typed.

use super::{Chain, Element, Group, MAX_CLAUSES, chain::letter};
use crate::{
    Result,
    error::{require, suggest, usage},
};

const OPERATORS: [char; 6] = ['*', '∘', '∗', '·', '○', '◦'];

struct Clause {
    variable: usize,
    /// The variable that it builds on; none for the root.
    operand: Option<usize>,
    factor: Element,
}

#[derive(Clone, Copy)]
enum Word {
    Variable(usize),
    Element(Element),
}

impl Chain {
    /// Reads clauses in the order in which they are to be shown.
    ///
    /// A clause is `a = spin` or `b = a * reflect` (also with `∘`), or the token form `a = val spin`,
    /// `b = reflect a`. Commas, semicolons or line ends separate clauses; letter case is ignored.
    pub fn parse(text: &str, group: &Group) -> Result<Self> {
        let text = text.to_lowercase().replace("[cls]", " ").replace("[sep]", " ");
        let parts = text.split([',', ';', '\n', '\r']);
        let parts =
            parts.map(|part| part.trim_matches(|c: char| c.is_whitespace() || ".\u{feff}".contains(c)));
        let parts: Vec<_> = parts.filter(|part| !part.is_empty()).take(MAX_CLAUSES + 1).collect();
        require!(!parts.is_empty(), "the chain is empty; write it like `a = spin, b = a * reflect`");
        require!(parts.len() <= MAX_CLAUSES, "a chain has at most {MAX_CLAUSES} clauses");
        let clauses = parts.into_iter().map(|part| clause(part, group)).collect::<Result<Vec<_>>>()?;

        let order = chain_order(&clauses)?;
        let mut shown = vec![0; order.len()];
        for (index, &place) in order.iter().enumerate() {
            shown[place] = index;
        }
        let (variables, factors) =
            order.iter().map(|&place| (clauses[place].variable, clauses[place].factor)).unzip();
        Ok(Self::new(group, variables, factors, shown))
    }
}

fn word(text: &str, clause: &str, group: &Group) -> Result<Word> {
    match (group.element(text), text.as_bytes()) {
        (Some(element), _) => Ok(Word::Element(element)),
        (None, &[name]) if name.is_ascii_lowercase() => Ok(Word::Variable(usize::from(name - b'a'))),
        _ => Err(usage!(
            "in `{clause}`, `{text}` is neither a variable (one letter, a to z) nor a group element; {}",
            suggest(text, group.names())
        )),
    }
}

fn clause(text: &str, group: &Group) -> Result<Clause> {
    let malformed = || {
        usage!(
            "cannot read the clause `{text}`; write `a = spin` or `b = a * reflect`, with commas between clauses"
        )
    };
    let (left, right) =
        text.split_once('=').filter(|(_, right)| !right.contains('=')).ok_or_else(malformed)?;
    let Word::Variable(variable) = word(left.trim(), text, group)? else {
        return Err(malformed());
    };
    let words =
        right.split(|c: char| c.is_whitespace() || OPERATORS.contains(&c)).filter(|word| !word.is_empty());
    let words = words.map(|name| word(name, text, group)).collect::<Result<Vec<_>>>()?;
    let (operand, factor) = match (&words[..], right.matches(OPERATORS).count()) {
        (&[Word::Element(value)], 0) => (None, value),
        (&[Word::Element(a), Word::Element(b)], 0 | 1) if a == group.identity() || b == group.identity() => {
            (None, group.compose(a, b))
        }
        (&[Word::Variable(from), Word::Element(by)], 0 | 1)
        | (&[Word::Element(by), Word::Variable(from)], 0) => (Some(from), by),
        (&[Word::Element(by), Word::Variable(from)], 1) => {
            return Err(usage!(
                "`{text}` multiplies on the left, but relations act on the right; write `{} = {} * {}`",
                letter(variable),
                letter(from),
                group.name(by)
            ));
        }
        _ => return Err(malformed()),
    };
    Ok(Clause { variable, operand, factor })
}

/// The places of the clauses, from the root onwards.
fn chain_order(clauses: &[Clause]) -> Result<Vec<usize>> {
    for (place, clause) in clauses.iter().enumerate() {
        let name = letter(clause.variable);
        let earlier = &clauses[..place];
        require!(
            earlier.iter().all(|other| other.variable != clause.variable),
            "variable `{name}` is defined twice; give each clause a letter of its own"
        );
        if let Some(operand) = clause.operand {
            require!(
                clauses.iter().any(|other| other.variable == operand),
                "variable `{0}` is undefined, but `{name}` uses it; add a clause such as `{0} = spin`",
                letter(operand)
            );
        }
    }
    for start in clauses {
        let defining = |variable| clauses.iter().find(|clause| clause.variable == variable);
        let ancestors = std::iter::successors(start.operand, |&variable| defining(variable)?.operand);
        require!(
            ancestors.take(clauses.len()).all(|variable| variable != start.variable),
            "the chain has a cycle: `{0}` depends on itself; start it from a value, such as `{0} = spin`",
            letter(start.variable)
        );
    }
    let mut order: Vec<usize> = Vec::new();
    while order.len() < clauses.len() {
        let last = order.last().map(|&place| clauses[place].variable);
        let next: Vec<_> = (0..clauses.len()).filter(|&place| clauses[place].operand == last).collect();
        if let [a, b, ..] = next[..] {
            let source = last.map_or("a value".to_owned(), |variable| format!("`{}`", letter(variable)));
            return Err(usage!(
                "`{}` and `{}` both start from {source}; a chain has one root and does not branch",
                letter(clauses[a].variable),
                letter(clauses[b].variable)
            ));
        }
        // With every operand defined, no cycle and no branch, exactly one clause is next.
        order.push(next[0]);
    }
    Ok(order)
}
