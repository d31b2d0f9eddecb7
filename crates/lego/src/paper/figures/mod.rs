//! The figures that rest on studies: the six of Redman, Johnson and Robinson, and ours.

mod circuits;
mod composition;
mod d4;
mod decoders;
mod deep;
mod dots;
mod forgetting;
mod graphs;
mod league;
mod looped;
mod mechanism;
mod optimizers;
mod readings;
mod replay;
mod scale;
mod seeds;
mod signatures;
mod studies;
mod sweep;
mod task;
mod variants;

use studies::MODELS;
pub(super) use studies::Studies;

use data::Result;
use figure::Figure;

pub(super) struct Recipe {
    pub name: &'static str,
    pub studies: &'static [&'static str],
    pub draw: fn(&Studies<'_>) -> Result<Figure>,
}

pub(super) const FIGURES: &[Recipe] = &[
    Recipe { name: "fig1", studies: &[], draw: task::figure },
    Recipe { name: "fig2", studies: &["deep"], draw: deep::figure },
    Recipe { name: "fig3", studies: &["sweep"], draw: sweep::figure },
    Recipe { name: "fig4", studies: &["minimal", "tokens"], draw: signatures::figure },
    Recipe { name: "fig5", studies: &["replay"], draw: replay::figure },
    Recipe { name: "fig6", studies: &["composition"], draw: composition::figure },
    Recipe { name: "fig7", studies: &["optimizers"], draw: optimizers::figure },
    Recipe { name: "scale", studies: &["scale"], draw: scale::figure },
    Recipe { name: "readings", studies: &["readings"], draw: readings::figure },
    Recipe { name: "mechanism", studies: &["mechanism", "tokens"], draw: mechanism::figure },
    Recipe { name: "forgetting", studies: &["mechanism"], draw: forgetting::figure },
    Recipe { name: "circuits", studies: &["circuits"], draw: circuits::figure },
    Recipe { name: "decoders", studies: &["lego-text", "facts"], draw: decoders::figure },
    Recipe { name: "league", studies: &["league"], draw: league::league },
    Recipe { name: "generative", studies: &["generative"], draw: league::generative },
    Recipe { name: "d4", studies: &["d4"], draw: d4::figure },
    Recipe { name: "sharing", studies: &["sharing"], draw: variants::sharing },
    Recipe { name: "variants", studies: &["variants"], draw: variants::variants },
    Recipe { name: "looped", studies: &["looped"], draw: looped::figure },
];
