//! A learner against libtorch's own autograd and Adam, and on data whose features are known.

use dictionary::{Architecture, Engine, Learner, Parts, Settings, Vectors};
use tch::{
    Device, Kind, Tensor,
    nn::{Adam, OptimizerConfig, VarStore},
};

use data::random::{Purpose, stream};
use rand::RngExt;
use rand_distr::StandardNormal;

const ENGINES: [Engine; 3] = [Engine::Kernels, Engine::FloatKernels, Engine::Libtorch];

/// Rows of length about 1. Tests run side by side, so libtorch's shared generator would not repeat itself.
fn noise(seed: u64, rows: i64, width: i64) -> Tensor {
    tch::set_num_threads(1);
    let values = stream(seed, Purpose::Weights, [0, 0]).sample_iter::<f32, _>(StandardNormal);
    Tensor::from_slice(&Vec::from_iter(values.take((rows * width) as usize))).view([rows, width])
        / (width as f64).sqrt()
}

fn unit(rows: &Tensor) -> Tensor {
    rows / rows.norm_scalaropt_dim(2, 1, true)
}

fn settings(width: usize, [features, k, batch, steps]: [usize; 4]) -> Settings {
    Settings { features, k, batch, ..Settings::usual(width, batch * steps, 1) }
}

/// The four parts, without their padding.
fn unpadded(parts: Parts, [input, output]: [i64; 2]) -> [Tensor; 4] {
    let Parts { encoder, encoder_bias, decoder, decoder_bias } = parts;
    [
        encoder.narrow(1, 0, input),
        encoder_bias,
        decoder.narrow(1, 0, output),
        decoder_bias.narrow(0, 0, output),
    ]
}

fn plain_loss(
    [encoder, encoder_bias, decoder, decoder_bias]: &[Tensor; 4],
    data: [&Tensor; 2],
    settings: &Settings,
) -> Tensor {
    let positive = (data[0].matmul(&encoder.tr()) + encoder_bias).relu();
    let (rivals, k) = match settings.architecture {
        Architecture::TopK => (positive.shallow_clone(), settings.k),
        Architecture::BatchTopK => (positive.view([1, -1]), settings.k * settings.batch),
    };
    let (values, places) = rivals.topk(k as i64, 1, true, true);
    let activations = rivals.zeros_like().scatter(1, &places, &values).view_as(&positive);
    (activations.matmul(&unit(decoder)) + decoder_bias - data[1]).square().sum(None) / settings.batch as f64
}

#[test]
fn gradients_and_twenty_steps_are_those_of_autograd_and_adam() {
    // No size is a multiple of a tile, a panel or a vector.
    let cases = [
        (Architecture::TopK, [70, 70], false),
        (Architecture::BatchTopK, [20, 20], false),
        (Architecture::TopK, [20, 70], false),
        (Architecture::BatchTopK, [70, 20], true),
    ];
    for ((architecture, widths, is_frozen), engine) in
        cases.into_iter().flat_map(|case| ENGINES.map(|engine| (case, engine)))
    {
        let settings = Settings { architecture, engine, ..settings(widths[1] as usize, [101, 5, 277, 20]) };
        let (case, mixing) =
            (format!("{architecture} {widths:?} by {engine:?}"), noise(99, widths[0], widths[1]));
        let batch = |step| {
            let inputs = noise(step, 277, widths[0]);
            let targets = (widths[0] != widths[1]).then(|| inputs.matmul(&mixing));
            (Vectors::new(&inputs, targets.as_ref()).unwrap(), targets.unwrap_or(inputs.copy()), inputs)
        };
        let (mut learner, store) =
            (Learner::new(&settings, is_frozen, &batch(50).0).unwrap(), VarStore::new(Device::Cpu));
        let first = unpadded(learner.weights.parts().unwrap(), widths).map(|part| part.copy());
        let mut plain = [0, 1, 2, 3].map(|part| match part == 2 && is_frozen {
            true => first[part].copy(),
            false => store.root().var_copy(&part.to_string(), &first[part]),
        });
        let mut adam = Adam::default().build(&store, 0.0).unwrap();
        for step in 0..20 {
            let (vectors, targets, inputs) = batch(step);
            let (found, expected) =
                (learner.step(&vectors).unwrap(), plain_loss(&plain, [&inputs, &targets], &settings));
            assert!((found - expected.double_value(&[])).abs() < 1e-5, "{case}: the loss of step {step}");
            adam.set_lr(settings.rate(step));
            adam.backward_step(&expected);
            tch::no_grad(|| {
                let normalised = unit(&plain[2]);
                plain[2].copy_(&normalised);
            });
            for (found, part) in unpadded(learner.gradient.parts().unwrap(), widths).iter().zip(&plain) {
                let expected = if part.requires_grad() { part.grad() } else { part.zeros_like() };
                assert!(found.allclose(&expected, 1e-3, 1e-6, false), "{case}: the gradient of step {step}");
            }
        }
        assert_eq!(learner.history.revived, 0);
        for ((found, expected), first) in
            unpadded(learner.weights.parts().unwrap(), widths).iter().zip(&plain).zip(&first)
        {
            assert!(found.allclose(expected, 0.0, 1e-4, false), "{case}: the weights");
            assert_eq!(
                found.allclose(first, 0.0, 1e-2, false),
                !expected.requires_grad(),
                "{case}: what moved"
            );
        }
    }
}

