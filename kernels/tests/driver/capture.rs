//! Working while another library captures a CUDA graph.

use std::thread;

use datafusion_cuda_kernels::Error;

use super::exports::{ROWS, SLOW_WAITS, address_of, delete, lend, numbers, table_of};
use super::*;

#[test]
#[ignore = "needs the simulator"]
fn queries_on_any_thread_spare_a_capture() {
    in_child(&[], || {
        let query = || {
            work::filter(&stream_on(gpu(), None)).unwrap();
            gpu().release_memory();
        };
        simulator::while_capturing(simulator::new_stream(), || {
            query();
            thread::spawn(query).join().unwrap();
        });
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_failed_call_spares_a_capture() {
    in_child(&[("CUDA_SIM_FAIL", "copy:1")], || {
        let query = || work::filter(&stream_on(gpu(), None));
        let outcome = simulator::while_capturing(simulator::new_stream(), query);
        assert!(matches!(outcome, Err(Error::Device(_))), "{outcome:?}");
    });
}

#[test]
#[ignore = "needs the simulator"]
fn an_export_that_ends_during_a_capture_spares_it_and_gives_its_memory_back() {
    in_child(&[], || {
        let free = simulator::free_bytes();
        let tensor = lend(&table_of(gpu(), 0, None), 0);
        simulator::while_capturing(simulator::new_stream(), || {
            delete(tensor);
            gpu().release_memory();
        });
        assert_eq!((gpu().usage().held, simulator::free_bytes()), (0, free));
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_tensor_for_a_capturing_stream_is_written_before_it_is_handed_over() {
    in_child(&SLOW_WAITS, || {
        let (table, stream) = (table_of(gpu(), 0, None), simulator::new_stream());
        let tensor = simulator::while_capturing(stream, || lend(&table, stream));
        assert!(simulator::read(stream, address_of(tensor), ROWS) == numbers(0));
    });
}
