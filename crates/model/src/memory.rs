//! The memory that is free on a device, and the batches that fit in it.
//!
//! A batch's size may change a result only by rounding. Training must repeat its bits, so it does not ask here.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};
use tch::Device;

use super::libtorch::free_gpu_memory;
use data::{
    Result, allocator,
    error::{require, usage},
};

/// The most main memory that this process should take, in GB, for a machine that is shared.
const LIMIT: &str = "LEGO_INTERP_MEMORY_GB";
/// Less than this is taken without asking the system.
const LITTLE: u128 = 8 << 20;
/// A GPU needs batches this many times a CPU's to be busy.
const GPU_FACTOR: usize = 32;

/// The least of what the machine, a container or Slurm job, and the user's own limit leave.
fn free_main_memory() -> Result<u64> {
    let gigabytes = |text: String| {
        let number = text.trim().parse::<f64>().ok().filter(|&number| number > 0.0);
        number.ok_or_else(|| usage!("{LIMIT} is `{text}`; set it to a number of gigabytes, such as 16"))
    };
    let limit = std::env::var(LIMIT).ok().filter(|text| !text.is_empty()).map(gigabytes).transpose()?;
    let main_memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let (Ok(mut system), Ok(id)) = (System::new_with_specifics(main_memory), sysinfo::get_current_pid())
    else {
        return Ok(u64::MAX);
    };
    let own_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, own_memory);
    let process = system.process(id);
    // A control group's own count of free memory leaves out the file cache, which the system takes back on demand.
    let group = process.and_then(|process| process.cgroup_limits()).or_else(|| system.cgroup_limits());
    let left = [
        (system.total_memory() > 0).then(|| system.available_memory()),
        group.map(|group| group.total_memory.saturating_sub(group.rss)),
        limit.map(|limit| ((limit * 1e9) as u64).saturating_sub(process.map_or(0, |own| own.memory()))),
    ];
    Ok(left.into_iter().flatten().min().unwrap_or(u64::MAX))
}

/// The free bytes of a device. If they are fewer than `wanted`, what the allocator has kept is given back first.
fn free_for(device: Device, wanted: u128) -> Result<u128> {
    if let Device::Cuda(index) = device {
        return Ok(free_gpu_memory(index)?.into());
    }
    let free = free_main_memory()?.into();
    if free >= wanted {
        return Ok(free);
    }
    allocator::release_freed_memory();
    Ok(free_main_memory()?.into())
}

/// The free bytes of a device, unless they hold this many with a tenth to spare.
fn shortage(device: Device, bytes: u128) -> Result<Option<u128>> {
    if bytes < LITTLE {
        return Ok(None);
    }
    let wanted = bytes.saturating_add(bytes / 10);
    Ok(Some(free_for(device, wanted)?).filter(|&free| free < wanted))
}

/// Whether this many more bytes fit on a device, with a tenth to spare.
pub fn fits(device: Device, bytes: u128) -> Result<bool> {
    Ok(shortage(device, bytes)?.is_none())
}

/// Refuses what does not fit, since a process that passes its limit is killed with no message. The error reads
/// "`subject` about 9.9 GB of memory, and …; `remedy`".
pub fn require_room(device: Device, bytes: u128, subject: &str, remedy: &str) -> Result<()> {
    let free = shortage(device, bytes)?;
    require!(
        free.is_none(),
        "{subject} about {} of memory, and only {} is free{}; {remedy}",
        in_words(bytes.saturating_add(bytes / 10)),
        in_words(free.unwrap_or(0)),
        if device.is_cuda() { " on the GPU" } else { "" }
    );
    Ok(())
}

fn in_words(bytes: u128) -> String {
    match bytes as f64 {
        bytes @ 1e9.. => format!("{:.1} GB", bytes / 1e9),
        bytes => format!("{:.0} MB", bytes / 1e6),
    }
}

/// The batch size that keeps a device busy, from the one that suits a CPU's caches.
pub fn fastest_batch(device: Device, on_cpu: usize) -> usize {
    if device.is_cuda() { GPU_FACTOR * on_cpu } else { on_cpu }
}

/// `wanted`, halved until a batch of that many items takes at most half of the free memory. It is at least 1.
pub fn fitting_batch(device: Device, wanted: usize, floats_each: usize) -> Result<usize> {
    let with_margin = |size: usize| 2 * size as u128 * (size_of::<f32>() * floats_each) as u128;
    if with_margin(wanted) < LITTLE {
        return Ok(wanted.max(1));
    }
    let free = free_for(device, with_margin(wanted))?;
    let halvings = std::iter::successors(Some(wanted), |size| Some(size / 2));
    Ok(halvings.take_while(|&size| size > 1).find(|&size| with_margin(size) <= free).unwrap_or(1))
}
