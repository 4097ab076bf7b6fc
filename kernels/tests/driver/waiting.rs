//! Waiting for the GPU without taking a core.

use super::exports::{delete, lend, table_of};
use super::*;

#[test]
#[ignore = "needs the simulator"]
fn no_wait_spins() {
    // Downloads are to pinned memory in the first case, and to pageable memory in the second.
    in_children(&[&[], &[("CUDA_SIM_PIN_LIMIT", "0")]], |_| {
        let stream = stream_on(gpu(), None);
        work::filter(&stream).unwrap();
        simulator::fail(c"copy:1");
        work::filter(&stream).unwrap_err();
        let table = table_of(gpu(), 0, None);
        table.column("n", None).unwrap().to_array().unwrap();
        delete(lend(&table, 0));
        gpu().release_memory();
        assert!(simulator::counter(c"synchronisations") > 0);
        assert_eq!(simulator::counter(c"spinning_waits"), 0);
    });
}
