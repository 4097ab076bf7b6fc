//! The capture of graphs, with which a test stands in for another library.

use std::ffi::c_uint;

use super::*;
use crate::capture::{Mode, THREAD_MODE};

#[unsafe(no_mangle)]
pub extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut c_uint>) -> Code {
    call("cuThreadExchangeStreamCaptureMode", || {
        let Some(mode) = mode else { fail!(InvalidValue, "the mode is null") };
        *mode = THREAD_MODE.replace(Mode::from_number(*mode)?) as c_uint;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: c_uint) -> Code {
    with_device("cuStreamBeginCapture", |device| {
        device.begin_capture(stream, Mode::from_number(mode)?)
    })
}

/// The graph is always null.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Code {
    with_device("cuStreamEndCapture", |device| put(graph, 0).and(device.end_capture(stream)))
}

/// Gives 0 for no capture, 1 for an active one and 2 for an invalidated one.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<c_uint>) -> Code {
    with_device("cuStreamIsCapturing", |device| {
        let capture = device.streams.get_mut(stream)?.capture.as_ref();
        put(status, capture.map_or(0, |capture| 1 + c_uint::from(capture.is_invalidated)))
    })
}
