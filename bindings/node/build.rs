//! Lets the library find Node's functions when it is loaded.

fn main() {
    napi_build::setup();
}
