//! The harmless part of WASI 0.2: clocks, random numbers, and output that goes to the log.

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime::component::{Component, HasSelf, Linker, Resource, ResourceTable};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::{DynPollable, OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::Capability;
use super::log::GuestLog;
use crate::guest::World;
use crate::guest::runtime::instance::InstanceState;

const MAX_RESOURCES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
const MAX_WRITE_BYTES: usize = 64 << 10;

/// The WASI resources of one instance.
pub struct WasiState {
    context: WasiCtx,
    table: ResourceTable,
}

impl WasiState {
    fn new(log: &GuestLog) -> Self {
        let output = |is_error| Output {
            log: log.clone(),
            is_error,
        };
        let context = WasiCtx::builder()
            .stdout(output(false))
            .stderr(output(true))
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(MAX_RANDOM_BYTES)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_RESOURCES);
        Self { context, table }
    }
}

#[derive(Default)]
pub struct Wasi;

impl Capability for Wasi {
    fn link(
        linker: &mut Linker<InstanceState>,
        _: World,
        component: &Component,
    ) -> wasmtime::Result<()> {
        let component_type = component.component_type();
        let mut imports = component_type.imports(component.engine());
        // Linking WASI costs time and memory, and most guests do not import it.
        if !imports.any(|(name, _)| name.starts_with("wasi:")) {
            return Ok(());
        }
        wasmtime_wasi::p2::add_to_linker_sync(linker)?;
        linker.allow_shadowing(true);
        monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
    }
}

impl WasiView for InstanceState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = self.wasi.get_or_insert_with(|| WasiState::new(&self.log));
        WasiCtxView {
            ctx: &mut wasi.context,
            table: &mut wasi.table,
        }
    }
}

/// wasmtime cannot interrupt a guest that sleeps, so every timer fires by the call's deadline.
impl monotonic_clock::Host for InstanceState {
    fn now(&mut self) -> wasmtime::Result<u64> {
        self.clocks().now()
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        self.clocks().resolution()
    }

    fn subscribe_instant(&mut self, when: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let now = self.now()?;
        self.subscribe_duration(when.saturating_sub(now))
    }

    fn subscribe_duration(&mut self, nanos: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let left = self.clock.left();
        self.clocks()
            .subscribe_duration(nanos.min(left.as_nanos().try_into()?))
    }
}

#[derive(Clone)]
struct Output {
    log: GuestLog,
    is_error: bool,
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    // Only WASI 0.3 asks for this, and that is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.log.output(&bytes, self.is_error);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}
