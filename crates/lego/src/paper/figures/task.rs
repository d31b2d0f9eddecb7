//! Figure 1: the group and an example chain, drawn from the code that makes the data.

use std::f64::consts::{FRAC_PI_2, TAU};

use super::{
    Studies,
    graphs::{arrow, arrowhead, node, towards},
};
use crate::task::{Chain, Element, Group};
use data::Result;
use figure::{
    Figure,
    canvas::{Canvas, Frame, Type},
    page::{Panel, titled},
    series::{Key, Mark},
    style::{Color, Dash, FAINT, GREEN, GREY, INK, LABEL, PURPLE, SMALL},
};

const EXAMPLE: &str = "d = c * reflect, b = a * val, a = spin, c = b * reflect";
/// The two elements that generate the group, and their arrows' colours.
const GENERATORS: [(&str, Color); 2] = [("rotate", GREEN), ("reflect", PURPLE)];

pub(super) fn figure(_: &Studies<'_>) -> Result<Figure> {
    let group = Group::d3();
    let generators = GENERATORS.map(|(name, _)| group.element(name).unwrap_or_default());
    let mut figure = Figure::new(
        "Figure 1. LEGO on the symmetries of a triangle",
        "A: the six elements of D3, each shown by where it leaves a triangle's numbered corners. B: a chain is shown with its \
         clauses shuffled, and the model must name every variable's element. C: the group as a graph; an arrow leads from an \
         element to its product with the arrow's relation.",
    );
    let example = Example { chain: Chain::parse(EXAMPLE, &group)?, group: group.clone() };
    figure.row(115.0, [titled("symmetries", Symmetries { group: group.clone(), generators })]);
    figure.row(
        275.0,
        [titled("an example chain", example), titled("the group's graph", Cayley { group, generators })],
    );
    Ok(figure)
}

/// The powers of the rotation, in order.
fn rotations(group: &Group, rotation: Element) -> Vec<Element> {
    let next =
        |&power: &Element| Some(group.compose(power, rotation)).filter(|&next| next != group.identity());
    std::iter::successors(Some(group.identity()), next).collect()
}

fn corner_angle(corner: usize, corners: usize) -> f64 {
    TAU * corner as f64 / corners as f64 - FRAC_PI_2
}

struct Symmetries {
    group: Group,
    generators: [Element; 2],
}

impl Panel for Symmetries {
    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let (group, [rotation, reflection]) = (&self.group, self.generators);
        // A corner is a coset of the reflection that fixes the top one, and the group moves cosets.
        let turns = rotations(group, rotation);
        let corner_of = |element| {
            turns.iter().position(|&turn| [turn, group.compose(turn, reflection)].contains(&element))
        };
        for element in 0..group.order() {
            let centre = frame.at((element as f64 + 0.5) / group.order() as f64, 0.5);
            let corner = |index: usize, reach: f64| towards(centre, corner_angle(index, turns.len()), reach);
            let outline: Vec<_> = (0..=turns.len()).map(|index| corner(index, 32.0)).collect();
            canvas.polygon(&outline, FAINT, 1.0)?;
            canvas.line(&outline, INK, 0.9, Dash::Solid)?;
            for (number, &turn) in turns.iter().enumerate() {
                let lands = corner_of(group.compose(element, turn)).unwrap_or_default();
                canvas.text(&(number + 1).to_string(), corner(lands, 40.0), Type::new(LABEL))?;
                if lands == number && element != group.identity() {
                    canvas.line(&[corner(lands, 32.0), corner(lands, -23.0)], PURPLE, 1.2, Dash::Dashed)?;
                }
            }
            canvas.text(group.name(element), (centre.0, centre.1 + 38.0), Type::new(LABEL).bold())?;
        }
        Ok(())
    }
}

struct Example {
    group: Group,
    chain: Chain,
}

impl Panel for Example {
    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let (Self { group, chain }, text, faint) = (self, Type::new(LABEL), Type::new(SMALL).color(GREY));
        let shown = chain.text(group).replace('*', "∘");
        canvas.text("as shown", frame.at(0.5, 0.06), faint)?;
        canvas.text(&shown, frame.at(0.5, 0.13), text.fitting(&shown, frame.width))?;
        canvas.text("in chain order", frame.at(0.35, 0.27), faint)?;
        canvas.text("answer", frame.at(0.75, 0.27), faint)?;
        for index in 0..chain.clauses() {
            let level = 0.36 + 0.17 * index as f64;
            canvas.text(&format!("a{}", index + 1), frame.at(0.1, level), faint)?;
            canvas.text(&chain.clause_text(index, group).replace('*', "∘"), frame.at(0.35, level), text)?;
            canvas.text(group.name(chain.values()[index]), frame.at(0.75, level), text.bold())?;
            if index > 0 {
                canvas.rule(frame.at(0.35, level - 0.13), frame.at(0.35, level - 0.05), GREY)?;
                arrowhead(canvas, frame.at(0.35, level - 0.04), FRAC_PI_2, GREY)?;
            }
        }
        Ok(())
    }
}

struct Cayley {
    group: Group,
    generators: [Element; 2],
}

impl Panel for Cayley {
    fn keys(&self) -> Vec<Key> {
        GENERATORS
            .map(|(name, color)| Key { name: format!("∘ {name}"), color, mark: Mark::Line(Dash::Solid) })
            .to_vec()
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let (group, [rotation, reflection]) = (&self.group, self.generators);
        let turns = rotations(group, rotation);
        let mut places = vec![(0.0, 0.0); group.order()];
        for (index, &turn) in turns.iter().enumerate() {
            for (element, reach) in [(turn, 138.0), (group.compose(turn, reflection), 56.0)] {
                places[element] = towards(frame.at(0.5, 0.63), corner_angle(index, turns.len()), reach);
            }
        }
        for (element, &place) in places.iter().enumerate() {
            for (generator, (_, color)) in self.generators.into_iter().zip(GENERATORS) {
                arrow(canvas, place, places[group.compose(element, generator)], color)?;
            }
            node(canvas, place, group.name(element))?;
        }
        Ok(())
    }
}
