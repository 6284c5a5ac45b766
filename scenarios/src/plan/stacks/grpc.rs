//! The gRPC libraries.

use super::{CLIENT, CONNECT, Info, Launch, Need, POOL_IDLE, PYTHON, Type, adapter};
use crate::plan::hosts::GRPC;

pub(super) const GRPCIO: Info = Info {
    name: "grpcio",
    launch: Launch::PythonWorker(adapter!("with_grpcio.py")),
    speaks: &[&GRPC],
    server: None,
    needs: |_, _| vec![Need::Module("grpc", "grpcio")],
    options: &[
        PYTHON,
        CLIENT,
        CONNECT,
        POOL_IDLE,
        &[("path", Type::Path), ("ping", Type::Duration), ("wait_for_ready", Type::Flag)],
    ],
};
