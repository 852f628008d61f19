//! Network devices.

use super::boundary::{borrow, guard, invalid, non_null, write_text};
use super::context::tagwire_context;
use crate::api::DeviceKind;
use crate::api::raw::Status;
use std::ffi::c_char;

#[repr(u32)]
pub enum tagwire_network_device_kind {
    NETWORK_LOOPBACK = 1,
    /// A network interface with hardware behind it.
    NETWORK_PHYSICAL = 2,
    /// A bridge, veth pair, tunnel or the like.
    NETWORK_VIRTUAL = 3,
    /// An InfiniBand or RoCE adapter, under its verbs name. It carries no TCP.
    NETWORK_RDMA = 4,
}

#[repr(C)]
pub struct tagwire_network_device {
    pub name: [c_char; 64],
    /// One of tagwire_network_device_kind.
    pub kind: u32,
    /// -1 where it has none.
    pub numa_node: i32,
    /// Megabits a second; zero where the driver does not tell.
    pub speed: u64,
    pub reserved: [u64; 6],
}

/// Writes up to `capacity` of the devices that a worker can be given, and sets `count` to how many
/// there are. `devices` may be null where `capacity` is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_context_network_devices(
    context: *const tagwire_context,
    devices: *mut tagwire_network_device,
    capacity: u64,
    count: *mut u64,
) -> Status {
    use tagwire_network_device_kind::*;
    // SAFETY: unless null, the context is live, and `devices` and `count` are writable.
    guard("tagwire_context_network_devices", || unsafe {
        let (found, count) = (borrow(context, "context")?.0.devices()?, non_null(count, "count")?);
        if devices.is_null() && capacity > 0 {
            return Err(invalid("`devices` is null"));
        }
        for (at, device) in found.iter().take(capacity as usize).enumerate() {
            let mut name = [0; 64];
            write_text(&device.name, name.as_mut_ptr(), name.len() as u64)?;
            let kind = match device.kind {
                DeviceKind::Loopback => NETWORK_LOOPBACK,
                DeviceKind::Physical => NETWORK_PHYSICAL,
                DeviceKind::Virtual => NETWORK_VIRTUAL,
                DeviceKind::Rdma => NETWORK_RDMA,
            };
            let (numa_node, speed) =
                (device.numa_node.map_or(-1, |node| node as i32), device.speed.unwrap_or(0).into());
            devices.add(at).write(tagwire_network_device {
                name,
                kind: kind as u32,
                numa_node,
                speed,
                reserved: [0; 6],
            });
        }
        count.write(found.len() as u64);
        Ok(Status::OK)
    })
}
