//! A hook of your own: does run7 still work if every clause attends to just one other?
//!
//!     cargo run --release --example own_hook

use lego_interp::{
    Result,
    inspect::Subject,
    model::{Hook, Mode, NoHook, Part, Site},
    store::{Pick, Run},
};
use tch::{Kind, Tensor};

/// Gives all of each query's attention to its strongest key.
struct HardAttention;

impl Hook for HardAttention {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let Site::Layer(_, Part::Pattern) = site else { return Ok(tensor) };
        let keys = tensor.size4()?.3;
        Ok(tensor.f_argmax(-1, false)?.f_one_hot(keys)?.f_to_kind(Kind::Float)?)
    }
}

fn main() -> Result<()> {
    let run = Run::open("run7")?;
    let subject = Subject::new(&run, Pick::Last, None)?;
    let batch = run.config().vocabulary().encode(&subject.test_chains()?.chains(0..500))?;
    let (input, labels) = (subject.encoder().input(&batch)?, Tensor::try_from(&batch.labels)?);
    for (name, hook) in [("soft", &mut NoHook as &mut dyn Hook), ("hard", &mut HardAttention)] {
        let answers = subject.encoder().forward(&input, Mode::Eval, hook)?.f_argmax(-1, false)?;
        let accuracy =
            Vec::<f64>::try_from(answers.f_eq_tensor(&labels)?.f_mean_dim(0, false, Kind::Double)?)?;
        println!("{name} attention, a1 to a6: {accuracy:.2?}");
    }
    Ok(())
}
