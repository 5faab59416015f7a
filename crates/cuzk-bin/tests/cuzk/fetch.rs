//! Downloads, through gateways and proxies that each test starts on loopback. Every test names its
//! gateways, which replaces the public ones.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use cuzk_bin::config::Srs;
use cuzk_bin::params::{Downloader, Expected, Store, digest};
use cuzk_bin::progress::Progress;

use crate::support::*;

const LEN: usize = 100_000;
const LONG: Duration = Duration::from_secs(600);

fn file() -> Vec<u8> {
    (0..LEN).map(|index| (index % 251) as u8).collect()
}

/// What a gateway does with one request.
#[derive(Clone, Copy)]
enum Reply {
    /// The range that was asked for.
    Rest,
    /// The same head, but it hangs up after so many bytes.
    Cut(usize),
    /// The same, but it goes silent and keeps the connection.
    Stall(usize),
    /// A sound answer with only so many bytes of the range.
    Part(usize),
    /// The whole file whatever the range, in ten pieces with this pause before each.
    Whole(Duration),
    /// This status and headers, then so many bytes of text.
    Other(&'static str, usize),
}

struct Gateway {
    url: String,
    /// Each request's path, first byte and time.
    log: Arc<Mutex<Vec<(String, usize, Instant)>>>,
}

/// Not 127.0.0.1, for which proxies are skipped.
const HOST: &str = "127.0.0.2";

/// Calls `handle` for one connection after another.
fn listen(mut handle: impl FnMut(TcpStream) -> io::Result<()> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind((HOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(handle(stream))));
    address
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Gateway {
    /// Gives the `replies` in order, and the last from then on.
    fn new(replies: &[Reply]) -> Self {
        Self::with_tls(replies, None)
    }

    fn with_tls(replies: &[Reply], tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let (replies, log) = (replies.to_vec(), Arc::<Mutex<Vec<_>>>::default());
        let (scheme, shared) = (if tls.is_some() { "https" } else { "http" }, log.clone());
        let address = listen(move |socket| {
            let mut stream: Box<dyn Stream> = match &tls {
                None => Box::new(socket),
                Some(tls) => {
                    let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
                    Box::new(rustls::StreamOwned::new(connection, socket))
                }
            };
            let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let range = head.iter().find_map(|line| line.strip_prefix("range: bytes="));
            let Some(range) = range else { return Ok(()) };
            let from = range.trim_end_matches('-').parse().unwrap();
            let mut log = shared.lock().unwrap();
            let reply = replies[log.len().min(replies.len() - 1)];
            log.push((head[0].split(' ').nth(1).unwrap().to_owned(), from, Instant::now()));
            drop(log);
            answer(&mut *stream, reply, from)
        });
        Self { url: format!("{scheme}://{address}/ipfs/"), log }
    }

    fn offsets(&self) -> Vec<usize> {
        self.log.lock().unwrap().iter().map(|request| request.1).collect()
    }
}

fn answer(stream: &mut dyn Stream, reply: Reply, from: usize) -> io::Result<()> {
    let mut head = |text: &str| write!(stream, "HTTP/1.1 {text}\r\nConnection: close\r\n\r\n");
    let range = |end: usize| {
        let (last, len) = (end - 1, end - from);
        format!("206 OK\r\nContent-Range: bytes {from}-{last}/{LEN}\r\nContent-Length: {len}")
    };
    let after = |count: usize| LEN.min(from + count);
    let (announced, sent) = match reply {
        Reply::Other(text, len) => {
            head(text)?;
            return io::copy(&mut io::repeat(b'x').take(len as u64), stream).map(drop);
        }
        Reply::Whole(pause) => {
            head(&format!("200 OK\r\nContent-Length: {LEN}"))?;
            return file().chunks(LEN / 10).try_for_each(|piece| {
                thread::sleep(pause);
                stream.write_all(piece)
            });
        }
        _ if from >= LEN => return head("416 No"),
        Reply::Rest => (LEN, LEN),
        Reply::Cut(count) | Reply::Stall(count) => (LEN, after(count)),
        Reply::Part(count) => (after(count), after(count)),
    };
    head(&range(announced))?;
    stream.write_all(&file()[from..sent])?;
    if let Reply::Stall(_) = reply {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

/// Downloads [`file`] to `key`, and checks the result.
fn download(home: &Home, urls: &[&str], idle: Duration, retry: Duration) -> Result<(), String> {
    let (file, gateways) = (file(), urls.iter().map(|url| url.parse().unwrap()).collect());
    let digest = &digest(file.as_slice()).unwrap();
    let length = LEN as u64..=LEN as u64 + 1000;
    let expected = Expected { cid: "cid", digest, length, head: &file[..8] };
    (Downloader { gateways, idle_timeout: idle, retry_for: retry })
        .download(&expected, &home.path("key"), &Progress::hidden())
        .map_err(|error| format!("{error:#}"))?;
    assert!(fs::read(home.path("key")).unwrap() == file && !home.path("key.part").exists());
    Ok(())
}

/// Downloads after earlier runs `left` some files, and gives the offsets that were asked for.
fn offsets(replies: &[Reply], left: &[(&str, &[u8])]) -> Vec<usize> {
    let (home, gateway) = (Home::with(&[]), Gateway::new(replies));
    left.iter().for_each(|(name, bytes)| fs::write(home.path(name), bytes).unwrap());
    download(&home, &[&gateway.url], LONG, LONG).unwrap();
    gateway.offsets()
}

#[test]
fn a_download_resumes() {
    let resume = |reply, start: &[u8]| offsets(&[reply], &[("key.part", start)]);
    assert_eq!(offsets(&[Reply::Rest], &[]), [0]);
    assert_eq!(resume(Reply::Cut(40_000), &file()[..10]), [10, 40_010, 80_010]);
    assert_eq!(resume(Reply::Part(40_000), &file()[..10]), [10, 40_010, 80_010]);
    assert_eq!(resume(Reply::Rest, &file()), [LEN]);
    assert_eq!(resume(Reply::Whole(Duration::ZERO), &file()[..10]), [10]);
    assert_eq!(resume(Reply::Rest, b"not its start"), [0]);
    assert_eq!(resume(Reply::Rest, &[&file()[..10], b"wrong"].concat()), [15, 0]);
}

#[test]
fn a_download_resumes_what_lotus_left_but_not_what_aria2_left() {
    let (short, long) = (&file()[..500], &file()[..900]);
    assert_eq!(offsets(&[Reply::Rest], &[("key", long)]), [900]);
    assert_eq!(offsets(&[Reply::Rest], &[("key", long), ("key.part", short)]), [900]);
    assert_eq!(offsets(&[Reply::Rest], &[("key", short), ("key.part", long)]), [900]);
    assert_eq!(offsets(&[Reply::Rest], &[("key", long), ("key.aria2", b"")]), [0]);
    assert_eq!(offsets(&[Reply::Rest], &[("key", b"an error page")]), [0]);
}

#[test]
fn no_answer_costs_what_was_downloaded() {
    for (head, len, cause) in [
        ("200 OK\r\nContent-Length: 900", 900, "offers 900 bytes"),
        ("200 OK\r\nContent-Type: text/html", 900, "web page"),
        ("200 OK", 900, "other than the file"),
        ("200 OK", 0, "stops at byte 0"),
        ("206 OK\r\nContent-Range: bytes 600-699/100000", 100, "another range"),
        ("206 OK\r\nContent-Range: bytes 500-/*", 300 << 20, "more than 101000 bytes"),
        ("416 No", 0, "416"),
        ("500 Oops", 900, "500"),
    ] {
        let (home, gateway) = (Home::with(&[]), Gateway::new(&[Reply::Other(head, len)]));
        fs::write(home.path("key.part"), &file()[..500]).unwrap();
        let error = download(&home, &[&gateway.url], LONG, Duration::ZERO).unwrap_err();
        [cause, "resumes after 500"].iter().for_each(|part| assert_says(&error, part));
        assert!(fs::read(home.path("key.part")).unwrap() == file()[..500], "{head}");
    }
}

#[test]
fn a_busy_gateway_is_asked_again_and_no_sooner_than_it_says() {
    let busy = Reply::Other("429 Slow\r\nRetry-After: 3", 0);
    let gateway = Gateway::new(&[busy, Reply::Cut(10), Reply::Other("503 Busy", 0), Reply::Rest]);
    download(&Home::with(&[]), &[&gateway.url], LONG, LONG).unwrap();
    assert_eq!(gateway.offsets(), [0, 0, 10, 10]);
    let log = gateway.log.lock().unwrap();
    assert!(log[1].2 - log[0].2 >= Duration::from_secs(3));
    assert!(log[3].2 - log[2].2 >= Duration::from_secs(1));
}

#[test]
fn other_gateways_take_over() {
    // Bound and not listening, so connections are refused and nobody else can take the port.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::new(HOST.parse().unwrap(), 0).into()).unwrap();
    let closed_url = format!("http://{}/", closed.local_addr().unwrap().as_socket().unwrap());
    let away = Reply::Other("503 Away\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT", 0);
    let [absent, failing, sound] =
        [&[Reply::Other("404 No", 0)][..], &[Reply::Cut(700), away], &[Reply::Rest]]
            .map(Gateway::new);
    let urls = [&closed_url, &absent.url, &failing.url, &sound.url].map(String::as_str);
    download(&Home::with(&[]), &urls, LONG, LONG).unwrap();
    assert_eq!([absent, failing, sound].map(|it| it.offsets()), [&[0][..], &[0, 700], &[700]]);
}

#[test]
fn a_silent_connection_is_replaced_and_a_slow_one_is_not() {
    let idle = Duration::from_secs(3);
    let gateway = Gateway::new(&[Reply::Stall(700), Reply::Whole(idle / 8)]);
    download(&Home::with(&[]), &[&gateway.url], idle, LONG).unwrap();
    assert_eq!(gateway.offsets(), [0, 700]);
}

/// Runs `params fetch`, which must fail, since only Filecoin has the right files.
fn fetch(home: &Home, gateway: &Gateway, environment: &[(&str, &str)]) -> String {
    let mut command = home.command(CUZK);
    command.args(["params", "fetch", "wpost-2k", "--params", "params", "--retry-for", "0s"]);
    let ran = command.args(["--gateway", &gateway.url]).envs(environment.to_vec()).output();
    assert_eq!(fs::read_dir(home.path("params")).unwrap().count(), 0);
    String::from_utf8(ran.unwrap().stderr).unwrap()
}

/// As long as the verifying key that is asked for.
const WRONG_KEY: Reply = Reply::Other("200 OK\r\nContent-Length: 3076", 3076);

#[test]
fn the_command_asks_for_the_manifests_file_and_keeps_no_other() {
    let (home, vk) = (Home::with(&[]), WINDOW.vk_file());
    for (reply, cause) in [
        (WRONG_KEY, vk.digest),
        (Reply::Other("404 No", 0), "404"),
        (Reply::Other("200 OK\r\nContent-Length: 314572800", 300 << 20), "more than 3076 bytes"),
        (Reply::Other("200 OK", 300 << 20), "more than 3076 bytes"),
    ] {
        let gateway = Gateway::new(&[reply]);
        assert_says(&fetch(&home, &gateway, &[]), cause);
        assert_eq!(gateway.offsets(), [0]);
        assert_eq!(gateway.log.lock().unwrap()[0].0, format!("/ipfs/{}", vk.cid));
    }
}

#[test]
fn proxies_are_never_bypassed_unless_no_proxy_says_so() {
    let (home, gateway) = (Home::with(&[]), Gateway::new(&[Reply::Other("404 No", 0)]));
    // A SOCKS5 proxy (RFC 1928) that answers for the gateway, and reports the port it was given.
    let (report, ports) = mpsc::channel();
    let socks = listen(move |mut stream| {
        let (mut greeting, mut request) = ([0; 3], [0; 10]);
        stream.read_exact(&mut greeting)?;
        stream.write_all(&[5, 0])?;
        stream.read_exact(&mut request)?;
        report.send(u16::from_be_bytes([request[8], request[9]])).unwrap();
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        answer(&mut stream, WRONG_KEY, 0)
    });
    let (socks, http) = (format!("socks5://{socks}"), Gateway::new(&[WRONG_KEY]));
    let through = |variables: &[_]| fetch(&home, &gateway, variables);
    assert_says(&through(&[("all_proxy", &socks), ("ALL_PROXY", "")]), "the digest is");
    assert_says(&gateway.url, &format!(":{}/", ports.recv().unwrap()));
    assert_says(&through(&[("all_proxy", &socks), ("http_proxy", &http.url)]), "the digest is");
    assert_says(&http.log.lock().unwrap()[0].0, &gateway.url);
    let unknown = socks.replace("socks5", "gopher");
    assert_says(&through(&[("all_proxy", &unknown)]), "all_proxy must be a URL");
    assert!(gateway.offsets().is_empty());
    assert_says(&through(&[("all_proxy", &socks), ("no_proxy", HOST)]), "404");
}

#[test]
fn a_private_authority_is_trusted_when_it_is_named() {
    let (home, issued) = (Home::with(&[]), rcgen::generate_simple_self_signed([HOST.into()]));
    let rcgen::CertifiedKey { cert, signing_key } = issued.unwrap();
    fs::write(home.path("ca.pem"), cert.pem()).unwrap();
    let key = signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "it takes ring, the one provider that is built in")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(vec![cert.der().clone()], key).unwrap();
    let gateway = Gateway::with_tls(&[WRONG_KEY], Some(tls.into()));
    assert_says(&fetch(&home, &gateway, &[("SSL_CERT_FILE", "ca.pem")]), "the digest is");
    let refusal = download(&home, &[&gateway.url], LONG, LONG).unwrap_err();
    assert_says(&refusal, "invalid peer certificate");
}

#[test]
fn a_key_is_downloading_while_aria2_or_cuzk_or_lotus_works_on_it() {
    let home = Home::with(&[WINDOW]);
    let settings = Srs { param_cache: Some(home.path("params")), ..Srs::default() };
    let downloading = || Store::new(&settings, Progress::hidden()).is_downloading(WINDOW);
    let beside = |suffix| home.key_path(WINDOW).with_added_extension(suffix);
    fs::write(beside("aria2"), "").unwrap();
    assert!(downloading());
    fs::rename(beside("aria2"), beside("part")).unwrap();
    assert!(!downloading());
    let part = fs::File::open(beside("part")).unwrap();
    part.lock().unwrap();
    assert!(downloading());
    part.unlock().unwrap();

    // A lock of the open file, unlike Lotus's, shows to the process that holds it.
    let lock = fs::File::create(home.path("params/fetch.lock")).unwrap();
    let whole =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and this command reads one `flock`.
    assert_eq!(unsafe { libc::fcntl(lock.as_raw_fd(), libc::F_OFD_SETLK, &whole) }, 0);
    assert!(!downloading());
    home.replace_key(WINDOW, |bytes| bytes[..bytes.len() - 1].to_vec());
    assert!(downloading());
    fs::remove_file(home.path("params/fetch.lock")).unwrap();
    assert!(!downloading());
}
