//! Writes the sandbox's packets as pcapng. Each fault is a comment on the packet that it was decided on.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Read};
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use flakeline_faults::syn_filter::{self, packet};
use parking_lot::Mutex;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use socket2::Socket;

pub const FILE: &str = "capture.pcapng";
const LARGEST_PACKET: usize = 1 << 17;
/// Packets wait here for their comments.
const HELD: usize = 4096;

pub struct Capture {
    tap: std::sync::Arc<Socket>,
    state: Mutex<State>,
}

struct State {
    writer: PcapNgWriter<BufWriter<File>>,
    held: VecDeque<EnhancedPacketBlock<'static>>,
    buffer: Vec<u8>,
    failure: Option<anyhow::Error>,
}

impl Capture {
    /// Each segment of a run appends a section of its own.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let mut writer = PcapNgWriter::new(BufWriter::new(file))?;
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::RAW, 0))?;
        let state = State { writer, held: VecDeque::new(), buffer: vec![0; LARGEST_PACKET], failure: None };
        Ok(Self {
            tap: syn_filter::tap_everything().context("cannot capture packets")?.into(),
            state: Mutex::new(state),
        })
    }

    pub async fn follow(&self) -> Result<()> {
        let watched = syn_filter::watch(std::sync::Arc::clone(&self.tap))?;
        loop {
            watched.readable().await?.clear_ready();
            self.take_waiting(&mut self.state.lock(), HELD);
        }
    }

    /// Reads what the tap holds, and writes out all but the last `keep` packets.
    fn take_waiting(&self, state: &mut State, keep: usize) {
        while let Ok(length) = (&*self.tap).read(&mut state.buffer) {
            let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
            let data = state.buffer[..length].to_vec().into();
            state.held.push_back(EnhancedPacketBlock {
                interface_id: 0,
                timestamp,
                original_len: length as u32,
                data,
                options: Vec::new(),
            });
        }
        for block in state.held.drain(..state.held.len().saturating_sub(keep)) {
            state.failure =
                state.failure.take().or(state.writer.write_pcapng_block(block).err().map(Into::into));
        }
    }

    /// Loopback delivers at once, so the packet that a fault acts on has reached the tap by now.
    pub fn comment(&self, host: usize, name: &str, fixed: Option<IpAddr>, text: String) {
        let state = &mut *self.state.lock();
        self.take_waiting(state, HELD);
        let position = state
            .held
            .iter()
            .rposition(|block| packet::concerns(&block.data, host, name, fixed))
            .or(state.held.len().checked_sub(1));
        position.inspect(|&position| {
            state.held[position]
                .options
                .push(EnhancedPacketOption::Common(CommonOption::Comment(text.into())))
        });
    }

    /// How many packets came faster than they were read.
    pub fn lost(&self) -> u64 {
        syn_filter::drops(&*self.tap).map_or(0, u64::from)
    }

    pub fn finish(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        self.take_waiting(state, 0);
        let flushed = std::io::Write::flush(state.writer.get_mut()).map_err(Into::into);
        state.failure.take().map_or(flushed, Err).context("cannot write the packet capture")
    }
}
