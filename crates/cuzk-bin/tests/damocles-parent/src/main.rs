//! `damocles-parent STAGE PROGRAM ARGS…` starts a processor with Damocles's own producer.
//!
//! It prints the child's process id. Each line of standard input is then a task. All run at once,
//! and each prints `[line number, {"Ok": proof}]` or `[line number, {"Err": message}]`.

use std::time::Duration;
use std::{env, io, thread};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use vc_processors::core::ext::{BoxedFinalizeHook, BoxedPrepareHook, ProducerBuilder};
use vc_processors::core::{Processor, Task};

// These mirror the crate's `builtin::tasks`, which need a GPU toolchain to build.

#[derive(Debug, Serialize, Deserialize)]
struct C2 {
    c1out: Box<RawValue>,
    prover_id: [u8; 32],
    sector_id: u64,
    miner_id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct C2Output {
    proof: Vec<u8>,
}

impl Task for C2 {
    const STAGE: &str = "c2";
    type Output = C2Output;
}

#[derive(Debug, Serialize, Deserialize)]
struct SnapProve {
    registered_proof: String,
    vannilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

impl Task for SnapProve {
    const STAGE: &str = "snap_prove";
    type Output = Vec<u8>;
}

fn relay<T: Task>(program: &str, args: &[String], proof: fn(T::Output) -> Vec<u8>) {
    let builder = ProducerBuilder::<BoxedPrepareHook<T>, BoxedFinalizeHook<T>>::new(
        program.into(),
        args.to_vec(),
    );
    // Damocles's default is 5 s, which a loaded test machine cannot promise.
    let builder = builder.stable_timeout(Duration::from_secs(120)).auto_restart(true);
    let producer = &builder.spawn::<T>().unwrap();
    println!("{}", producer.child_pid());
    thread::scope(|scope| {
        for (number, line) in io::stdin().lines().enumerate() {
            let task = serde_json::from_str(&line.unwrap()).unwrap();
            scope.spawn(move || {
                let outcome = producer.process(task).map(proof).map_err(|error| error.to_string());
                println!("{}", serde_json::json!([number, outcome]));
            });
        }
    });
}

fn main() {
    let args: Vec<_> = env::args().collect();
    match args[1].as_str() {
        C2::STAGE => relay::<C2>(&args[2], &args[3..], |output| output.proof),
        _ => relay::<SnapProve>(&args[2], &args[3..], |proof| proof),
    }
}
