//! Transformers with hand-set weights that solve experience 1, where spin is +1, mirror is -1, and
//! `reflect` multiplies by -1.
//!
//! Two devices make the encoder a plain program. One unit holds minus the sum of the others, so
//! LayerNorm finds no mean; and a huge epsilon makes its scale all but constant. Large weights make
//! GELU a ReLU and the softmax a look-up.

use lego_interp::{
    model::Weights,
    store::{Run, write_weights},
};

use crate::support::Scratch;

const LETTERS: usize = 26;
/// The units of the stream. The first two are each the start of a one-hot letter.
const VARIABLE: usize = 0;
const OPERAND: usize = LETTERS;
const RELATION: usize = 52;
const ROOT: usize = 53;
const SOLVED: usize = 54;
const VALUE: usize = 55;
/// The product of the last few relations.
const PRODUCT: usize = 56;
/// What attention fetched.
const FETCHED: usize = 57;
const BALANCE: usize = 58;
const WIDTH: usize = 59;
const HIDDEN: usize = 8;
const SHARP: f32 = 200.0;

struct Program {
    weights: Weights,
    block: usize,
    hidden_used: usize,
}

impl Program {
    fn set(&mut self, name: &str, index: usize, value: f32) {
        self.weights.get_mut(&name.replace('N', &self.block.to_string())).unwrap()[index] += value;
    }

    /// Adds to a unit of the stream, and takes as much from the balance.
    fn write(&mut self, name: &str, place: impl Fn(usize) -> usize, unit: usize, value: f32) {
        self.set(name, place(unit), value);
        self.set(name, place(BALANCE), -value);
    }

    fn new(run: &Run) -> Self {
        let mut program = Self { weights: Weights::zeros(&run.config().shape()), block: 1, hidden_used: 0 };
        for gain in program
            .weights
            .parameters()
            .to_vec()
            .into_iter()
            .filter(|parameter| parameter.name.ends_with("norm.weight"))
        {
            program.weights.values_mut()[gain.range].fill(10.0);
        }
        // Ids: 26 variables, 6 relations, then 6 values and 26 letters as operands.
        let [val, spin, reflect, mirror] = [0, 2, 3, 5];
        let mut embed = |id: usize, unit, value| {
            program.write("embedding.tokens.weight", |unit| id * WIDTH + unit, unit, value)
        };
        for letter in 0..LETTERS {
            embed(letter, VARIABLE + letter, 1.0);
            embed(38 + letter, OPERAND + letter, 1.0);
        }
        for (sign, relation, value) in [(1.0, val, spin), (-1.0, reflect, mirror)] {
            [RELATION, PRODUCT].into_iter().for_each(|unit| embed(26 + relation, unit, sign));
            [(VALUE, sign), (ROOT, 1.0), (SOLVED, 1.0)]
                .into_iter()
                .for_each(|(unit, amount)| embed(32 + value, unit, amount));
        }
        [(spin, 10.0), (mirror, -10.0)]
            .into_iter()
            .for_each(|(class, weight)| program.set("head.weight", class * WIDTH + VALUE, weight));
        [0, 1, 3, 4].into_iter().for_each(|class| program.set("head.bias", class, -20.0));
        program
    }

    /// Copies a unit of the previous clause, or of the root, to `FETCHED`.
    fn fetch(&mut self, unit: usize, from_root: bool) {
        if from_root {
            self.set("blockN.query.bias", 0, SHARP);
            self.set("blockN.key.weight", ROOT, 1.0);
        }
        for letter in (0..LETTERS).filter(|_| !from_root) {
            self.set("blockN.query.weight", letter * WIDTH + OPERAND + letter, SHARP);
            self.set("blockN.key.weight", letter * WIDTH + VARIABLE + letter, 1.0);
        }
        self.set("blockN.value.weight", unit, 1.0);
        self.write("blockN.output.weight", |unit| unit * WIDTH, FETCHED, 1.0);
        self.clear(FETCHED, &[]);
    }

    /// One hidden unit: `relu(reads + bias)` times each of `writes` is added to the stream.
    fn rule(&mut self, reads: &[(usize, f32)], bias: f32, writes: &[(usize, f32)]) {
        let hidden = self.hidden_used;
        self.hidden_used += 1;
        reads
            .iter()
            .for_each(|&(unit, weight)| self.set("blockN.up.weight", hidden * WIDTH + unit, SHARP * weight));
        self.set("blockN.up.bias", hidden, SHARP * bias);
        writes.iter().for_each(|&(unit, weight)| {
            self.write("blockN.down.weight", |unit| unit * HIDDEN + hidden, unit, weight / SHARP)
        });
    }

    fn clear(&mut self, unit: usize, gates: &[(usize, f32)]) {
        [1.0, -1.0]
            .into_iter()
            .for_each(|sign| self.rule(&[&[(unit, sign)], gates].concat(), 0.0, &[(unit, -sign)]));
    }

    /// Adds `FETCHED` times `factor` to `into`, except where `unless` is on; and turns on `marks`.
    fn multiply(&mut self, factor: usize, into: usize, unless: usize, marks: &[(usize, f32)]) {
        for (a, b) in [(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)] {
            self.rule(
                &[(FETCHED, a), (factor, b), (unless, -4.0)],
                -1.0,
                &[&[(into, a * b)], marks].concat(),
            );
        }
    }
}

fn plant(scratch: &Scratch, name: &str, model: &str, write: impl Fn(&mut Program)) -> Run {
    let sizes = format!("model.width={WIDTH} model.feed_forward={HIDDEN} model.norm_eps=100");
    let run = scratch.train(
        name,
        &format!(
            "{model} {sizes} train.epochs=1 train.epoch_steps=1 task.test_chains=1 record.capture=false"
        ),
    );
    let mut program = Program::new(&run);
    write(&mut program);
    write_weights(&scratch.path(name).join("step-1/model.safetensors"), &program.weights).unwrap();
    run
}

/// After experience 1, each of five layers solves one more variable from the one before.
pub fn looping(scratch: &Scratch, arch: &str) -> Run {
    plant(scratch, &format!("looping-{arch}"), &format!("model.arch={arch} model.layers=5"), |program| {
        for block in 1..=if arch == "bert" { 5 } else { 1 } {
            (program.block, program.hidden_used) = (block, 0);
            program.fetch(VALUE, false);
            program.multiply(RELATION, VALUE, SOLVED, &[(SOLVED, 1.0)]);
        }
    })
}

/// After experience 1, two layers multiply relations, and the third reads the root and jumps to the answer.
pub fn jumping(scratch: &Scratch) -> Run {
    plant(scratch, "jumping", "model.arch=bert model.layers=3", |program| {
        for block in 1..=2 {
            (program.block, program.hidden_used) = (block, 0);
            program.fetch(PRODUCT, false);
            program.clear(PRODUCT, &[(ROOT, -4.0)]);
            program.multiply(RELATION, PRODUCT, ROOT, &[]);
        }
        (program.block, program.hidden_used) = (3, 0);
        program.fetch(VALUE, true);
        program.multiply(PRODUCT, VALUE, ROOT, &[]);
    })
}
