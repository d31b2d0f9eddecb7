//! The head that a checkpoint was saved with.

use super::{
    Tensors,
    config::{Config, unsupported},
};
use data::{
    Result,
    error::{require, usage},
};
use model::{Head, Linear, NamedTensor, Nonlinearity, Output};

/// What a family calls the tensors of its heads.
pub(super) struct HeadNames {
    pub language: Language,
    /// A sequence classifier's hidden layer, if it has one; `{base}` stands for the base model's prefix.
    pub pooler: Option<(&'static str, Nonlinearity)>,
    pub sequence: &'static str,
    pub token: &'static str,
}

pub(super) enum Language {
    NextToken {
        /// The names that the last matrix may have.
        matrix: &'static [&'static str],
        soft_cap: Option<f64>,
    },
    Masked {
        hidden: &'static str,
        nonlinearity: Nonlinearity,
        norm: &'static str,
        epsilon: f64,
        logits: &'static str,
        bias: &'static str,
    },
    /// A head for masked tokens whose transform the family's classifiers have too.
    MaskedLikeClassifiers {
        transform: Transform,
        /// The last matrix, and whether it has a bias.
        logits: (&'static str, bool),
        /// See [`Head::reads_mean`].
        reads_mean: bool,
    },
}

/// A hidden layer and a LayerNorm before a head's last matrix. Each name comes with whether there is a bias.
#[derive(Clone, Copy)]
pub(super) struct Transform {
    pub hidden: (&'static str, bool),
    pub nonlinearity: Nonlinearity,
    pub norm: (&'static str, bool),
    pub epsilon: f64,
}

impl Transform {
    /// Puts this transform between a stream of this width and a head of one matrix.
    fn before(self, head: Head, tensors: &mut Tensors, width: i64) -> Result<Head> {
        let (Self { hidden, nonlinearity, norm, epsilon }, features) = (self, head.logits.weight.size2()?.1);
        Ok(Head {
            hidden: Some((tensors.exact_linear(hidden.0, [features, width], hidden.1)?, nonlinearity)),
            norm: Some(tensors.centred_norm(norm.0, features, epsilon, norm.1)?),
            ..head
        })
    }
}

/// The names of a classifier's classes.
pub(super) fn labels(config: &Config<'_>) -> Result<Vec<String>> {
    // Two labels of the usual names are the default, and so not written.
    let named = config.file["id2label"].as_object().map_or(2, serde_json::Map::len);
    let count = config.size_or("num_labels", named as i64)?;
    // As in `transformers`, a count that contradicts the names discards them.
    let name = |id: i64| config.file["id2label"][id.to_string()].as_str().filter(|_| count == named as i64);
    Ok((0..count).map(|id| name(id).map_or(format!("LABEL_{id}"), String::from)).collect())
}

pub(super) fn read(
    config: &Config<'_>,
    names: &HeadNames,
    tensors: &mut Tensors,
    base: &str,
    width: i64,
    table: &NamedTensor,
) -> Result<Head> {
    let class = config.file["architectures"][0].as_str().unwrap_or_default();
    let is_any = |endings: &[&str]| endings.iter().any(|ending| class.ends_with(ending));
    if class.is_empty()
        || is_any(&["ForMaskedLM", "ForPreTraining", "ForCausalLM", "LMHeadModel", "DoubleHeadsModel"])
    {
        return language(config, &names.language, tensors, width, table);
    }
    require!(
        is_any(&["ForSequenceClassification", "ForTokenClassification"]),
        "was saved as a {class}, which has no head that is supported, so only its attention can be read; use a language \
         model or a classifier"
    );
    // A softmax would misread independent labels, or a single score.
    config.only("problem_type", "single_label_classification")?;
    let classes = labels(config)?.len() as i64;
    if classes < 2 {
        return Err(unsupported("num_labels", classes));
    }
    let (output, name, pooler) = match is_any(&["ForTokenClassification"]) {
        true => (Output::TokenLabel, names.token, None),
        false => (Output::SequenceLabel, names.sequence, names.pooler),
    };
    let hidden = pooler.map(|(name, nonlinearity)| {
        tensors
            .exact_linear(&name.replace("{base}", base), [width, width], true)
            .map(|map| (map, nonlinearity))
    });
    // Of the classifiers that `transformers` makes, only a decoder's for sequences has no bias.
    let is_decoder = matches!(names.language, Language::NextToken { .. });
    let is_new_with_bias =
        tensors.will_draw(&format!("{name}.weight")) && (!is_decoder || output == Output::TokenLabel);
    let has_bias = is_new_with_bias || tensors.has(&format!("{name}.bias"));
    let head = Head {
        hidden: hidden.transpose()?,
        ..Head::new(output, tensors.exact_linear(name, [classes, width], has_bias)?)
    };
    match names.language {
        Language::MaskedLikeClassifiers { transform, reads_mean, .. } => transform.before(
            Head { reads_mean: reads_mean && output == Output::SequenceLabel, ..head },
            tensors,
            width,
        ),
        _ => Ok(head),
    }
}

fn language(
    config: &Config<'_>,
    names: &Language,
    tensors: &mut Tensors,
    width: i64,
    table: &NamedTensor,
) -> Result<Head> {
    let (words, table_width) = table.size2()?;
    // As in `transformers`, a matrix in the file wins over a tie to the embedding.
    let mut unembedding = |names: &[&str]| {
        let names = Vec::from_iter(names.iter().map(|name| format!("{name}.weight")));
        match names.iter().find(|name| tensors.has(name)) {
            None if config.get("tie_word_embeddings")? => Ok(table.clone()),
            own => tensors
                .tensor(own.or(names.first()).ok_or_else(|| usage!("has no head"))?, &[words, table_width]),
        }
    };
    match *names {
        Language::NextToken { matrix, soft_cap } => {
            Ok(Head { soft_cap, ..Head::new(Output::NextToken, Linear::new(unembedding(matrix)?, None)) })
        }
        Language::Masked { hidden, nonlinearity, norm, epsilon, logits, bias } => {
            let (weight, own_bias) = (unembedding(&[logits])?, format!("{logits}.bias"));
            // A new untied head has a bias of its own too.
            let is_untied = weight.data_ptr() != table.data_ptr() && tensors.will_draw(bias);
            let bias = if tensors.has(&own_bias) || is_untied { &own_bias } else { bias };
            let head =
                Head::new(Output::MaskedToken, Linear::new(weight, Some(tensors.tensor(bias, &[words])?)));
            Transform { hidden: (hidden, true), nonlinearity, norm: (norm, true), epsilon }
                .before(head, tensors, width)
        }
        Language::MaskedLikeClassifiers { transform, logits: (logits, has_bias), .. } => {
            let weight = unembedding(&[logits])?;
            let bias = has_bias.then(|| tensors.tensor(&format!("{logits}.bias"), &[words])).transpose()?;
            transform.before(Head::new(Output::MaskedToken, Linear::new(weight, bias)), tensors, width)
        }
    }
}
