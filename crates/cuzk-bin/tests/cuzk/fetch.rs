//! Downloads, from a server that each test starts on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use cuzk_bin::params::{digest, download};
use cuzk_bin::progress::Progress;

use crate::support::*;

const LEN: usize = 100_000;

fn file() -> Vec<u8> {
    (0..LEN).map(|index| (index % 251) as u8).collect()
}

#[derive(Clone, Copy)]
enum Gateway {
    /// It honours ranges, and hangs up after this many bytes.
    Ranges(usize),
    WholeFiles,
    Absent,
}

/// Serves [`file`] under every path. Gives its URL, and each request's path and first byte.
fn serve(gateway: Gateway) -> (String, Receiver<(String, usize)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (log, asked)) =
        (format!("http://{}/ipfs/", listener.local_addr().unwrap()), channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")).unwrap();
            let from: usize = range.trim_end_matches('-').parse().unwrap();
            let _ = log.send((head[0].split(' ').nth(1).unwrap().to_owned(), from));
            let (status, body, most) = match gateway {
                Gateway::Absent => ("404 Not Found".into(), Vec::new(), 0),
                Gateway::WholeFiles => ("200 OK".into(), file(), LEN),
                Gateway::Ranges(_) if from >= LEN => ("416 No".into(), Vec::new(), 0),
                Gateway::Ranges(most) => {
                    let range = format!("Content-Range: bytes {from}-{}/{LEN}", LEN - 1);
                    (format!("206 Partial\r\n{range}"), file().split_off(from), most)
                }
            };
            let length = body.len();
            let head =
                format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}");
            let _ = stream
                .write_all(&[head.as_bytes(), b"\r\n\r\n", &body[..most.min(length)]].concat());
        }
    });
    (url, asked)
}

/// Downloads after an earlier attempt left `partial`, and gives the offsets asked for.
fn offsets(gateway: Gateway, partial: &[u8]) -> Vec<usize> {
    let (home, (url, asked)) = (Home::with(&[]), serve(gateway));
    fs::write(home.path("key.part"), partial).unwrap();
    let expected = digest(file().as_slice()).unwrap();
    download(&url, &home.path("key"), &expected, &Progress::hidden()).unwrap();
    assert!(fs::read(home.path("key")).unwrap() == file() && !home.path("key.part").exists());
    asked.try_iter().map(|(_, from)| from).collect()
}

#[test]
fn a_download_resumes_and_recovers() {
    assert_eq!(offsets(Gateway::Ranges(LEN), &[]), [0]);
    assert_eq!(offsets(Gateway::Ranges(40_000), &file()[..10]), [10, 40_010, 80_010]);
    assert_eq!(offsets(Gateway::Ranges(LEN), &file()), [LEN]);
    assert_eq!(offsets(Gateway::Ranges(LEN), b"not its start"), [13, 0]);
    assert_eq!(offsets(Gateway::WholeFiles, &file()[..10]), [10]);
}

#[test]
fn the_command_asks_for_the_manifests_file_and_keeps_no_other() {
    let (home, vk) = (Home::with(&[]), WINDOW.vk_file());
    for (gateway, cause) in [(Gateway::Ranges(LEN), vk.digest), (Gateway::Absent, "404")] {
        let (url, asked) = serve(gateway);
        assert_says(
            &home.run(&format!("params fetch wpost-2k --gateway {url}")).unwrap_err(),
            cause,
        );
        assert_eq!(asked.recv().unwrap(), (format!("/ipfs/{}", vk.cid), 0));
        assert!(!home.path("params").join(vk.name).exists());
    }
}
