//! The claims and figures of Redman, Johnson and Robinson (arXiv 2605.05495), and our further figures.

pub(crate) mod catalog;
pub(crate) mod claims;
mod figures;
