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
    /// The names that the last matrix may have.
    NextToken(&'static [&'static str]),
    Masked {
        hidden: &'static str,
        nonlinearity: Nonlinearity,
        norm: &'static str,
        epsilon: f64,
        logits: &'static str,
        bias: &'static str,
    },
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
    let is_new_with_bias =
        tensors.will_draw(&format!("{name}.weight")) && (pooler.is_some() || output == Output::TokenLabel);
    let has_bias = is_new_with_bias || tensors.has(&format!("{name}.bias"));
    Ok(Head {
        output,
        hidden: hidden.transpose()?,
        norm: None,
        logits: tensors.exact_linear(name, [classes, width], has_bias)?,
    })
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
    Ok(match *names {
        Language::NextToken(names) => Head {
            output: Output::NextToken,
            hidden: None,
            norm: None,
            logits: Linear::new(unembedding(names)?, None),
        },
        Language::Masked { hidden, nonlinearity, norm, epsilon, logits, bias } => {
            let (weight, own_bias) = (unembedding(&[logits])?, format!("{logits}.bias"));
            // A new untied head has a bias of its own too.
            let is_untied = weight.data_ptr() != table.data_ptr() && tensors.will_draw(bias);
            let bias = if tensors.has(&own_bias) || is_untied { &own_bias } else { bias };
            Head {
                output: Output::MaskedToken,
                logits: Linear::new(weight, Some(tensors.tensor(bias, &[words])?)),
                hidden: Some((tensors.exact_linear(hidden, [table_width, width], true)?, nonlinearity)),
                norm: Some(tensors.layer_norm(norm, table_width, epsilon)?),
            }
        }
    })
}
