use lego_interp::{
    analysis::Queries,
    inspect::{Inputs, Subject},
    store::{Capture, Pick},
};
use ndarray::Axis;

use crate::support::{Scratch, TINY, assert_near};

#[test]
fn capturing_at_every_step_changes_nothing_and_sees_no_dropout() {
    for engine in ["fused", "libtorch"] {
        let scratch = Scratch::new();
        let settings = format!(
            "{TINY} task.story=full train.epochs=10 train.epoch_steps=1 model.attention_dropout=0.5 compute.engine={engine}"
        );
        let always = scratch.train("always", &format!("{settings} record.every=1"));
        let never = scratch
            .train("never", &format!("{settings} record.capture=false record.mastery=false record.inputs=1"));
        let last = |run: &lego_interp::store::Run| {
            run.weights(run.snapshot(Pick::Last).unwrap()).unwrap().values().to_vec()
        };
        assert!(last(&always) == last(&never));
        assert!(never.capture(&never.snapshots()[1], "1").unwrap().is_none());

        assert_eq!(always.snapshots().len(), 21);
        let mut inputs = Vec::new();
        for snapshot in always.snapshots() {
            let mut capture = always.capture(snapshot, "full").unwrap().unwrap();
            inputs.push(capture.batch(0..10).unwrap());
            for patterns in (1..=4).map(|layer| capture.patterns(layer, 0..10).unwrap()) {
                assert_eq!(patterns.dim(), (10, 2, 6, 6));
                assert!(patterns.iter().all(|value| (0.0..=1.0).contains(value)));
                assert!(patterns.sum_axis(Axis(3)).iter().all(|sum| (sum - 1.0).abs() < 1e-5));
            }
        }
        assert!(inputs.iter().all(|batch| *batch == inputs[0]));
    }
}

#[test]
fn the_weights_and_the_training_log_give_the_same_signatures() {
    let scratch = Scratch::new();
    // More inputs than go through the model at once, and more than are scored.
    let run =
        scratch.train("run", &format!("{TINY} task.encoding=tokens record.inputs=150 model.init_std=0.5"));
    let subject = Subject::new(&run, Pick::After(2), Some("1")).unwrap();
    let layer = &subject.attention(&subject.test_inputs(150)).unwrap()[2];
    let found = layer.signatures(Queries::of(Some(2), Some(4))).unwrap().first_clause_concentration.unwrap();
    let log = run.signatures().unwrap();
    let place = [("epoch", "6"), ("tested_on", "1"), ("layer", "3"), ("head", "2"), ("role", "operand")];
    let rows = place.into_iter().fold(log.rows(), |rows, (column, value)| rows.with(column, value).unwrap());
    assert_near(rows.first().unwrap().number("first_clause_concentration").unwrap(), found, 1e-5);
}

#[test]
fn save_writes_any_sites_and_never_replaces_weights() {
    let scratch = Scratch::new();
    let run = scratch.train("run", TINY);
    scratch.ok(
        "attn --ckpt run --inputs 400 --save out/sites.safetensors --sites Residual,keys,embedding,attention",
    );
    let bytes = std::fs::read(scratch.path("out/sites.safetensors")).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    for (name, shape) in [
        ("layer4.residual", &[400, 6, 16][..]),
        ("layer1.keys", &[400, 2, 6, 8]),
        ("embedding", &[400, 6, 16]),
        ("mask", &[400, 6]),
    ] {
        assert_eq!(file.tensor(name).unwrap().shape(), shape);
    }
    let last = Inputs::Test { set: "3".into(), count: 400, clauses: 6 }
        .batches(run.config())
        .unwrap()
        .last()
        .unwrap()
        .unwrap();
    assert_eq!(
        Capture::open(&scratch.path("out/sites.safetensors"))
            .unwrap()
            .batch(400 - last.inputs()..400)
            .unwrap(),
        last
    );
    scratch.fails("attn --ckpt run --save run/step-0/model.safetensors", 2, &["left alone"]);
    scratch.fails("attn --ckpt run --save run/step-0/attention-on-1.safetensors", 2, &["left alone"]);
    scratch.fails("attn --ckpt run --save run/accuracy.csv", 2, &["must end in .safetensors"]);
    scratch.fails("attn --ckpt run --save x --sites residaul", 2, &["did you mean `residual`"]);
}
