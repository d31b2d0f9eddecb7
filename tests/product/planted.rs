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
/// The width and the feed-forward size.
const COMPACT_SIZES: (usize, usize) = (59, 8);
/// Only on five tokens: a one-hot place of the clause, a one-hot role, and two units for `[CLS]`.
const PLACE: usize = 59;
const ROLE: usize = 65;
const IS_CLS: usize = 70;
const ON_CLS: usize = 71;
const TOKEN_SIZES: (usize, usize) = (72, 11);
const SHARP: f32 = 200.0;

struct Program {
    weights: Weights,
    sizes: (usize, usize),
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

    fn new(run: &Run, sizes: (usize, usize)) -> Self {
        let mut program =
            Self { weights: Weights::zeros(&run.config().shape()), sizes, block: 1, hidden_used: 0 };
        let width = sizes.0;
        for gain in program
            .weights
            .parameters()
            .to_vec()
            .into_iter()
            .filter(|parameter| parameter.name.ends_with("norm.weight"))
        {
            program.weights.values_mut()[gain.range].fill(10.0);
        }
        // In `compact`: 26 variables, 6 relations, then 6 values and 26 letters as operands. On five tokens: 5
        // special ones, 6 elements and 26 letters.
        let [variables, relations, values] = if sizes == TOKEN_SIZES { [11, 5, 5] } else { [0, 26, 32] };
        let [val, spin, reflect, mirror] = [0, 2, 3, 5];
        let mut embed = |id: usize, unit, value| {
            program.write("embedding.tokens.weight", |unit| id * width + unit, unit, value)
        };
        for letter in 0..LETTERS {
            embed(variables + letter, VARIABLE + letter, 1.0);
            if sizes == COMPACT_SIZES {
                embed(38 + letter, OPERAND + letter, 1.0);
            }
        }
        for (sign, relation, value) in [(1.0, val, spin), (-1.0, reflect, mirror)] {
            [RELATION, PRODUCT].into_iter().for_each(|unit| embed(relations + relation, unit, sign));
            [(VALUE, sign), (ROOT, 1.0), (SOLVED, 1.0)]
                .into_iter()
                .for_each(|(unit, amount)| embed(values + value, unit, amount));
        }
        [(spin, 10.0), (mirror, -10.0)]
            .into_iter()
            .for_each(|(class, weight)| program.set("head.weight", class * width + VALUE, weight));
        [0, 1, 3, 4].into_iter().for_each(|class| program.set("head.bias", class, -20.0));
        program
    }

    /// Copies a unit of the previous clause, or of the root, to `FETCHED`.
    fn fetch(&mut self, unit: usize, from_root: bool) {
        let width = self.sizes.0;
        if self.sizes == TOKEN_SIZES {
            // A clause's variable token speaks for it.
            self.set("blockN.query.bias", LETTERS, SHARP);
            self.set("blockN.key.weight", LETTERS * width + ROLE, 1.0);
            self.count_on_idle_attention();
        }
        if from_root {
            self.set("blockN.query.bias", 0, SHARP);
            self.set("blockN.key.weight", ROOT, 1.0);
        }
        for letter in (0..LETTERS).filter(|_| !from_root) {
            self.set("blockN.query.weight", letter * width + OPERAND + letter, SHARP);
            self.set("blockN.key.weight", letter * width + VARIABLE + letter, 1.0);
        }
        self.set("blockN.value.weight", unit, 1.0);
        self.write("blockN.output.weight", |unit| unit * width, FETCHED, 1.0);
        self.clear(FETCHED, &[]);
    }

    /// Two layers that bring each clause's operand, and then its relation, to its variable token.
    fn gather_clauses(&mut self) {
        let width = self.sizes.0;
        self.write("embedding.positions.weight", |unit| unit, IS_CLS, 1.0);
        for token in 0..30 {
            for unit in [PLACE + token / 5, ROLE + token % 5] {
                self.write("embedding.positions.weight", |unit| (token + 1) * width + unit, unit, 1.0);
            }
        }
        let letters = (0..LETTERS).map(|letter| (VARIABLE + letter, OPERAND + letter));
        let of_operand = Vec::from_iter(letters.chain([VALUE, ROOT, SOLVED].map(|unit| (unit, unit))));
        for (block, role, moves) in
            [(1, 3, of_operand), (2, 2, vec![(RELATION, RELATION), (PRODUCT, PRODUCT)])]
        {
            self.block = block;
            for (row, key) in (PLACE..PLACE + 6).enumerate() {
                self.set("blockN.query.weight", row * width + key, SHARP);
                self.set("blockN.key.weight", row * width + key, 1.0);
            }
            self.set("blockN.query.bias", 6, SHARP);
            self.set("blockN.key.weight", 6 * width + ROLE + role, 1.0);
            for (row, (from, to)) in moves.into_iter().enumerate() {
                self.set("blockN.value.weight", row * width + from, 1.0);
                self.write("blockN.output.weight", |unit| unit * width + row, to, 1.0);
            }
        }
    }

