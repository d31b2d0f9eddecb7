//! Reading a chain that a person typed.

use super::{
    Chain, Element, Group, MAX_CLAUSES,
    words::{self, Word, quoted},
};
use data::{
    Result,
    error::{require, suggest, usage},
};

struct Clause {
    variable: usize,
    /// The variable that it builds on; none for the root.
    operand: Option<usize>,
    factor: Element,
}

#[derive(Clone, Copy)]
enum Term {
    Variable(usize),
    Element(Element),
}

impl Chain {
    /// Reads clauses in the order in which they are to be shown.
    ///
    /// A clause is `a = spin` or `b = a * reflect` (also with `∘`), or the token form `a = val spin`,
    /// `b = reflect a`. Commas, semicolons or line ends separate clauses; letter case is ignored.
    /// An element whose name holds such a character, or a space, is written in double quotes.
    pub fn parse(text: &str, group: &Group) -> Result<Self> {
        let parts = words::clauses(text, MAX_CLAUSES + 1)?;
        require!(!parts.is_empty(), "the chain is empty; write it like `a = spin, b = a * reflect`");
        require!(parts.len() <= MAX_CLAUSES, "a chain has at most {MAX_CLAUSES} clauses");
        let clauses =
            parts.into_iter().map(|(text, words)| clause(text, &words, group)).collect::<Result<Vec<_>>>()?;

        let order = chain_order(&clauses, group)?;
        let mut shown = vec![0; order.len()];
        for (index, &place) in order.iter().enumerate() {
            shown[place] = index;
        }
        let (variables, factors) =
            order.iter().map(|&place| (clauses[place].variable, clauses[place].factor)).unzip();
        Ok(Self::new(group, variables, factors, shown))
    }
}

fn term(name: &str, clause: &str, group: &Group) -> Result<Term> {
    let variable = || group.variable_names().position(|known| known.eq_ignore_ascii_case(name));
    group.element(name).map(Term::Element).or_else(|| variable().map(Term::Variable)).ok_or_else(|| {
        usage!(
            "in `{clause}`, `{name}` is neither a variable (such as `{}`) nor a group element; {}",
            group.variable_name(0),
            suggest(&name.to_lowercase(), group.names())
        )
    })
}

fn clause(text: &str, words: &[Word], group: &Group) -> Result<Clause> {
    let malformed = || {
        usage!(
            "cannot read the clause `{text}`; write it like `a = spin` or `b = a * reflect`, with commas between \
             clauses"
        )
    };
    let term = |name: &String| term(name, text, group);
    let [Word::Name(left), Word::Equals, right @ ..] = words else { return Err(malformed()) };
    let Term::Variable(variable) = term(left)? else {
        return Err(usage!(
            "in `{text}`, `{left}` is a group element, so it cannot be a variable; use another name"
        ));
    };
    let (first, second) = match right {
        [Word::Name(only)] => (term(only)?, Term::Element(group.identity())),
        [Word::Name(a), Word::Name(b)] | [Word::Name(a), Word::Times, Word::Name(b)] => (term(a)?, term(b)?),
        _ => return Err(malformed()),
    };
    let (operand, factor) = match (first, second, right.len()) {
        (Term::Element(a), Term::Element(b), _) if a == group.identity() || b == group.identity() => {
            (None, group.compose(a, b))
        }
        (Term::Variable(from), Term::Element(by), 2..) | (Term::Element(by), Term::Variable(from), 2) => {
            (Some(from), by)
        }
        (Term::Element(by), Term::Variable(from), _) => {
            return Err(usage!(
                "`{text}` multiplies on the left, but relations act on the right; write `{} = {} * {}`",
                group.variable_name(variable),
                group.variable_name(from),
                quoted(group.name(by))
            ));
        }
        _ => return Err(malformed()),
    };
    Ok(Clause { variable, operand, factor })
}

/// The places of the clauses, from the root onwards.
fn chain_order(clauses: &[Clause], group: &Group) -> Result<Vec<usize>> {
    let letter = |variable| group.variable_name(variable);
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
