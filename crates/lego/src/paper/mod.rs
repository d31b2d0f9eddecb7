//! The claims and figures of Redman, Johnson and Robinson (arXiv 2605.05495), and our further figures.

pub mod catalog;
pub mod claims;
mod figures;
