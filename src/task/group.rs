//! Finite groups with named elements.

/// An element of a [`Group`], as its index. It is also the model's class for that element.
pub type Element = usize;

/// A finite group: names and a multiplication table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    names: Vec<String>,
    products: Vec<Element>,
}

impl Group {
    /// The symmetries of a triangle, under the paper's names.
    ///
    /// Element `3f + k` is r^k s^f, for a rotation r and a reflection s with s r = r² s.
    pub fn d3() -> Self {
        let names = ["val", "rotate", "spin", "reflect", "flip", "mirror"];
        let product = |a: Element, b: Element| {
            // Moving a's reflection past b's rotation reverses that rotation.
            let turns = if a < 3 { a + b } else { a + 2 * b };
            turns % 3 + 3 * ((a / 3 + b / 3) % 2)
        };
        Self {
            names: names.map(String::from).to_vec(),
            products: (0..6).flat_map(|a| (0..6).map(move |b| product(a, b))).collect(),
        }
    }

    /// The number of elements.
    pub fn order(&self) -> usize {
        self.names.len()
    }

    /// The element that changes nothing.
    pub fn identity(&self) -> Element {
        0
    }

    /// `a ∘ b`. Panics if either is not an element.
    pub fn compose(&self, a: Element, b: Element) -> Element {
        self.products[a * self.order()..][..self.order()][b]
    }

    /// The names of all elements, in order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// An element's name. Panics if it is not an element.
    pub fn name(&self, element: Element) -> &str {
        &self.names[element]
    }

    /// The element with this name, in any letter case.
    pub fn element(&self, name: &str) -> Option<Element> {
        self.names.iter().position(|known| known.eq_ignore_ascii_case(name))
    }
}
