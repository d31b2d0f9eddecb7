//! Choosing and making an engine.

use std::{cell::Cell, num::NonZero};

use serde::{Deserialize, Serialize};
use tch::{Cuda, Device};

use super::{Engine, InstructionSet, LibtorchEngine, UpdateRule};
use crate::config::{ComputeConfig, DeviceName, EngineChoice, Precision};
use data::{Error, Result, error::require};
use model::{Trainable, Weights};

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

/// The engine that a `[compute]` section asks for, for any model. It may change `weights` in place.
pub fn create_for(compute: &ComputeConfig, weights: Trainable, rule: UpdateRule) -> Result<Box<dyn Engine>> {
    let info = EngineInfo::resolve(compute);
    if weights.encoder_shape().is_some() && info.engine == EngineChoice::Fused {
        return create(compute, &weights.to_weights()?, rule);
    }
    require!(
        compute.engine != EngineChoice::Fused,
        "the fused engine cannot train this model; set compute.engine=auto"
    );
    tch::set_num_threads(info.threads as i32);
    Ok(Box::new(LibtorchEngine::new(weights, rule, compute)?))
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
