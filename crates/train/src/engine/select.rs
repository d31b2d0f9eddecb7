//! Choosing and making an engine.

use std::{cell::Cell, num::NonZero};

use serde::{Deserialize, Serialize};
use tch::{Cuda, Device};

use super::{Engine, InstructionSet, LibtorchEngine, UpdateRule};
use crate::config::{ComputeConfig, DeviceName, EngineChoice, Precision};
use data::{
    Error, Result,
    error::{require, usage},
};
use model::{Model, Trainable, Weights};

/// What a `[compute]` section comes to on this machine. Each of these changes the last bits of a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineInfo {
    /// `fused` or `libtorch`.
    pub engine: EngineChoice,
    pub threads: usize,
    /// The vector instructions: the processor's widest, or those that `ATEN_CPU_CAPABILITY` names.
    pub instruction_set: InstructionSet,
}

impl EngineInfo {
    /// Resolves `auto` and a thread count of 0.
    pub fn resolve(compute: &ComputeConfig) -> Self {
        let instruction_set = InstructionSet::chosen();
        let fused_is_faster = compute.device == DeviceName::Cpu
            && (compute.precision == Precision::F32 || kernels::has_bf16(instruction_set))
            && instruction_set != InstructionSet::Portable;
        let engine = match compute.engine {
            EngineChoice::Auto if fused_is_faster => EngineChoice::Fused,
            EngineChoice::Auto => EngineChoice::Libtorch,
            chosen => chosen,
        };
        let threads = match compute.threads {
            0 => std::thread::available_parallelism().map_or(1, NonZero::get),
            threads => threads,
        };
        Self { engine, threads, instruction_set }
    }
}

thread_local! {
    static CURRENT_GPU: Cell<usize> = const { Cell::new(0) };
}

/// Says which GPU `cuda` means on this thread. tch cannot ask libtorch for its current device, so Python passes it on.
pub fn set_current_gpu(index: usize) {
    CURRENT_GPU.set(index);
}

impl DeviceName {
    /// The libtorch device, if this machine and this libtorch have it.
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(Device::Cpu),
            Self::Cuda if Cuda::is_available() => Ok(Device::Cuda(CURRENT_GPU.get())),
            Self::Cuda => Err(Error::Failed(
                "CUDA is not available: there is no GPU, or this build uses a CPU-only libtorch. Use \
                 `--device cpu`, or install torch==2.11.0 with CUDA and use the wheel, or build again"
                    .into(),
            )),
        }
    }
}

/// Past these sizes a decoder's matrices no longer fit the cache, and libtorch's products are as fast as ours.
const FUSED_WIDTH: usize = 256;
const FUSED_VOCABULARY: i64 = 8192;

/// The usual size of a step's batch, by which `auto` chooses a decoder's engine.
#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    pub inputs: usize,
    /// The mean length of an input.
    pub tokens: usize,
}

/// [`create_for_batches`], where their size is not known: `auto` then reckons with 64 inputs of 32 tokens.
pub fn create_for(compute: &ComputeConfig, weights: Trainable, rule: UpdateRule) -> Result<Box<dyn Engine>> {
    create_for_batches(compute, weights, rule, BatchSize { inputs: 64, tokens: 32 })
}

/// The engine that a `[compute]` section asks for, for any model. It may change `weights` in place.
pub fn create_for_batches(
    compute: &ComputeConfig,
    weights: Trainable,
    rule: UpdateRule,
    batch: BatchSize,
) -> Result<Box<dyn Engine>> {
    let info = EngineInfo::resolve(compute);
    if weights.encoder_shape().is_some() && info.engine == EngineChoice::Fused {
        return create(compute, &weights.to_weights()?, rule);
    }
    tch::set_num_threads(info.threads as i32);
    let fused = || {
        require!(compute.precision == Precision::F32, "it has bf16 products only for LEGO's encoders");
        kernels::create_decoder(info.instruction_set, info.threads, &weights)
    };
    let fused = match compute.engine {
        EngineChoice::Fused => Some(fused().map_err(|reason| {
            usage!("the fused engine cannot train this model: {reason}; set compute.engine=auto")
        })?),
        _ if info.engine == EngineChoice::Fused && fused_is_faster(weights.model(), batch, &info) => {
            fused().ok()
        }
        _ => None,
    };
    Ok(Box::new(
        fused.into_iter().fold(LibtorchEngine::new(weights, rule, compute)?, LibtorchEngine::with_fused),
    ))
}

/// Compares rough costs of a decoder's step, in libtorch's time for one token. The constants were fitted on one thread.
fn fused_is_faster(model: &Model, BatchSize { inputs, tokens }: BatchSize, info: &EngineInfo) -> bool {
    let (lanes, narrowness) = (info.instruction_set.lanes(), 64.0 / model.width() as f64);
    // A thread takes whole tiles, and an empty lane costs as much as a full one.
    let lanes_in_turn = inputs.div_ceil(lanes).div_ceil(info.threads) * lanes;
    let fused = (lanes_in_turn * tokens) as f64 / (1.0 + 2.0 * narrowness);
    // Small operations gain little from threads, and each has a fixed cost.
    let libtorch = (inputs * tokens) as f64 / (info.threads as f64).sqrt() + 100.0 * narrowness.powi(2);
    model.width() <= FUSED_WIDTH && model.embedding.tokens.size()[0] <= FUSED_VOCABULARY && fused < libtorch
}

/// The engine that a `[compute]` section asks for, for an encoder. It also sets libtorch's thread count, which is global.
pub fn create(compute: &ComputeConfig, weights: &Weights, rule: UpdateRule) -> Result<Box<dyn Engine>> {
    let info = EngineInfo::resolve(compute);
    tch::set_num_threads(info.threads as i32);
    match info.engine {
        EngineChoice::Fused => {
            let refusal = "the fused engine needs AVX-512's bf16 instructions for that precision, and they are not \
                 in use here; set compute.engine=auto";
            kernels::create(
                info.instruction_set,
                compute.precision == Precision::Bf16,
                info.threads,
                weights,
                rule,
            )
            .ok_or_else(|| Error::Failed(refusal.to_owned()))?
        }
        _ => create_for(compute, Trainable::of_weights(weights, compute.device.open()?)?, rule),
    }
}

/// The fastest engine for predictions in single precision on a device. It keeps libtorch's thread count.
pub fn create_predictor(weights: &Weights, device: DeviceName) -> Result<Box<dyn Engine>> {
    let threads = tch::get_num_threads() as usize;
    let compute = ComputeConfig { engine: EngineChoice::Auto, device, precision: Precision::F32, threads };
    create(&compute, weights, UpdateRule::PLAIN)
}

/// The fused engine on one of [`InstructionSet::available`].
pub fn create_fused(
    instructions: InstructionSet,
    threads: usize,
    weights: &Weights,
    rule: UpdateRule,
) -> Result<Box<dyn Engine>> {
    kernels::create(instructions, false, threads.max(1), weights, rule)
        .ok_or_else(|| Error::Failed(format!("this processor has no {instructions} instructions")))?
}
