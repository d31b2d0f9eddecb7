//! A group from its Cayley table, checked against the axioms.

use super::{Element, Group, group::position_among};
use data::{
    Result,
    error::{require, usage},
};

/// The most elements in a table. A larger group must be given by name.
const MAX_TABLE_ORDER: usize = 256;
const MAX_NAME_CHARACTERS: usize = 40;

impl Group {
    /// Reads a table whose first row and first column name the elements; the corner is ignored. The cell
    /// in row a and column b is `a ∘ b`. Rows may come in any order.
    pub fn from_table(table: &[Vec<String>]) -> Result<Self> {
        let (names, rows) = match table {
            [header, rows @ ..] if header.len() > 2 => (&header[1..], rows),
            _ => return Err(usage!("a Cayley table needs a header row that names at least two elements")),
        };
        check_names(names)?;
        let products = products(names, rows)?;
        check_axioms(names, &products)?;
        Ok(Self::new(names.to_vec(), |a, b| products[a][b]))
    }

    /// The table that [`Group::from_table`] reads.
    pub fn to_table(&self) -> Vec<Vec<String>> {
        let row = |a: Element| {
            let cells = [a].into_iter().chain((0..self.order()).map(|b| self.compose(a, b)));
            cells.map(|element| self.name(element).to_owned()).collect()
        };
        [[&[String::new()], self.names()].concat()].into_iter().chain((0..self.order()).map(row)).collect()
    }
}

fn check_names(names: &[String]) -> Result<()> {
    require!(
        names.len() <= MAX_TABLE_ORDER,
        "the table has {} elements, past the limit of {MAX_TABLE_ORDER}; use a smaller group",
        names.len()
    );
    for (index, name) in names.iter().enumerate() {
        require!(
            (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count())
                && name.trim() == name
                && !name.contains(char::is_control),
            "name {} of the header must be 1 to {MAX_NAME_CHARACTERS} characters on one line, with no space \
             around them",
            index + 1
        );
        require!(
            !names[..index].contains(name),
            "the header names `{name}` twice; give each element its own name"
        );
    }
    Ok(())
}

/// `[row element][column element]`.
fn products(names: &[String], rows: &[Vec<String>]) -> Result<Vec<Vec<Element>>> {
    let mut products = vec![Vec::new(); names.len()];
    for row in rows {
        let (label, cells) =
            row.split_first().ok_or_else(|| usage!("the table has an empty row; remove it"))?;
        let own = position_among(names, label).ok_or_else(|| {
            usage!("the row `{label}` is of no element in the header; begin each row with its element's name")
        })?;
        require!(products[own].is_empty(), "there are two rows for `{label}`; remove one");
        require!(
            cells.len() == names.len(),
            "the row `{label}` has {} products, but the header names {} elements; give one for each",
            cells.len(),
            names.len()
        );
        for (cell, column) in cells.iter().zip(names) {
            products[own].push(position_among(names, cell).ok_or_else(|| {
                usage!(
                    "the row `{label}` has `{cell}` in the column `{column}`, which the header does not name; \
                     correct the cell, or add a header row and column that name every element"
                )
            })?);
        }
    }
    match products.iter().position(Vec::is_empty) {
        Some(lacking) => Err(usage!("there is no row for `{}`; add one", names[lacking])),
        None => Ok(products),
    }
}

/// An associative table in which no row or column repeats an element is a group's.
fn check_axioms(names: &[String], products: &[Vec<Element>]) -> Result<()> {
    let order = names.len();
    for line in ["row", "column"] {
        for a in 0..order {
            let mut seen = vec![false; order];
            for product in (0..order).map(|b| if line == "row" { products[a][b] } else { products[b][a] }) {
                require!(
                    !std::mem::replace(&mut seen[product], true),
                    "this is no group: the {line} `{}` holds `{}` twice; each must hold every element once",
                    names[a],
                    names[product]
                );
            }
        }
    }
    for (a, b) in (0..order).flat_map(|a| (0..order).map(move |b| (a, b))) {
        for c in 0..order {
            let (left, right) = (products[products[a][b]][c], products[a][products[b][c]]);
            if left != right {
                let [a, b, c, left, right] = [a, b, c, left, right].map(|element| &names[element]);
                return Err(usage!(
                    "this is no group: ({a} ∘ {b}) ∘ {c} is `{left}`, but {a} ∘ ({b} ∘ {c}) is `{right}`; correct \
                     those products"
                ));
            }
        }
    }
    Ok(())
}
