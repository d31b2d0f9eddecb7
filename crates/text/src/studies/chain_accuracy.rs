//! How far along a chain a decoder gets, also past the variables that training asks for.

use serde_json::json;

use super::chains::{BATCH, ChainSubject};
use crate::Run;
use data::{Result, analysis::Table};
use lego::task::Chain;
use model::{GenerationOptions, NoHook};
use train::{
    Sequence,
    engine::{Batch, judge},
};

/// For each variable: `accuracy` when the model writes all of its answer itself, and `accuracy_given_steps` when the
/// true steps before that variable are given. Without written steps, the two are the same.
pub(super) fn table(run: &Run) -> Result<Table> {
    ChainSubject::table(run, |subject| {
        let chains =
            Vec::from_iter((0..subject.chains()).map(|index| subject.texts.test_chains().chain(index)));
        let (clauses, total) = (chains[0].clauses(), chains.len() as f64);
        let (mut free, mut given) = (vec![0; clauses], vec![0; clauses]);
        for chains in chains.chunks(BATCH) {
            data::interrupt::check()?;
            for (asked, right) in given.iter_mut().enumerate() {
                *right += right_when_asked(subject, chains, asked)?;
            }
            if subject.task.steps {
                right_steps(subject, chains)?.into_iter().for_each(|step| free[step] += 1);
            }
        }
        let free = if subject.task.steps { &free } else { &given };
        Ok(Table::of(free.iter().zip(&given).zip(1..).map(|((&free, &given), position)| {
            json!({
                "position": position, "accuracy": free as f64 / total, "accuracy_given_steps": given as f64 / total,
                "chance": subject.texts.chance(position),
            })
        })))
    })
}

fn right_when_asked(subject: &ChainSubject<'_>, chains: &[Chain], asked: usize) -> Result<usize> {
    let sequence = |chain| {
        let question = subject.tokenize(&subject.texts.question(chain, asked))?;
        Ok(Sequence { prompt: question.prompt, targets: question.targets })
    };
    let sequences = chains.iter().map(sequence).collect::<Result<Vec<_>>>()?;
    let verdicts = judge(&subject.checkpoint.model, &Batch::of(&sequences)?)?;
    Ok(verdicts.iter().filter(|answer| answer.iter().all(|token| token.is_right)).count())
}

/// The index of every step that greedy generation gets right.
fn right_steps(subject: &ChainSubject<'_>, chains: &[Chain]) -> Result<Vec<usize>> {
    let examples = Vec::from_iter(chains.iter().map(|chain| subject.texts.worked_through(chain)));
    let (mut prompts, mut tokens) = (Vec::new(), 0);
    for example in &examples {
        let whole = subject.tokenize(example)?;
        prompts.push(whole.question());
        // A wrong word may have more tokens than the right one.
        tokens = tokens.max(2 * whole.targets.len());
    }
    let positions = Some(subject.checkpoint.numbering.limit);
    let options = GenerationOptions { tokens, positions, ..GenerationOptions::default() };
    let written = subject.checkpoint.model.generate(&prompts, &options, &mut NoHook, |_| Ok(()))?;
    let texts = written.iter().map(|text| subject.checkpoint.tokenizer.decode(&text.tokens));
    Ok(texts
        .zip(&examples)
        .flat_map(|(text, example)| equal_steps(&text, example.prompt_and_answer().1))
        .collect())
}

/// The indices of the steps that name the same variable and the same value in two answers.
fn equal_steps(written: &str, truth: &str) -> Vec<usize> {
    let [written, truth] = [written, truth].map(|text| Vec::from_iter(text.split_whitespace()));
    let steps = written.chunks(2).zip(truth.chunks(2)).enumerate();
    steps.filter(|(_, (written, truth))| written == truth).map(|(step, _)| step).collect()
}

#[test]
fn a_step_needs_its_variable_and_its_value_in_its_own_place() {
    assert_eq!(
        equal_steps("a spin b spin x mirror d mirror e", " a spin b mirror c mirror d mirror e spin"),
        [0, 3]
    );
    assert!(equal_steps("b mirror a spin", " a spin b mirror").is_empty());
}
