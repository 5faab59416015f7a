//! The conformance suite and the memory policy, on the emulator and on each CUDA driver.
//!
//! The GPU tests are ignored unless asked for: `cargo test --release --features cuda-ffi,testing
//! --test cuda -- --ignored --test-threads 1`. `CUZK_TEST_SCALE` sets their size.

mod conformance;
#[cfg(feature = "emulator")]
mod injected;
mod memory;
mod sharing;
mod support;

macro_rules! on_each_driver {
    ($($file:ident::$test:ident),* $(,)?) => {
        on_each_driver!(@ #[cfg(feature = "emulator")] simulated, Gpu::simulated(), [doc = "A simulation."], $($file::$test),*);
        on_each_driver!(@ cudarc, Gpu::Real(cuzk_gpu::cuda::DriverKind::Cudarc), [ignore = "needs a GPU"], $($file::$test),*);
        on_each_driver!(@ #[cfg(feature = "cuda-ffi")] cuda_ffi, Gpu::Real(cuzk_gpu::cuda::DriverKind::Ffi), [ignore = "needs a GPU"], $($file::$test),*);
    };
    (@ $(#[$when:meta])? $module:ident, $gpu:expr, [$mark:meta], $($file:ident::$test:ident),*) => {
        $(#[$when])?
        mod $module {
            use crate::support::Gpu;

            $(#[test] #[$mark]
            fn $test() {
                crate::$file::$test(&$gpu);
            })*
        }
    };
}

on_each_driver!(
    conformance::default_plans,
    conformance::each_reduction_with_affine_rounds,
    conformance::each_kernel_briefly,
    conformance::variants_come_from_a_trial_unless_given,
    conformance::sorts_across_tiles,
    conformance::transforms_in_several_passes,
    conformance::as_other_cards,
    memory::streams_what_does_not_fit,
    memory::a_key_that_does_not_fit_leaves_room_for_witnesses,
    memory::keys_displace_each_other,
    memory::witnesses_without_room_are_split_or_charged,
    memory::proving_starts_before_the_key_has_arrived,
    memory::an_idle_back_end_keeps_only_reserved_keys,
    memory::proves_after_a_reset,
    sharing::urgent_work_runs_in_pauses,
    sharing::urgent_work_runs_while_a_slow_disk_is_read,
    sharing::a_key_reserved_under_a_running_job_can_preempt_it,
    sharing::two_back_ends_share_one_pinned_copy,
    sharing::a_full_card_refuses_work_only_while_it_is_full,
    sharing::a_gpu_is_named_as_nvidia_smi_names_it,
);
