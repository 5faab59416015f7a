#![no_main]

use std::sync::LazyLock;

use cuzk_bin::miners::testing::{LotusTask, damocles_task};
use cuzk_bin::miners::{damocles, lotus};
use cuzk_fuzz::{Edit, edited};
use cuzk_pce::filecoin::{Data, SectorSize, sample};

static VALID: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let size = SectorSize::KiB2;
    let mut valid: Vec<Vec<u8>> = vec![
        "a.b.c:/ip4/127.0.0.1/tcp/2345/http".into(),
        "a.b.c:wss://miner:2345".into(),
        "SealCommit2-1000-7-00000000-0000-4000-8000-000000000000".into(),
    ];
    for id in ["porep-2k", "snap-2k"] {
        let request = sample(id.parse().unwrap(), 1, Data::Real);
        let task = damocles_task(&request, size).unwrap();
        valid.push(format!(r#"{{"id":1,"task":{task}}}"#).into());
        valid.push(LotusTask::new(&request, size).unwrap().body.into());
    }
    valid
});

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Edit>)| {
    let bytes = edited(&VALID[usize::from(input.0) % VALID.len()], &input.1);
    if let Ok(text) = str::from_utf8(&bytes) {
        let _ = (lotus::ApiInfo::parse(text), text.parse::<lotus::Call>());
    }
    let bytes: bytes::Bytes = bytes.into();
    let _ = damocles::Task::parse(&bytes, 1 << 20);
    if let Ok(message) = lotus::Message::parse(bytes)
        && let Some(Ok(call)) = lotus::Call::new(&message)
    {
        let _ = call.request(&message);
        let name = call.to_string();
        assert_eq!(name.parse::<lotus::Call>().unwrap().to_string(), name);
    }
});
