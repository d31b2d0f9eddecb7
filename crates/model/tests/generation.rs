//! A cached decoder gives what an uncached one does, and generation ends for the right reason.

use model::{
    Attention, Block, Embedding, FeedForward, Generation, GenerationOptions, Head, Hook, Input,
    KeyValueCache, Linear, Model, NamedTensor, NoHook, Nonlinearity, Norm, Output, Part, Prompt, Prompts,
    Rotary, Sampling, Site, StopReason, Wiring,
};
use rand::RngExt;
use tch::Tensor;

use data::random::{Purpose, stream};

const VOCABULARY: i64 = 11;
const POSITIONS: usize = 12;
const WIDTH: i64 = 16;

/// Three layers of four heads, with `key_heads` heads of keys and values. `turned` pairs of features rotate; with none,
/// positions are learned.
fn decoder(wiring: Wiring, key_heads: i64, turned: usize, is_looped: bool) -> Model {
    tch::set_num_threads(1);
    let random = std::cell::RefCell::new(stream(1, Purpose::Weights, [0, 0]));
    let tensor = |size: &[i64]| {
        let draw = |_| random.borrow_mut().random_range(-0.6f32..0.6);
        NamedTensor::new(
            "",
            Tensor::from_slice(&Vec::from_iter((0..size.iter().product()).map(draw))).view(size),
        )
    };
    let linear = |outputs| Linear::new(tensor(&[outputs, WIDTH]), Some(tensor(&[outputs])));
    let norm = |width| Some(Norm::rms(NamedTensor::new("", &*tensor(&[width]) + 1), 1e-5));
    let block = |index| {
        // One key head stands for Gemma: a window in the middle layer, a cap, and norms within both sublayers.
        let is_like_gemma = key_heads == 1;
        let extra_norm = |width| is_like_gemma.then(|| norm(width)).flatten();
        Block {
            attention: Attention {
                rotary: (turned > 0).then(|| Rotary::new(&[1.0, 0.3 + 0.1 * index as f32][..turned])),
                window: (is_like_gemma && index == 1).then_some(3),
                soft_cap: is_like_gemma.then_some(1.5),
                query_norm: extra_norm(WIDTH),
                key_norm: extra_norm(4),
                output_norm: extra_norm(WIDTH),
                ..Attention::new([WIDTH, 4 * key_heads, 4 * key_heads, WIDTH].map(linear), 4)
                    .with_causal_mask()
            },
            attention_norm: norm(WIDTH),
            feed_forward: FeedForward {
                output_norm: extra_norm(WIDTH),
                ..FeedForward::new(linear(WIDTH), linear(WIDTH), Nonlinearity::Gelu)
            },
            feed_forward_norm: norm(WIDTH),
        }
    };
    Model {
        embedding: Embedding {
            positions: (turned == 0).then(|| tensor(&[POSITIONS as i64, WIDTH])),
            ..Embedding::of_tokens(tensor(&[VOCABULARY, WIDTH]))
        },
        blocks: (0..3).map(block).collect(),
        block_of: if is_looped { vec![0; 3] } else { vec![0, 1, 2] },
        final_norm: norm(WIDTH),
        head: Ok(Head::new(Output::NextToken, linear(VOCABULARY))),
        wiring,
        injection: is_looped,
        intervention: None,
    }
}

fn decoders() -> Vec<Model> {
    let mut all = Vec::new();
    for wiring in [Wiring::PreNorm, Wiring::Parallel, Wiring::PostNorm] {
        for (key_heads, turned, is_looped) in
            [(4, 0, false), (4, 1, false), (2, 2, false), (1, 0, true), (2, 2, true), (1, 2, false)]
        {
            all.push(decoder(wiring, key_heads, turned, is_looped));
        }
    }
    all
}

fn prompts() -> Vec<Prompt> {
    [vec![3, 1, 4, 1, 5], vec![9], vec![2, 6, 5]].map(Prompt::new).to_vec()
}

