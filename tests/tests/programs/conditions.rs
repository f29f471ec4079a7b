//! Conditional requests and ranges, as RFC 9110 has them.

use leaflog_tests::programs::World;

use crate::http::listen;

const DATE: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

#[test]
fn a_read_compares_tags_weakly_for_if_none_match_and_strongly_for_if_match() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    for url in ["/v1/data/value", "/v1/files/file"] {
        service.request("PUT", url, &[], "1");
        let tag = &service.get(url).header("etag").unwrap().to_owned()[..];
        let weak = &format!("W/{tag}")[..];
        let listed = &format!(r#", "a,b" ,, {weak}"#)[..];
        let inside_another = &format!(r#""a,{},b""#, tag.trim_matches('"'))[..];
        for (headers, expected) in [
            (&[("If-None-Match", weak)][..], 304),
            (&[("If-None-Match", listed)], 304),
            (&[("If-None-Match", r#""other""#), ("If-None-Match", tag)], 304),
            (&[("If-None-Match", tag.trim_matches('"'))], 304),
            (&[("If-None-Match", "*")], 304),
            (&[("If-None-Match", r#""*""#)], 200),
            (&[("If-None-Match", inside_another)], 200),
            (&[("If-None-Match", tag), ("Range", "bytes=9-")], 304),
            (&[("If-Match", r#""other""#), ("If-Match", tag)], 200),
            (&[("If-Match", weak)], 412),
            (&[("If-Match", r#""other""#), ("If-None-Match", tag)], 412),
            (&[("If-Modified-Since", DATE), ("If-Unmodified-Since", DATE)], 200),
        ] {
            for method in ["GET", "HEAD"] {
                let response = service.request(method, url, headers, "");
                assert_eq!(response.status, expected, "{method} {url} {headers:?}");
                assert!(expected == 412 || response.header("etag") == Some(tag));
            }
        }
        assert_eq!(service.request("GET", &format!("{url}-absent"), &[("If-Match", tag)], "").status, 404);
    }
}

#[test]
fn a_write_takes_the_same_lists_of_tags() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    for url in ["/v1/data/value", "/v1/files/file"] {
        let put = |headers: &[(&str, &str)], body: &str| service.request("PUT", url, headers, body).status;
        assert_eq!(put(&[("If-None-Match", r#""other""#)], "1"), 200);
        let tag = &service.get(url).header("etag").unwrap().to_owned()[..];
        let weak = &format!("W/{tag}")[..];
        for headers in [
            &[("If-Match", weak)][..],
            &[("If-None-Match", weak)],
            &[("If-None-Match", r#""other""#), ("If-None-Match", tag)],
            &[("If-Match", tag), ("If-None-Match", "*")],
        ] {
            assert_eq!(put(headers, "2"), 412, "{url} {headers:?}");
        }
        assert_eq!(service.get(url).json(), 1);
        assert_eq!(
            put(&[("If-Match", r#""other""#), ("If-Match", tag), ("If-Unmodified-Since", DATE)], "3"),
            200
        );
        assert_eq!(put(&[("If-Match", r#""*""#)], "5"), 200);
        assert_eq!(put(&[("If-None-Match", tag)], "4"), 200);
        assert_eq!(service.get(url).json(), 4);
    }
}

#[test]
fn a_malformed_condition_never_lets_a_write_through() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    for url in ["/v1/data/value", "/v1/files/file"] {
        let put = |name, value| service.request("PUT", url, &[(name, value)], "2").status;
        service.request("PUT", url, &[], "1");
        assert_eq!(put("If-None-Match", r#""*""#), 400);
        for malformed in ["W/*", "*;", "", ",", r#""""#, r#""open"#, r#""other", *;"#] {
            assert_eq!(
                [put("If-None-Match", malformed), put("If-Match", malformed)],
                [400, 412],
                "{malformed}"
            );
        }
        assert_eq!(service.get(url).json(), 1);
        assert_eq!(put("If-None-Match", r#"W/"of-another,server", bare"#), 200);
    }
}

#[test]
fn a_range_applies_only_to_a_get_of_an_unchanged_file() {
    let world = World::new();
    let service = listen(&world.machine("a"));
    let url = "/v1/files/f";
    service.request("PUT", url, &[], "0123456789");
    let tag = &service.get(url).header("etag").unwrap().to_owned()[..];
    for range in ["bytes=2-3", "bytes=99-"] {
        let head = service.request("HEAD", url, &[("Range", range)], "");
        assert_eq!(
            (head.status, head.header("content-length"), head.header("content-range")),
            (200, Some("10"), None)
        );
    }
    for (headers, expected) in [
        (&[("Range", "Bytes=2-3, ")][..], (206, "23")),
        (&[("Range", "bytes=-99"), ("If-Range", tag)], (206, "0123456789")),
        (&[("Range", "bytes=2-3"), ("If-Range", &format!("W/{tag}"))], (200, "0123456789")),
        (&[("Range", "bytes=99-"), ("If-Range", DATE)], (200, "0123456789")),
        (&[("Range", "bytes=2-3"), ("Range", "bytes=5-6")], (200, "0123456789")),
        (&[("Range", "lines=2-3")], (200, "0123456789")),
    ] {
        let response = service.request("GET", url, headers, "");
        assert_eq!((response.status, response.text()), expected, "{headers:?}");
    }
    service.request("PUT", url, &[], "");
    let of_empty = |range| service.request("GET", url, &[("Range", range)], "").status;
    assert_eq!(["bytes=-5", "bytes=-0", "bytes=0-"].map(of_empty), [200, 416, 416]);
}
