//! What a back end reports about its device and its keys.

use std::fmt;

/// Which implementation drives a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// [`Cpu`](super::cpu::Cpu).
    Cpu,
    /// CUDA's driver API, through cudarc.
    Cudarc,
    /// CUDA's runtime API, through a C++ shim.
    CudaFfi,
    /// A simulated GPU, for tests.
    Emulator,
}

impl BackendKind {
    /// Its name in settings and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cudarc => "cudarc",
            Self::CudaFfi => "cuda-ffi",
            Self::Emulator => "emulator",
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A description of a device. It displays as `GPU 2 (0000:41:00.0)` or `the CPU`.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// What drives it.
    pub kind: BackendKind,
    /// The maker's name for it.
    pub name: String,
    /// `None` for the CPU.
    pub gpu: Option<GpuInfo>,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.gpu {
            Some(GpuInfo { ordinal, bus_id: Some(bus), .. }) => write!(f, "GPU {ordinal} ({bus})"),
            Some(GpuInfo { ordinal, .. }) => write!(f, "GPU {ordinal}"),
            None => write!(f, "the CPU"),
        }
    }
}

/// Which card a GPU is, and how full. Memory is in bytes.
#[derive(Clone, Debug, Default)]
pub struct GpuInfo {
    /// CUDA's number for it, which need not be nvidia-smi's.
    pub ordinal: usize,
    /// Its PCI address, such as `0000:41:00.0`, if the driver gives one.
    pub bus_id: Option<String>,
    /// Its UUID as nvidia-smi prints it, if the driver gives one.
    pub uuid: Option<String>,
    /// All of its own memory.
    pub memory_total: u64,
    /// How much of that the back end may use.
    pub memory_budget: u64,
    /// How much of that it uses now.
    pub memory_used: u64,
    /// The host memory that is pinned for it now.
    pub pinned_used: u64,
}

/// Host memory that proving takes, in bytes, the witnesses aside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// Held for as long as the key is loaded.
    pub key: u64,
    /// Held during each call of [`Proving::sums`](super::Proving::sums).
    pub call: u64,
    /// Whether each witness may be copied once more into host memory during that call.
    pub copies_witnesses: bool,
}

/// What a back end holds of a key. Points that it does not hold are read from the file when needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Residency {
    /// The bytes of points in the device's own memory.
    pub device: u64,
    /// The bytes of points in host memory, pinned or not.
    pub host: u64,
    /// Whether the key is [reserved](super::Keep::Reserved) here.
    pub reserved: bool,
}
