// SHIM: return a `Delivery` of a `jobs::Outcome`.
#![allow(dead_code)]

use std::path::PathBuf;

use serde_json::Value;

use super::{delivery::Delivery, figure_out::FigureFile};
use crate::{
    figure::{Figure, Page},
    jobs,
};
use data::{Error, Result};
use interp::circuit::Circuit;

#[derive(Default)]
pub struct Outcome {
    pub text: String,
    pub json: Value,
    pub figure: Option<Result<Figure>>,
    pub page: Option<Result<Page>>,
    pub circuit: Option<Circuit>,
    pub failure: Option<Error>,
    pub(super) figure_file: Option<(FigureFile, &'static str)>,
    pub(super) page_file: Option<PathBuf>,
}

impl Outcome {
    pub(super) fn new(text: String, json: Value) -> Self {
        let jobs::Outcome { text, json, .. } = jobs::Outcome::new(text, json);
        Self { text, json, ..Self::default() }
    }

    pub(super) fn with_figure(self, figure: Result<Figure>, file: FigureFile, noun: &'static str) -> Self {
        Self { figure: Some(figure), figure_file: Some((file, noun)), ..self }
    }
}

impl From<Outcome> for jobs::Outcome {
    fn from(old: Outcome) -> Self {
        Delivery::from(old).outcome
    }
}

impl From<Outcome> for Delivery {
    fn from(Outcome { text, json, figure, page, circuit, failure, figure_file, page_file }: Outcome) -> Self {
        Self {
            outcome: jobs::Outcome { text, json, figure, page, circuit, failure, ..Default::default() },
            figure_file,
            page_file,
        }
    }
}