fn random(first_prompt: u64) -> GenerationOptions {
    let sampling = Sampling::Random { temperature: 3.0, seed: 7, first_prompt };
    GenerationOptions { tokens: 5, sampling, ..GenerationOptions::default() }
}

/// The logits after some tokens, with no cache and no padding.
fn uncached(model: &Model, tokens: &[u32], hook: &mut dyn Hook) -> Tensor {
    let input = model.input(&Prompts::new(&[Prompt::new(tokens.to_vec())])).unwrap();
    model.forward(&input, hook).unwrap().view([-1])
}

fn distance(one: &Tensor, other: &Tensor) -> f64 {
    (one - other).abs().max().double_value(&[])
}

/// Changes the keys and values of one head, and so tells the heads of its group apart.
fn weaken_one_head(site: Site, tensor: Tensor) -> data::Result<Tensor> {
    let is_changed = matches!(site, Site::Layer(2, Part::Keys | Part::Values));
    Ok(if is_changed { tensor * Tensor::from_slice(&[1f32, -0.5, 1.0, 1.0]).view([4, 1, 1]) } else { tensor })
}

#[test]
fn cached_logits_are_the_uncached_ones_alone_and_in_a_batch() {
    for (index, model) in decoders().iter().enumerate() {
        let hooks: [&mut dyn Hook; 2] = [&mut NoHook, &mut weaken_one_head];
        let mut last_logits = Vec::new();
        for hook in hooks {
            let mut logits = Vec::new();
            let keep = |step: &model::GeneratedStep| {
                logits.push(step.logits.copy());
                Ok(())
            };
            let together = model.generate(&prompts(), &random(0), hook, keep).unwrap();
            assert_eq!(logits.len(), 5);
            let in_pieces = GenerationOptions { piece: 2.try_into().ok(), ..random(0) };
            assert_eq!(model.generate(&prompts(), &in_pieces, hook, |_| Ok(())).unwrap(), together);
            for (row, (prompt, text)) in prompts().into_iter().zip(&together).enumerate() {
                for (step, logits) in logits.iter().enumerate() {
                    let expected = uncached(model, &[&prompt.tokens, &text.tokens[..step]].concat(), hook);
                    assert!(distance(&logits.get(row as i64), &expected) < 1e-4, "{index} {row} {step}");
                }
                assert_eq!(
                    model.generate(&[prompt], &random(row as u64), hook, |_| Ok(())).unwrap()[0],
                    *text
                );
            }
            last_logits.push(logits.remove(0));
        }
        assert!(distance(&last_logits[0], &last_logits[1]) > 1e-2);
    }
}

#[test]
fn a_text_may_be_read_in_any_pieces_and_a_hook_may_join_late() {
    let tokens = [3, 1, 4, 1, 5, 9, 2];
    for model in decoders() {
        let mut cache = KeyValueCache::new(&model, 1, tokens.len()).unwrap();
        let piece =
            |range: std::ops::Range<usize>| Input::new(Tensor::from_slice(&tokens[range]).view([1, -1, 1]));
        let mut unchanged = |_: Site, tensor: Tensor| Ok(tensor);
        let pieces = [
            model.forward_cached(&piece(0..2), &mut cache, &mut NoHook).unwrap(),
            model.forward_cached(&piece(2..5), &mut cache, &mut unchanged).unwrap(),
            model.forward_cached(&piece(5..7), &mut cache, &mut NoHook).unwrap(),
        ];
        assert!(
            distance(&Tensor::cat(&pieces, 1), &model.forward(&piece(0..7), &mut NoHook).unwrap()) < 1e-4
        );
        assert!(model.forward_cached(&piece(0..1), &mut cache, &mut NoHook).is_err());
    }
}

