//! A token classifier of five-token LEGO chains, renumbered to our tokens and classes.

use tch::{Device, Tensor};

use crate::{
    config::Config,
    task::{Element, Group},
};
use data::{
    Result,
    error::{require, usage},
};
use hub::{
    TextTokenizer,
    trainable::{Conversion, Outputs, sample_tokens},
};
use model::{Encoder, Weights};

/// The logit of an element for which the classifier has no class.
const NEVER: f32 = -1e4;

/// The element that each label names, if any.
pub(super) fn elements(labels: &[String], group: &Group) -> Vec<Option<Element>> {
    labels.iter().map(|label| group.element(label.trim())).collect()
}

/// `renamed` pairs some of the task's words with the tokenizer's word for each. The converted weights are checked
/// against the outputs of `source`.
pub(super) fn convert(
    config: &Config,
    source: &mut Conversion,
    tokenizer: &TextTokenizer,
    renamed: &[(String, String)],
    labels: &[String],
) -> Result<Weights> {
    let (shape, vocabulary, story) = (config.shape(), config.vocabulary(), config.story());
    let mut weights = Weights::zeros(&shape);
    weights.adopt(&source.weights)?;
    if let Some((unknown, _)) = renamed.iter().find(|(ours, _)| !vocabulary.words().contains(ours)) {
        return Err(usage!(
            "--word names `{unknown}`, which is no word of the task; choose from: {}",
            vocabulary.words().join(" ")
        ));
    }
    let mut rows = Vec::new();
    // The first word is padding, which no chain holds.
    for ours in &vocabulary.words()[1..] {
        let given = renamed.iter().find(|pair| pair.0 == *ours).map(|pair| &pair.1);
        let word = given.unwrap_or(ours);
        require!(
            given.is_some() || tokenizer.gives(word),
            "has a tokenizer that does not give `{word}` as one token, but chains must be five tokens a clause between \
             [CLS] and [SEP]; if training put a token there, name it with --word '{ours}' THEIRS"
        );
        let pieces = tokenizer.pieces(word);
        require!(
            pieces.len() == 1 && !rows.contains(&pieces),
            "has a tokenizer with no token of its own for `{word}`; give its word for that with --word '{ours}' THEIRS"
        );
        rows.push(pieces);
    }
    weights.adopt_tokens(&source.weights, &[&[Vec::new()], &rows[..]].concat())?;

    let ([matrix, biases], width) = (source.take_classifier(labels.len())?, shape.model.width);
    let classes = elements(labels, &story.group);
    for (element, name) in story.group.names().iter().enumerate() {
        let mut own = (0..labels.len()).filter(|&class| classes[class] == Some(element));
        let class = own.next();
        require!(
            own.next().is_none(),
            "has two labels for `{name}`; name each class's element with --labels"
        );
        let answers =
            story.experiences.iter().any(|experience| experience.graph.elements().contains(&element));
        require!(
            class.is_some() || !answers,
            "has no label for `{name}`, which the story needs, among {}; name each class's element with --labels, or \
             give the story that it was trained on",
            labels.join(", ")
        );
        weights.get_mut("head.bias").unwrap_or_default()[element] =
            class.map_or(NEVER, |class| biases[class]);
        if let Some(class) = class {
            let row = &mut weights.get_mut("head.weight").unwrap_or_default()[element * width..][..width];
            row.copy_from_slice(&matrix[class * width..][..width]);
        }
    }

    // Our word N + 1 is their token `rows[N]`, and our class for an element is that element's number.
    let words = sample_tokens(rows.len(), shape.positions.min(source.weights.shape().positions));
    let theirs =
        Outputs::of(&source.original, &Vec::from_iter(words.iter().map(|&word| rows[word as usize][0])))?;
    let ours = Vec::from_iter(words.iter().map(|word| word + 1));
    let ours = Outputs::of(Encoder::new(&weights, Device::Cpu)?.model(), &ours)?;
    let named =
        classes.iter().enumerate().filter_map(|(class, element)| Some((class as i64, (*element)? as i64)));
    let (their_classes, our_classes): (Vec<_>, Vec<_>) = named.unzip();
    let on_classes = |outputs: Outputs, classes: &[i64]| -> Result<Outputs> {
        let classes = Tensor::f_from_slice(classes)?;
        Ok(Outputs {
            logits: outputs.logits.map(|all| all.f_index_select(-1, &classes)).transpose()?,
            ..outputs
        })
    };
    let mut ours = on_classes(ours, &our_classes)?;
    // A source whose head is not read as a classifier still has a stream to compare.
    ours.logits = ours.logits.filter(|_| theirs.logits.is_some());
    on_classes(theirs, &their_classes)?.check_copy(&ours, "the classifier")?;
    Ok(weights)
}
