//! Counts what the devices take of the guest's memory. A guest that runs out is only stopped, and
//! cannot say which setting was too large.

use wasdra_sdk::prelude::*;

/// The default of the host's `--max-memory`.
const DEFAULT_MEBIBYTES: u32 = 128;

const STACK_BYTES: u64 = 1 << 20;

// What the values take in a 32-bit guest, with the allocator's share.
const MAP_NODE_BYTES: u64 = 424;
const KEYS_PER_NODE: usize = 11;
const LIST_ITEM_BYTES: u64 = 24;
const ALLOCATION_BYTES: u64 = 16;
const DEVICE_BYTES: u64 = 700;

pub struct Budget {
    limit: Quantity,
    bytes_left: u64,
}

impl Budget {
    pub fn new(max_memory: Option<Quantity>) -> Self {
        let limit = max_memory.unwrap_or(Quantity::mebi(DEFAULT_MEBIBYTES));
        let bytes = limit.to_u64().unwrap_or_default();
        Self {
            limit,
            // The rest is for the settings and the answer.
            bytes_left: (bytes - bytes / 16).saturating_sub(STACK_BYTES),
        }
    }

    /// Takes the device's share, and says whether there was room for it.
    pub fn take_device(&mut self, device: &Device) -> bool {
        self.take(DEVICE_BYTES + device.private.capacity() as u64 + object_bytes(&device.published))
    }

    pub fn take_value(&mut self, value: &Value) -> bool {
        self.take(bytes(value))
    }

    /// The refusal, where `fitting` of what `field` asks for had room.
    pub fn exceeded(&self, field: &str, fitting: usize) -> Error {
        let limit = self.limit;
        let message = format!(
            "at most {fitting} of these devices fit in the guest's {limit} of memory; ask for \
             fewer, or raise both wasdra's --max-memory and the setting `maxMemory`"
        );
        Error::setting(field, message)
    }

    fn take(&mut self, bytes: u64) -> bool {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.unwrap_or_default();
        left.is_some()
    }
}

fn bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => ALLOCATION_BYTES + text.len() as u64,
        Value::Array(items) => {
            let own = ALLOCATION_BYTES + LIST_ITEM_BYTES * items.capacity() as u64;
            own + items.iter().map(bytes).sum::<u64>()
        }
        Value::Object(fields) => object_bytes(fields),
        _ => 0,
    }
}

fn object_bytes(fields: &Object) -> u64 {
    // A B-tree that has outgrown one node fills its nodes only by half.
    let nodes = match fields.len() {
        0 => 0,
        1..=KEYS_PER_NODE => 1,
        keys => 1 + keys.div_ceil(KEYS_PER_NODE.div_ceil(2)) as u64,
    };
    let entry = |(key, value): (&String, _)| ALLOCATION_BYTES + key.len() as u64 + bytes(value);
    nodes * MAP_NODE_BYTES + fields.iter().map(entry).sum::<u64>()
}
