// SPDX-License-Identifier: GPL-2.0

//! Makes the bindings with the bindgen that the kernel's build uses.

use std::{env, path::Path, process::Command};

fn main() {
    let status = Command::new("bindgen")
        .args(["verbs.h", "--with-derive-default", "--no-prepend-enum-name", "--no-layout-tests"])
        .args(["--no-doc-comments", "--allowlist-item", "(rdma|ibv)_.*|poll|POLLIN|AF_INET", "-o"])
        .arg(Path::new(&env::var("OUT_DIR").unwrap()).join("bindings.rs"))
        .status()
        .expect("cannot run bindgen");
    assert!(status.success(), "bindgen failed; is librdmacm-dev installed?");
    println!("cargo::rerun-if-changed=verbs.h");
    println!("cargo::rustc-link-lib=rdmacm");
    println!("cargo::rustc-link-lib=ibverbs");
}
