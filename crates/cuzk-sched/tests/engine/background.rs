//! Work behind every class.

use std::sync::mpsc::channel;

use blstrs::{G1Affine, Scalar};
use cuzk_gpu::backend::KeyWork;
use cuzk_sched::Class::{Bulk, Urgent};
use cuzk_sched::PartitionState::{Pending, Ready};
use cuzk_sched::{Error, Health};
use group::prime::PrimeCurveAffine;

use crate::fake::{Fake, Step, Trouble};
use crate::fixture::{Latch, Rig, config, count, job, key, succeed, until};

const MIB: u64 = 1 << 20;

fn double(device: &dyn KeyWork) -> cuzk_gpu::Result<()> {
    let mut points = [G1Affine::generator()];
    device.scale_points(&mut points, &[Scalar::from(2)])?;
    assert_eq!(points[0], (G1Affine::generator() * Scalar::from(2)).into());
    Ok(())
}

#[test]
fn a_job_waits_for_one_call_at_most_and_the_next_call_for_all_jobs() {
    let (call, witness, key) = (Latch::default(), Latch::default(), key());
    let fake = Fake::new(call.at(Step::Background));
    let rig = Rig::new(&[&fake], config());
    std::thread::scope(|scope| {
        let work = scope.spawn(|| rig.background(MIB, |device| double(device).and(double(device))));
        until(|| fake.visits(Step::Background).len() == 1);
        let bulk = rig.send(job(&key, 1, 1), Bulk);
        succeed([&rig.send(job(&key, 2, 1), Urgent)]);
        until(|| count(&bulk, Ready) == 1);
        let slow = rig.send(job(&key, 3, 1).held(0, &witness), Bulk);
        call.open();
        succeed([&bulk]);
        assert_eq!(fake.visits(Step::Background).len(), 1);
        witness.open();
        succeed([&slow]);
        work.join().unwrap().unwrap().unwrap();
    });
    rig.settle();
}

#[test]
fn it_stays_inside_the_budget_and_stops_for_a_job_that_needs_its_ram() {
    let (rig, key, (begun, has_begun)) = (Rig::new(&[&Fake::sound()], config()), key(), channel());
    assert!(matches!(rig.background(701 * MIB, double), Err(Error::TooLarge { .. })));
    let go_on = Latch::default();
    let work = |device: &dyn KeyWork| {
        begun.send(()).unwrap();
        go_on.wait();
        double(device)
    };
    std::thread::scope(|scope| {
        let work = scope.spawn(|| rig.background(500 * MIB, work));
        has_begun.recv().unwrap();
        let large = rig.send(job(&key, 1, 1).weighing(400 * MIB), Bulk);
        assert_eq!(count(&large, Pending), 1);
        go_on.open();
        assert!(matches!(work.join().unwrap(), Ok(Err(cuzk_gpu::Error::Cancelled))));
        succeed([&large]);
    });
    rig.settle();
    assert!(matches!(rig.background(MIB, double), Err(Error::Draining)));
}

#[test]
fn a_fault_in_it_has_the_device_reset() {
    let rig = Rig::new(&[&Fake::failing(Step::Background, Trouble::Fault, 1)], config());
    assert!(rig.background(0, double).unwrap().is_err());
    rig.background(0, double).unwrap().unwrap();
    let device = rig.settle().devices.remove(0);
    assert_eq!((device.health, device.resets, device.faults), (Health::Ready, 1, 0));
}
