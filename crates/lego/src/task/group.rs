//! Finite groups with named elements.

use std::sync::Arc;

use data::{
    Result,
    error::{require, suggest, usage},
    names::normal,
};

/// An element of a [`Group`], as its index. It is also the model's class for that element.
pub type Element = usize;

/// The most elements that a group may have: as many as S6.
pub const MAX_ORDER: usize = 720;

/// A finite group: names and a multiplication table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    names: Arc<[String]>,
    products: Arc<[Element]>,
    identity: Element,
}

fn power(turns: usize) -> String {
    match turns {
        0 => String::new(),
        1 => "r".to_owned(),
        _ => format!("r{turns}"),
    }
}

impl Group {
    /// The caller vouches for the axioms.
    pub(super) fn new(names: Vec<String>, product: impl Fn(Element, Element) -> Element) -> Self {
        let (order, product) = (names.len(), &product);
        let products = (0..order).flat_map(|a| (0..order).map(move |b| product(a, b))).collect();
        let identity = (0..order).find(|&a| product(a, a) == a).expect("a group has an identity");
        Self { names: names.into(), products, identity }
    }

    /// The symmetries of a triangle, under the paper's names.
    pub fn d3() -> Self {
        let names = ["val", "rotate", "spin", "reflect", "flip", "mirror"];
        Self { names: names.map(String::from).into(), ..Self::dihedral(3) }
    }

    /// `Dn`, the symmetries of an n-gon; `Cn` or `Zn`, its rotations; or `Sn`, the permutations of n things.
    pub fn named(name: &str) -> Result<Self> {
        let (family, degree) = Self::family_and_degree(name)
            .ok_or_else(|| usage!("unknown group `{name}`; name one such as D4, C6 or S4"))?;
        let (least, most) = match family {
            'D' => (2, MAX_ORDER / 2),
            'C' => (2, MAX_ORDER),
            _ => (2, 6),
        };
        require!(
            (least..=most).contains(&degree),
            "the group {name} is out of range; choose from {family}{least} to {family}{most}, since a group has \
             at most {MAX_ORDER} elements"
        );
        Ok(match family {
            'D' if degree == 3 => Self::d3(),
            'D' => Self::dihedral(degree),
            'C' => {
                let name = |turns| if turns == 0 { "e".to_owned() } else { power(turns) };
                Self::new((0..degree).map(name).collect(), |a, b| (a + b) % degree)
            }
            _ => Self::symmetric(degree),
        })
    }

    /// `D`, `C` or `S`, and the number, if the text has the form of a group's name.
    pub(crate) fn family_and_degree(name: &str) -> Option<(char, usize)> {
        let name = normal(name).replace(['_', ' '], "");
        let (family, degree) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        let family = match family {
            "d" | "dihedral" => 'D',
            "c" | "z" | "cyclic" => 'C',
            "s" | "symmetric" => 'S',
            _ => return None,
        };
        Some((family, degree.parse().ok()?))
    }

    /// Element `n f + k` is r^k s^f, for a rotation r and a reflection s with s r = r⁻¹ s.
    fn dihedral(n: usize) -> Self {
        let name = |element: usize| match element {
            0 => "e".to_owned(),
            _ => power(element % n) + if element < n { "" } else { "s" },
        };
        Self::new((0..2 * n).map(name).collect(), |a, b| {
            // Moving a's reflection past b's rotation reverses that rotation.
            let turns = if a < n { a + b } else { a + (n - 1) * b };
            turns % n + n * ((a / n + b / n) % 2)
        })
    }

    /// A permutation is named by the images of 1, 2, …, and `a ∘ b` applies b first.
    fn symmetric(n: usize) -> Self {
        let longer = |start: Vec<usize>| {
            Vec::from_iter(
                (0..n).filter(|next| !start.contains(next)).map(|next| [&start[..], &[next]].concat()),
            )
        };
        let all = (0..n).fold(vec![Vec::new()], |starts, _| starts.into_iter().flat_map(longer).collect());
        let name = |images: &Vec<usize>| images.iter().map(|image| (image + 1).to_string()).collect();
        Self::new(all.iter().map(name).collect(), |a, b| {
            let product = || all[b].iter().map(|&image| all[a][image]);
            all.partition_point(|other| other.iter().copied().lt(product()))
        })
    }

    /// The number of elements.
    pub fn order(&self) -> usize {
        self.names.len()
    }

    pub fn identity(&self) -> Element {
        self.identity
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

    /// The element with this name, or the only one whose name differs from it just in letter case.
    pub fn element(&self, name: &str) -> Option<Element> {
        position_among(&self.names, name)
    }

    /// [`Group::element`], or an error that offers the names.
    pub fn find(&self, name: &str) -> Result<Element> {
        self.element(name.trim())
            .ok_or_else(|| usage!("the group has no element `{name}`; {}", suggest(name, &self.names)))
    }
}

/// Exact spelling comes first, since `a` and `A` often name an element and its inverse.
pub(super) fn position_among(names: &[String], name: &str) -> Option<usize> {
    names.iter().position(|known| known == name).or_else(|| {
        let name = name.to_lowercase();
        let mut alike = (0..names.len()).filter(|&index| names[index].to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none())
    })
}