    /// Head 2 spreads evenly over all tokens and learns nothing of the chain. But if `[CLS]` gets much more than
    /// its 1/32, as it does when edges are removed, the value is spoiled.
    fn count_on_idle_attention(&mut self) {
        let (width, head_2) = (self.sizes.0, self.sizes.0 / 2);
        self.set("blockN.value.weight", head_2 * width + IS_CLS, 32.0);
        self.write("blockN.output.weight", |unit| unit * width + head_2, ON_CLS, 1.0);
        self.rule(&[(ON_CLS, 1.0)], -1.5, &[(VALUE, 3.0)]);
        self.rule(&[(ON_CLS, 1.0)], 0.0, &[(ON_CLS, -1.0)]);
    }

    /// One hidden unit: `relu(reads + bias)` times each of `writes` is added to the stream.
    fn rule(&mut self, reads: &[(usize, f32)], bias: f32, writes: &[(usize, f32)]) {
        let (hidden, (width, hidden_size)) = (self.hidden_used, self.sizes);
        self.hidden_used += 1;
        reads
            .iter()
            .for_each(|&(unit, weight)| self.set("blockN.up.weight", hidden * width + unit, SHARP * weight));
        self.set("blockN.up.bias", hidden, SHARP * bias);
        writes.iter().for_each(|&(unit, weight)| {
            self.write("blockN.down.weight", |unit| unit * hidden_size + hidden, unit, weight / SHARP)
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

/// `write` is given each of so many blocks, with its number. On five tokens they follow two that gather the clauses.
fn plant(
    scratch: &Scratch,
    name: &str,
    model: &str,
    blocks: usize,
    write: impl Fn(&mut Program, usize),
) -> Run {
    let on_tokens = model.contains("task.encoding=tokens");
    let sizes @ (width, hidden) = if on_tokens { TOKEN_SIZES } else { COMPACT_SIZES };
    let run = scratch.train(
        name,
        &format!(
            "{model} model.width={width} model.feed_forward={hidden} model.norm_eps=100 train.epochs=1 \
             train.epoch_steps=1 task.test_chains=1 record.capture=false"
        ),
    );
    let mut program = Program::new(&run, sizes);
    if on_tokens {
        program.gather_clauses();
    }
    for block in 1..=blocks {
        (program.block, program.hidden_used) = (block + if on_tokens { 2 } else { 0 }, 0);
        write(&mut program, block);
    }
    write_weights(&scratch.path(name).join("step-1/model.safetensors"), &program.weights).unwrap();
    run
}

fn step_of_loop(program: &mut Program, _: usize) {
    program.fetch(VALUE, false);
    program.multiply(RELATION, VALUE, SOLVED, &[(SOLVED, 1.0)]);
}

fn step_of_jump(program: &mut Program, block: usize) {
    if block < 3 {
        program.fetch(PRODUCT, false);
        program.clear(PRODUCT, &[(ROOT, -4.0)]);
        program.multiply(RELATION, PRODUCT, ROOT, &[]);
    } else {
        program.fetch(VALUE, true);
        program.multiply(PRODUCT, VALUE, ROOT, &[]);
    }
}

/// After experience 1, each of five layers solves one more variable from the one before.
pub fn looping(scratch: &Scratch, arch: &str) -> Run {
    let (model, blocks) = (format!("model.arch={arch} model.layers=5"), if arch == "bert" { 5 } else { 1 });
    plant(scratch, &format!("looping-{arch}"), &model, blocks, step_of_loop)
}

/// After experience 1, two layers multiply relations, and the third reads the root and jumps to the answer.
pub fn jumping(scratch: &Scratch) -> Run {
    plant(scratch, "jumping", "model.arch=bert model.layers=3", 3, step_of_jump)
}

/// The runs `looping-tokens` and `jumping-tokens`: the same on five tokens a clause, up to a4.
pub fn on_five_tokens(scratch: &Scratch) {
    let model = "task.encoding=tokens model.arch=bert model.layers=5 model.heads=2";
    drop(plant(scratch, "looping-tokens", model, 3, step_of_loop));
    drop(plant(scratch, "jumping-tokens", model, 3, step_of_jump));
}