#[test]
fn guesses_save_passes_and_change_no_token() {
    let (prompt, mut passes) = ([Prompt::new(vec![3, 1, 3, 1])], [0, 0]);
    for model in decoders() {
        for sampling in [Sampling::Greedy, random(0).sampling] {
            let [plain, guessing] = [false, true].map(|guesses| {
                let options = GenerationOptions { tokens: 20, sampling, guesses, ..Default::default() };
                let mut count = |site: Site, tensor: Tensor| {
                    passes[usize::from(guesses)] += usize::from(site == Site::Embedding);
                    weaken_one_head(site, tensor)
                };
                let mut logits = Vec::new();
                let keep = |step: &model::GeneratedStep| {
                    logits.push(step.logits.copy());
                    Ok(())
                };
                (model.generate(&prompt, &options, &mut count, keep).unwrap(), Tensor::cat(&logits, 0))
            });
            assert_eq!(plain.0, guessing.0);
            assert!(distance(&plain.1, &guessing.1) < 1e-4);
        }
    }
    assert!(passes[1] * 10 < passes[0] * 9, "{passes:?}");
}

#[test]
fn each_text_ends_for_its_own_reason() {
    for (turned, positions) in [(0, None), (2, Some(POSITIONS))] {
        let model = decoder(Wiring::PreNorm, 4, turned, false);
        let prompts = [prompts(), vec![Prompt::new(vec![1; POSITIONS])]].concat();
        let options = GenerationOptions { tokens: 9, positions, ..GenerationOptions::default() };
        let texts = model.generate(&prompts, &options, &mut NoHook, |_| Ok(())).unwrap();
        let endings = Vec::from_iter(texts.iter().map(|text| (text.tokens.len(), text.stop_reason.unwrap())));
        let (full, asked) = (StopReason::LastPosition, StopReason::Length);
        assert_eq!(endings, [(7, full), (9, asked), (9, asked), (0, full)]);
        let likeliest =
            uncached(&model, &[&[9], &texts[1].tokens[..8]].concat(), &mut NoHook).argmax(0, false);
        assert_eq!(likeliest.int64_value(&[]), i64::from(texts[1].tokens[8]));

        let options = GenerationOptions { stop_tokens: vec![texts[0].tokens[0]], ..options };
        let mut generation = Generation::new(&model, &prompts, &options).unwrap();
        generation.step(&mut NoHook).unwrap();
        assert_eq!(generation.continuations()[0].stop_reason, Some(StopReason::StopToken));
        // A random model may begin the second text with the stop token too.
        let second = if texts[1].tokens[0] == texts[0].tokens[0] { -1 } else { 1 };
        assert_eq!(generation.positions().column(0).to_vec(), [-1, second, 3, -1]);
        generation.end(2);
        while let Some(step) = generation.step(&mut NoHook).unwrap() {
            assert_eq!((step.tokens[0], step.tokens[2]), (None, None));
        }
        assert_eq!(generation.continuations()[2].stop_reason, Some(StopReason::Ended));
        assert_eq!(generation.continuations()[0].tokens, texts[0].tokens[..1]);
    }
}

#[test]
fn what_cannot_be_continued_is_refused() {
    let mut model = decoder(Wiring::PreNorm, 4, 0, false);
    let refusal = |model: &Model, tokens: Vec<u32>, options: GenerationOptions| {
        model.generate(&[Prompt::new(tokens)], &options, &mut NoHook, |_| Ok(())).unwrap_err().to_string()
    };
    assert!(refusal(&model, vec![], random(0)).contains("empty"));
    assert!(refusal(&model, vec![1; POSITIONS + 1], random(0)).contains("only 12 positions"));
    let sampling = Sampling::Random { temperature: 0.0, seed: 0, first_prompt: 0 };
    assert!(refusal(&model, vec![1], GenerationOptions { sampling, ..random(0) }).contains("temperature"));
    model.blocks.iter_mut().for_each(|block| block.attention.causal = false);
    assert!(refusal(&model, vec![1], random(0)).contains("encoder"));
}
