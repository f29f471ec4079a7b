//! Whom the loopback listener admits, and how much it takes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use leaflog_tests::programs::{PATIENCE, Service, World, eventually};

use crate::http::listen;

fn host(service: &Service) -> &str {
    service.url().strip_prefix("http://").unwrap()
}

pub fn send(service: &Service, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(host(service)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// The start of a request that is admitted.
pub fn head(service: &Service, request: &str) -> String {
    format!("{request} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n", host(service), service.token())
}

pub fn status(stream: impl Read) -> u16 {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line.split(' ').nth(1).unwrap_or("0").parse().unwrap()
}

#[test]
fn the_token_the_host_and_the_origin_are_all_checked() {
    let world = World::new();
    let agent = world.machine("a");
    let service = listen(&agent);
    let (own, token) = (host(&service), format!("Authorization: Bearer {}", service.token()));
    let port = own.split_once(':').unwrap().1;
    for (headers, expected) in [
        (format!("Host: {own}"), 401),
        (format!("Host: {own}\r\n{token}0"), 401),
        (format!("Host: rebound.invalid:{port}\r\n{token}"), 403),
        (token.clone(), 403),
        (format!("Host: {own}\r\nOrigin: http://page.invalid\r\n{token}"), 403),
        (format!("Host: {own}\r\nOrigin: http://127.0.0.1:1\r\n{token}"), 403),
        (format!("Host: {own}\r\nOrigin: null\r\n{token}"), 403),
        (format!("Host: {own}\r\nOrigin: http://{own}\r\n{token}"), 201),
        (format!("Host: localhost:{port}\r\n{token}"), 201),
    ] {
        let request = format!("POST /v1/data/x HTTP/1.1\r\n{headers}\r\nContent-Length: 2\r\n\r\n{{}}");
        assert_eq!(status(send(&service, &request)), expected, "{headers}");
    }
    assert_eq!(agent.json(&["ls", "/x", "--count"]), 2);
    for path in ["/metrics", "/v1/status", "/v1/watch", "/nothing"] {
        assert_eq!(
            status(send(&service, &format!("GET {path} HTTP/1.1\r\nHost: {own}\r\n\r\n"))),
            401,
            "{path}"
        );
    }
    assert_eq!(service.get("/v1/data").header("x-content-type-options"), Some("nosniff"));
}

#[test]
fn a_body_that_is_too_large_or_cut_off_writes_nothing() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    let put = head(&service, "PUT /v1/data/x");
    assert_eq!(status(send(&service, &format!("{put}Content-Length: {}\r\n\r\n", (64 << 20) + 1))), 413);

    let mut unannounced = send(&service, &format!("{put}Transfer-Encoding: chunked\r\n\r\n"));
    let mebibyte = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    (0..64).for_each(|_| unannounced.write_all(mebibyte.as_bytes()).unwrap());
    unannounced.write_all(b"1\r\n1\r\n0\r\n\r\n").unwrap();
    assert_eq!(status(&unannounced), 413);

    let cut = send(&service, &format!("{put}Content-Length: 4\r\n\r\n12"));
    cut.shutdown(std::net::Shutdown::Write).unwrap();
    assert_ne!(status(&cut), 200);
    assert_eq!(service.get("/v1/data/x").status, 404);
}

#[test]
fn a_body_and_a_head_are_taken_up_to_their_limits() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    let padded = format!("1{}", " ".repeat((64 << 20) - 1));
    assert_eq!(service.request("PUT", "/v1/data/x", &[], padded).status, 200);

    let with_head_of = |bytes: usize| {
        let start = format!("{}Padding: ", head(&service, "GET /v1/data/x"));
        status(send(&service, &format!("{start}{}\r\n\r\n", "x".repeat(bytes - start.len() - 4))))
    };
    assert_eq!([with_head_of(128 << 10), with_head_of((128 << 10) + 1)], [200, 431]);
}

#[test]
fn clients_that_stall_are_dropped() {
    const LEN: usize = 2 << 20;
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.run_with(&["put", "/big", "--string", "-"], "x".repeat(LEN)).code, 0);
    agent.configure("client_timeout = '300ms'");
    let service = listen(&agent);
    let mut not_reading = UnixStream::connect(service.socket()).unwrap();
    not_reading.write_all(b"GET /v1/data HTTP/1.1\r\nHost: any\r\n\r\n").unwrap();
    not_reading.read_exact(&mut [0]).unwrap();
    let mut paged = agent.start(&["get", "/"]);
    paged.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    assert_eq!(status(send(&service, "GET /v1/sta")), 0);
    let unfinished = format!("{}Content-Length: 4\r\n\r\n12", head(&service, "PUT /v1/data/x"));
    assert_eq!(status(send(&service, &unfinished)), 408);
    eventually("the service to hang up", || not_reading.write(b" ").err());
    let mut received = Vec::new();
    let _ = not_reading.read_to_end(&mut received);
    assert!(received.len() < LEN);
    assert!(paged.lines().line().unwrap().len() > LEN, "a command's reader may take its time");
}