#[test]
fn neither_integers_nor_threads_change_a_bit() {
    for architecture in [Architecture::TopK, Architecture::BatchTopK] {
        // One huge coordinate makes the integers coarse, and repeated tokens make ties.
        let batch = |step| {
            let rows = noise(step, 300, 130);
            drop(rows.narrow(0, 0, 100).select(1, 7).g_mul_scalar_(40.0));
            drop(rows.get(299).zero_());
            Vectors::new(&Tensor::cat(&[&rows, &rows.narrow(0, 90, 30)], 0), None).unwrap()
        };
        let batches = Vec::from_iter((0..12).map(batch));
        let [first, others @ ..] = [(Engine::FloatKernels, 1), (Engine::Kernels, 1), (Engine::Kernels, 3)]
            .map(|(engine, threads)| {
                let settings = Settings { architecture, engine, ..settings(130, [700, 9, 330, 12]) };
                let mut learner = Learner::new(&settings, false, &batches[0]).unwrap();
                tch::set_num_threads(threads);
                batches.iter().for_each(|batch| _ = learner.step(batch).unwrap());
                tch::set_num_threads(1);
                learner.weights.parts().unwrap()
            });
        assert!(
            others
                .iter()
                .all(|other| other.encoder.equal(&first.encoder) && other.decoder.equal(&first.decoder))
        );
    }
}

/// 96 directions in 48 dimensions. Each token is a sum of three of them.
fn planted(directions: &Tensor, seed: u64) -> Vectors {
    let (_, chosen) = noise(seed, 256, 96).topk(3, 1, true, false);
    let sizes = noise(seed + 5000, 256, 3).abs() * 0.3 + 0.4;
    let activations = Tensor::zeros([256, 96], (Kind::Float, Device::Cpu)).scatter(1, &chosen, &sizes);
    Vectors::new(&activations.matmul(directions), None).unwrap()
}

/// The share of the directions that have a feature with a cosine above 0.95.
fn recovered(learner: &Learner, directions: &Tensor) -> f64 {
    let cosines = directions.matmul(&learner.weights.parts().unwrap().decoder.narrow(1, 0, 48).tr());
    cosines.amax(1, false).gt(0.95).mean(Kind::Double).double_value(&[])
}

#[test]
fn planted_features_are_recovered_and_none_are_found_in_noise() {
    let directions = unit(&noise(7777, 96, 48));
    let trained = |architecture, is_frozen, batch: &dyn Fn(u64) -> Vectors| {
        let settings = Settings { architecture, ..settings(48, [144, 3, 256, 600]) };
        let mut learner = Learner::new(&settings, is_frozen, &batch(999)).unwrap();
        (0..600).for_each(|step| _ = learner.step(&batch(step)).unwrap());
        recovered(&learner, &directions)
    };
    for architecture in [Architecture::TopK, Architecture::BatchTopK] {
        let share = trained(architecture, false, &|seed| planted(&directions, seed));
        assert!(share >= 0.95, "{architecture} recovered {share}");
    }
    assert_eq!(trained(Architecture::TopK, true, &|seed| planted(&directions, seed)), 0.0);
    assert_eq!(
        trained(Architecture::TopK, false, &|seed| Vectors::new(&noise(seed, 256, 48), None).unwrap()),
        0.0
    );
}

#[test]
fn dead_features_come_back_and_learn() {
    let (directions, settings) = (unit(&noise(7777, 96, 48)), settings(48, [144, 3, 256, 600]));
    let mut learner = Learner::new(&settings, false, &planted(&directions, 999)).unwrap();
    // These features get no gradient, so nothing but revival can wake them.
    drop(learner.weights.parts().unwrap().encoder_bias.narrow(0, 0, 120).fill_(-100.0));
    (0..600).for_each(|step| _ = learner.step(&planted(&directions, step)).unwrap());
    let alive = learner.history.frequencies().iter().filter(|&&share| share > 0.0).count();
    assert!(learner.history.revived >= 120 && alive >= 96, "{alive} are alive");
    assert!(recovered(&learner, &directions) >= 0.9, "{}", recovered(&learner, &directions));
}
