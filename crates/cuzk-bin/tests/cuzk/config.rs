//! Configuration files: those that are shipped, those of Curio's daemon, and wrong ones.

use std::fs;

use cuzk_bin::config::{Address, Config};

use crate::support::*;

/// Every key of Curio's daemon.
const CURIOS: &str = r#"
[daemon]
listen = "unix:///run/curio/cuzk.sock"
status_listen = ""
[srs]
param_cache = "/data/zk/params"
preload = ["porep-32g"]
[memory]
total_budget = "auto"
safety_margin = "5GiB"
eviction_min_idle = "5m"
pinned_budget = "50GiB"
working_memory_budget = "80GiB"
[gpus]
devices = []
gpu_threads = 0
gpu_workers_per_device = 2
[scheduler]
max_batch_size = 1
max_batch_wait_ms = 10000
sort_by_type = true
[synthesis]
threads = 0
partition_workers = 20
[pipeline]
enabled = true
synthesis_lookahead = 1
synthesis_concurrency = 1
max_parallel_synthesis = 18
slot_size = 0
max_gpu_queue_depth = 0
[logging]
level = "info"
format = "json"
"#;

#[test]
fn curios_file_is_accepted_with_one_notice_for_each_idle_key() {
    for text in [CURIOS.to_owned(), format!("\u{feff}{}", CURIOS.replace('\n', "\r\n"))] {
        let config = Config::parse(&text).unwrap();
        assert_eq!(config.daemon.listen, Address::Unix("/run/curio/cuzk.sock".into()));
        assert_eq!(config.memory.pinned_budget.0, Some(50 << 30));
        assert_eq!(config.notices().len(), 9);
    }
}

#[test]
fn the_shipped_files_are_accepted_with_no_notice() {
    for name in ["gpu-16gb", "gpu-80gb", "multi-gpu", "cpu"] {
        let path = format!("{}/../../configs/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let text = fs::read_to_string(path).unwrap().replace("# reserve", "reserve");
        assert_eq!(Config::parse(&text).unwrap().notices(), [""; 0], "{name}");
    }
}

#[test]
fn sizes_mean_what_they_say() {
    let sizes = [
        ("'200G'", 200_000_000_000),
        ("'1TiB'", 1 << 40),
        ("'1.5 gib'", 3 << 29),
        ("'512MB'", 512_000_000),
        ("'4096'", 4096),
        ("4096", 4096),
    ];
    for (text, bytes) in sizes {
        let config = Config::parse(&format!("memory.total_budget = {text}")).unwrap();
        assert_eq!(config.memory.total_budget.0, Some(bytes), "{text}");
    }
}

#[test]
fn a_mistake_is_an_error_that_says_where() {
    let home = Home::with(&[]);
    let mistakes = [
        ("[memory]\ntotal_budgte = '1GiB'", "total_budgte"),
        ("\n[memroy]", "memroy"),
        ("[memory]\ntotal_budget = 'lots'", "expected a size"),
        ("[memory]\ntotal_budget = '1,5GiB'", "expected a size"),
        ("[memory]\ntotal_budget = -1", "expected a size"),
        ("[daemon]\nlisten = '9820'", "IP:PORT"),
        ("[daemon]\nallow = ['10.0.0.0/33']", "expected a network"),
        ("[daemon]\nresult_ttl = 'soon'", "expected a time"),
        ("[daemon]\nsocket_mode = '999'", "expected a mode"),
        ("[gpus]\ndevices = ['first']", "a GPU's number or a UUID"),
        ("[srs]\npreload = ['porep-33g']", "33g"),
    ];
    for (text, cause) in mistakes {
        fs::write(home.path("bad.toml"), text).unwrap();
        let error = home.run("doctor --config bad.toml").unwrap_err();
        ["bad.toml", "line 2", cause].iter().for_each(|part| assert_says(&error, part));
    }
    assert_says(&home.run("doctor -c absent.toml").unwrap_err(), "cannot read absent.toml");
    assert_says(&home.run("doctor --log-level loud").unwrap_err(), "loud");
    assert_says(&home.run("doctor --ram-limit 64").unwrap_err(), "the memory budget is 64 B");
}
