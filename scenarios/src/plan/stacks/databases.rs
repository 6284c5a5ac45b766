//! The database drivers. They need a real server.

use super::{CLIENT, CONNECT, Info, KEEPALIVE, Launch, Need, PYTHON, adapter};

pub(super) const REDIS_PY: Info = Info {
    name: "redis-py",
    launch: Launch::PythonWorker(adapter!("with_redis_py.py")),
    speaks: &[],
    server: Some(include_str!("../../../catalogue/nat-drops-pool.toml")),
    needs: |_, _| vec![Need::Module("redis", "redis")],
    options: &[PYTHON, CLIENT, CONNECT, KEEPALIVE],
};

pub(super) const PSYCOPG: Info = Info {
    name: "psycopg",
    launch: Launch::PythonWorker(adapter!("with_psycopg.py")),
    speaks: &[],
    server: Some(include_str!("../../../catalogue/nat-forgets-pool.toml")),
    needs: |_, _| vec![Need::Module("psycopg", "psycopg[binary]")],
    options: &[PYTHON, CLIENT, CONNECT, KEEPALIVE],
};
